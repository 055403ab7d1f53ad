//! A load balancer with a health check, such as stands before any group of API servers.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Cluster;

const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// Starts the balancer. New connections go to the first server that is healthy. Old ones are left
/// to their fate.
pub(super) async fn start(servers: Vec<SocketAddr>) {
    let listener = TcpListener::bind(Cluster::BALANCER).await.unwrap();
    let (choice, chosen) = watch::channel(servers[0]);
    tokio::spawn(async move {
        loop {
            for server in &servers {
                if matches!(timeout(PROBE_INTERVAL, probe(*server)).await, Ok(Ok(_))) {
                    choice.send_replace(*server);
                    break;
                }
            }
            sleep(PROBE_INTERVAL).await;
        }
    });
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let server = *chosen.borrow();
            tokio::spawn(async move {
                let mut server = TcpStream::connect(server).await?;
                client.set_nodelay(true)?;
                server.set_nodelay(true)?;
                copy_bidirectional(&mut client, &mut server).await
            });
        }
    });
}

/// Waits for a server to react to a request. The kernel accepts connections for a stopped process,
/// so connecting proves nothing.
async fn probe(server: SocketAddr) -> std::io::Result<usize> {
    let mut server = TcpStream::connect(server).await?;
    server.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
    server.read(&mut [0]).await
}
