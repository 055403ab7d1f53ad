//! Small HTTP servers on loopback. Their threads end with the test process.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

/// Calls `handle` with the head of the first request on each connection.
fn serve(handle: impl Fn(&str, TcpStream) + Send + 'static) -> SocketAddr {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut head = String::new();
            let mut byte = [0];
            while !head.ends_with("\r\n\r\n") && client.read_exact(&mut byte).is_ok() {
                head.push(byte[0].into());
            }
            handle(&head, client);
        }
    });
    address
}

/// A proxy that leads every `CONNECT` to one server, whatever it asks for.
pub(crate) struct ConnectProxy {
    pub(crate) address: SocketAddr,
    tunnels: Arc<AtomicUsize>,
}

impl ConnectProxy {
    pub(crate) fn start(upstream: SocketAddr) -> Self {
        let tunnels = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&tunnels);
        let address = serve(move |_, mut client| {
            counter.fetch_add(1, Ordering::SeqCst);
            let server = TcpStream::connect(upstream).unwrap();
            let _ = client.write_all(b"HTTP/1.1 200 OK\r\n\r\n");
            forward(client.try_clone().unwrap(), server.try_clone().unwrap());
            forward(server, client);
        });
        Self { address, tunnels }
    }

    pub(crate) fn tunnels(&self) -> usize {
        self.tunnels.load(Ordering::SeqCst)
    }
}

fn forward(mut from: TcpStream, mut to: TcpStream) {
    std::thread::spawn(move || {
        let _ = std::io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Write);
    });
}

/// An API server that refuses the first request for leases with `Retry-After`, and then lists none.
pub(crate) struct BusyServer {
    pub(crate) address: SocketAddr,
    requests: Arc<Mutex<Vec<Instant>>>,
}

impl BusyServer {
    pub(crate) fn start(retry_after_seconds: u32) -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&requests);
        let address = serve(move |head, mut client| {
            let mut log = log.lock().unwrap();
            let is_for_leases = head.contains("/leases");
            log.extend(is_for_leases.then(Instant::now));
            let (status, body) = match (is_for_leases, log.len()) {
                (false, _) => ("404 Not Found".to_owned(), ""),
                (true, 1) => (format!("429 Busy\r\nRetry-After: {retry_after_seconds}"), "busy"),
                (true, _) => ("200 OK".to_owned(), ONE_LEASE),
            };
            let _ = write!(client, "HTTP/1.1 {status}\r\nConnection: close\r\n\r\n{body}");
        });
        Self { address, requests }
    }

    /// Returns when each request for leases came.
    pub(crate) fn requests(&self) -> Vec<Instant> {
        self.requests.lock().unwrap().clone()
    }
}

const ONE_LEASE: &str = r#"{"metadata": {}, "items": [
    {"metadata": {"name": "job", "resourceVersion": "1"}, "spec": {"holderIdentity": "a"}}]}"#;
