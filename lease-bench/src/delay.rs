//! A proxy that delays all traffic. It has threads, since Tokio's timers count whole milliseconds.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

/// Listens on loopback and forwards to `upstream`. Each direction takes half of `round_trip`.
pub(crate) fn proxy(upstream: SocketAddr, round_trip: Duration) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(upstream) else { continue };
            forward(&client, &server, round_trip / 2);
            forward(&server, &client, round_trip / 2);
        }
    });
    address
}

fn forward(from: &TcpStream, to: &TcpStream, delay: Duration) {
    let mut from = from.try_clone().unwrap();
    let mut to = to.try_clone().unwrap();
    to.set_nodelay(true).unwrap();
    let (sender, chunks) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            sender.send((Instant::now() + delay, buffer[..length].to_vec())).unwrap();
        }
    });
    thread::spawn(move || {
        for (due, bytes) in chunks {
            thread::sleep(due - Instant::now());
            // A peer that has gone shows on the reading side.
            let _ = to.write_all(&bytes);
        }
        let _ = to.shutdown(Shutdown::Write);
    });
}
