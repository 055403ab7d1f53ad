use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// Sends one HTTP request to a server on loopback, byte for byte as it is given, and returns the status
/// and the body. `head` is the verb and the path, and may go on with header lines.
pub async fn http(server: SocketAddr, head: &str, body: &str) -> std::io::Result<(u16, String)> {
    assert!(server.ip().is_loopback());
    let (line, headers) = head.split_once('\n').unwrap_or((head, "accept: */*"));
    let request =
        format!("{line} HTTP/1.0\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    let mut socket = TcpStream::connect(server).await?;
    let mut response = Vec::new();
    // A server may answer and hang up before it has read everything.
    let _ = socket.write_all(request.as_bytes()).await;
    let _ = socket.read_to_end(&mut response).await;
    let response = String::from_utf8_lossy(&response);
    let parse = || {
        let status: u16 = response.split(' ').nth(1)?.parse().ok()?;
        let (_head, body) = response.split_once("\r\n\r\n")?;
        Some((status, body.to_owned()))
    };
    parse().ok_or_else(|| std::io::ErrorKind::UnexpectedEof.into())
}
