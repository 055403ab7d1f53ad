//! A [`Link`] as a TCP proxy.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::link::{Fault, Link, Wire};

/// Held-back traffic is replayed with its gaps, up to this long each. A server that read a request
/// together with its cancellation would drop it, and the fault would test nothing.
const LONGEST_GAP: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Requests,
    Replies,
}

struct Chunk {
    bytes: Vec<u8>,
    due: Instant,
    /// Set if the chunk is held back, and dropped once it has been delivered.
    held: Option<TaskTrackerToken>,
}

struct Connection {
    wire: Wire,
    number: u64,
    /// A reply or a request has been dropped, so the rest of the stream would make no sense.
    is_deaf: AtomicBool,
}

impl Link {
    /// Listens on a free loopback port, and forwards to `upstream`, which must be on loopback too.
    pub async fn proxy(&self, upstream: SocketAddr) -> SocketAddr {
        start(self.wire.clone(), upstream).await
    }
}

async fn start(wire: Wire, upstream: SocketAddr) -> SocketAddr {
    assert!(upstream.ip().is_loopback(), "the proxy forwards to loopback only, not to {upstream}");
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(wire.closed.clone().run_until_cancelled_owned(async move {
        while let Ok((client, _)) = listener.accept().await {
            let state = wire.state();
            if state.fault == Fault::Cut {
                continue;
            }
            let connection =
                Connection { wire: wire.clone(), number: wire.connect(), is_deaf: false.into() };
            tokio::spawn(wire.closed.clone().run_until_cancelled_owned(async move {
                tokio::select! {
                    biased;
                    () = connection.wire.until(|now| now.cuts != state.cuts) => {}
                    _ = connection.serve(client, upstream) => {}
                }
            }));
        }
    }));
    address
}

impl Connection {
    async fn serve(&self, mut client: TcpStream, upstream: SocketAddr) -> std::io::Result<()> {
        let mut server = TcpStream::connect(upstream).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        tokio::join!(
            self.pump(Direction::Requests, from_client, to_server),
            self.pump(Direction::Replies, from_server, to_client),
        );
        Ok(())
    }

    async fn pump(&self, direction: Direction, from: ReadHalf<'_>, to: WriteHalf<'_>) {
        let (queue, queued) = mpsc::unbounded_channel();
        tokio::join!(self.read(direction, from, queue), self.write(direction, queued, to));
    }

    async fn read(
        &self,
        direction: Direction,
        mut from: ReadHalf<'_>,
        queue: mpsc::UnboundedSender<Chunk>,
    ) {
        let mut buffer = vec![0; 16 * 1024];
        let mut has_gap = false;
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            let state = self.wire.state();
            let delay = match (state.fault, direction) {
                (Fault::BlackHole, _) | (Fault::LoseReplies, Direction::Replies) => {
                    has_gap = true;
                    self.is_deaf.store(true, Relaxed);
                    continue;
                }
                _ if has_gap || (direction == Direction::Replies && self.is_deaf.load(Relaxed)) => {
                    continue;
                }
                (Fault::Delay { requests, .. }, Direction::Requests) => requests,
                (Fault::Delay { replies, .. }, Direction::Replies) => replies,
                _ => Duration::ZERO,
            };
            let is_held = direction == Direction::Requests && self.number <= state.held_up_to;
            let held = is_held.then(|| self.wire.held.token());
            // The writer outlives this loop.
            let _ = queue.send(Chunk {
                bytes: buffer[..length].to_vec(),
                due: Instant::now() + delay,
                held,
            });
        }
    }

    async fn write(
        &self,
        direction: Direction,
        mut queued: mpsc::UnboundedReceiver<Chunk>,
        mut to: WriteHalf<'_>,
    ) {
        let mut last_held: Option<Instant> = None;
        while let Some(Chunk { bytes, due, held }) = queued.recv().await {
            if due > Instant::now() {
                sleep_until(due).await;
            }
            if held.is_some() {
                self.wire.until(|state| self.number > state.held_up_to).await;
                if let Some(last) = last_held.replace(due) {
                    sleep((due - last).min(LONGEST_GAP)).await;
                }
            }
            // A peer that has gone shows on the reading side.
            let _ = to.write_all(&bytes).await;
            if held.is_some() && queued.is_empty() {
                sleep(LONGEST_GAP).await;
            }
        }
        // On a connection that has gone silent, the client does not hear of the end either.
        if direction == Direction::Requests || !self.is_deaf.load(Relaxed) {
            let _ = to.shutdown().await;
        }
    }
}
