//! The handshake, against a peer that speaks HTTP/2 by hand.

use std::convert::Infallible;

use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use http_body_util::{BodyExt, Empty};
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use lease_cluster::{CallError, CallSettings, Cluster, Endpoint, Member};
use lease_core::MemoryStore;
use sha2::{Digest, Sha256};
use tokio::net::{TcpListener, TcpStream};

async fn node() -> (Cluster, Member) {
    let leases = MemoryStore::new().leases();
    let cluster = Cluster::listen(&leases, "shop").await.unwrap();
    let member = cluster.members().await.unwrap().remove(0);
    (cluster, member)
}

/// Sends a handshake with no secret. The first release names no protocol in it.
async fn handshake(host: &Member, protocol: Option<&str>) -> Response<String> {
    let socket = TcpStream::connect(host.address.as_deref().unwrap()).await.unwrap();
    let opening = hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(socket));
    let (mut sender, connection) = opening.await.unwrap();
    tokio::spawn(connection);

    let id = host.id.as_str();
    let proof = Hmac::<Sha256>::new_from_slice(b"").unwrap().chain_update(id).finalize();
    let mut request = Request::post("http://node/")
        .header("leasehold-node", hex::encode(&Sha256::digest(id)[..8]))
        .header("authorization", format!("Bearer {}", hex::encode(proof.into_bytes())))
        .header("from-a-later-release", "1");
    if let Some(protocol) = protocol {
        request = request.header("leasehold-protocol", protocol);
    }
    let response = sender.send_request(request.body(Empty::<Bytes>::new()).unwrap()).await.unwrap();
    let (head, body) = response.into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    Response::from_parts(head, String::from_utf8(body.into()).unwrap())
}

#[tokio::test]
async fn host_takes_protocol_2_and_tells_other_callers_what_to_do() {
    let (_cluster, host) = node().await;
    let accepted = handshake(&host, Some("2")).await;
    assert_eq!(accepted.status(), 200);
    assert_eq!(accepted.headers()["leasehold-protocol"], "2");

    for protocol in [None, Some("3")] {
        let refused = handshake(&host, protocol).await;
        assert_eq!(refused.status(), 403);
        assert!(refused.body().contains("stop all nodes of the older release"), "{refused:?}");
    }
}

#[tokio::test]
async fn caller_refuses_a_host_of_the_first_release() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (cluster, mut old_host) = node().await;
    old_host.address = Some(listener.local_addr().unwrap().to_string());
    tokio::spawn(async move {
        let (socket, _) = listener.accept().await.unwrap();
        let accept =
            service_fn(async |_| Ok::<_, Infallible>(Response::new(Empty::<Bytes>::new())));
        let http = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
        http.serve_connection(TokioIo::new(socket), accept).await
    });

    let endpoint = Endpoint::<(), ()>::new(&cluster, "any", CallSettings::default()).unwrap();
    let error = endpoint.call(&old_host, &()).await.unwrap_err();
    assert!(
        matches!(&error, CallError::Refused(why) if why.contains("protocols 1 and 2")),
        "{error}"
    );
}
