//! A Dapr actor application with five types, which answers each call with its body.

use std::convert::Infallible;
use std::net::SocketAddr;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use crate::runtime::block_on;

const CONFIG: &[u8] = br#"{"entities": ["Echo", "B", "C", "D", "E"]}"#;

/// Starts the application, on a thread of its own.
pub(crate) fn start() -> SocketAddr {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();
    let answer = async |request: Request<Incoming>| {
        let body = match request.uri().path() {
            "/dapr/config" => Bytes::from_static(CONFIG),
            _ => request.collect().await.unwrap().to_bytes(),
        };
        Ok::<_, Infallible>(Response::new(Full::new(body)))
    };
    let serve = async move {
        let listener = TcpListener::from_std(listener).unwrap();
        while let Ok((socket, _)) = listener.accept().await {
            socket.set_nodelay(true).unwrap();
            let server = hyper::server::conn::http1::Builder::new();
            let service = hyper::service::service_fn(answer);
            tokio::spawn(server.serve_connection(TokioIo::new(socket), service));
        }
    };
    std::thread::spawn(|| block_on(serve));
    address
}
