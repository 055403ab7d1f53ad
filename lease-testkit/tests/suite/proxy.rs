//! The TCP proxy and the server fixtures do what the cases rely on.

use std::time::Duration;

use lease_testkit::servers::Host;
use lease_testkit::{Link, eventually, soon};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, timeout};

struct ProxiedServer {
    link: Link,
    listener: TcpListener,
    proxy: std::net::SocketAddr,
}

impl ProxiedServer {
    async fn new() -> Self {
        let link = Link::new();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        Self { proxy: link.proxy(listener.local_addr().unwrap()).await, link, listener }
    }

    /// Connects through the proxy, and returns the client's end and the server's.
    async fn connect(&self) -> (TcpStream, TcpStream) {
        (TcpStream::connect(self.proxy).await.unwrap(), self.listener.accept().await.unwrap().0)
    }
}

async fn arrives(from: &mut TcpStream, to: &mut TcpStream) {
    from.write_u8(7).await.unwrap();
    assert_eq!(soon("the byte arrives", to.read_u8()).await.unwrap(), 7);
}

async fn vanishes(from: &mut TcpStream, to: &mut TcpStream) {
    from.write_u8(7).await.unwrap();
    assert!(timeout(Duration::from_millis(300), to.read_u8()).await.is_err());
}

#[tokio::test]
async fn cut_closes_old_and_new_connections_until_mended() {
    let proxied = ProxiedServer::new().await;
    let (mut client, _server) = proxied.connect().await;
    proxied.link.cut();
    assert!(soon("the old one closes", client.read_u8()).await.is_err());
    let mut refused = TcpStream::connect(proxied.proxy).await.unwrap();
    assert!(soon("the new one closes", refused.read_u8()).await.is_err());
    proxied.link.mend();
    let (mut client, mut server) = proxied.connect().await;
    arrives(&mut client, &mut server).await;
}

#[tokio::test]
async fn black_hole_leaves_a_connection_open_and_silent_for_good() {
    let proxied = ProxiedServer::new().await;
    let (mut client, mut server) = proxied.connect().await;
    proxied.link.black_hole();
    vanishes(&mut client, &mut server).await;
    proxied.link.mend();
    vanishes(&mut client, &mut server).await;
    vanishes(&mut server, &mut client).await;
}

#[tokio::test]
async fn lost_replies_still_let_requests_through() {
    let proxied = ProxiedServer::new().await;
    let (mut client, mut server) = proxied.connect().await;
    proxied.link.lose_replies();
    vanishes(&mut server, &mut client).await;
    arrives(&mut client, &mut server).await;
}

#[tokio::test]
async fn delay_holds_each_direction_for_its_time() {
    let proxied = ProxiedServer::new().await;
    let (mut client, mut server) = proxied.connect().await;
    proxied.link.delay(Duration::from_millis(100), Duration::from_millis(200));
    let start = Instant::now();
    arrives(&mut client, &mut server).await;
    assert!(start.elapsed() >= Duration::from_millis(100));
    arrives(&mut server, &mut client).await;
    assert!(start.elapsed() >= Duration::from_millis(300));
}

#[tokio::test]
async fn held_back_request_is_overtaken_and_outlives_its_sender() {
    let proxied = ProxiedServer::new().await;
    let (mut client, mut server) = proxied.connect().await;
    proxied.link.hold_back();
    vanishes(&mut client, &mut server).await;
    drop(client);
    let (mut later_client, mut later_server) = proxied.connect().await;
    arrives(&mut later_client, &mut later_server).await;
    proxied.link.deliver().await;
    assert_eq!(server.read_u8().await.unwrap(), 7);
}

#[tokio::test]
async fn server_and_folder_go_with_their_values() {
    let host = Host::new(0, 1).await;
    let server = host.start(["sh", "-c", "echo $$; exec sleep 60"]);
    eventually("it starts", async || host.log(server).ends_with('\n')).await;
    let pid = host.log(server);
    let log = std::path::PathBuf::from(host.path(""));
    drop(host);
    let probe =
        std::process::Command::new("sh").args(["-c", "kill -0 $1", "sh", pid.trim()]).output();
    assert!(!probe.unwrap().status.success() && !log.exists());
}
