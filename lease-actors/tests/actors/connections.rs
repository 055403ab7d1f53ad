//! The HTTP API's connections, and its routes in another server.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::select_all;
use lease_actors::http::{Access, HttpServer, HttpSettings, router};
use lease_testkit::{http, soon};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use crate::fixture::{Fixture, Node};

const RUN: &str = "POST /v1.0/actors/script/a/method/run";

async fn serve(node: &Node, change: impl FnOnce(&mut HttpSettings)) -> HttpServer {
    let mut settings = HttpSettings::default();
    settings.listen.set_port(0);
    change(&mut settings);
    HttpServer::start(node.client(), settings).await.unwrap()
}

/// Opens connections that stop before a request, in its head, in its body, and after it.
async fn stalled_connections(server: SocketAddr) -> Vec<TcpStream> {
    let in_body = format!("{RUN} HTTP/1.1\r\nhost: localhost\r\ncontent-length: 9\r\n\r\n[");
    let mut sockets = Vec::new();
    for sent in ["", "POST /v1.0/act", &in_body, "GET /v1.0/healthz HTTP/1.1\r\nhost: a\r\n\r\n"] {
        let mut socket = TcpStream::connect(server).await.unwrap();
        socket.write_all(sent.as_bytes()).await.unwrap();
        sockets.push(socket);
    }
    sockets
}

#[tokio::test]
async fn stalled_connections_are_closed_and_a_slow_turn_is_not() {
    let fixture = Fixture::new();
    let node = fixture.node().await;
    let server = serve(&node, |it| it.idle_timeout = Duration::from_secs(2)).await;
    let meanwhile = async {
        fixture.sees("in").await;
        for mut socket in stalled_connections(server.address()).await {
            let _ = soon("it is closed", socket.read_to_end(&mut Vec::new())).await;
        }
        fixture.proceed.send_replace(true);
    };
    let slow = http(server.address(), RUN, r#"[{"Note": "in"}, "Wait"]"#);
    assert_eq!(tokio::join!(slow, meanwhile).0.unwrap().0, 200);
}

#[tokio::test]
async fn full_server_closes_idle_connections_to_take_new_ones() {
    let node = Fixture::new().node().await;
    let server = serve(&node, |it| {
        it.max_connections = 4;
        it.idle_timeout = Duration::from_secs(3600);
    })
    .await;
    let mut stalled = stalled_connections(server.address()).await;
    assert_eq!(soon("it answers", http(server.address(), RUN, "[]")).await.unwrap().0, 200);
    let until_closed = async |socket: &mut TcpStream| socket.read_to_end(&mut Vec::new()).await;
    let closings = stalled.iter_mut().map(|socket| Box::pin(until_closed(socket)));
    let _ = soon("one is closed", select_all(closings)).await;
}

#[tokio::test]
async fn stop_waits_for_turns_and_not_for_stalled_connections() {
    let fixture = Fixture::new();
    let node = fixture.node().await;
    let server = serve(&node, |it| it.idle_timeout = Duration::from_secs(3600)).await;
    let _stalled = stalled_connections(server.address()).await;
    let slow = http(server.address(), RUN, r#"[{"Note": "in"}, "Wait"]"#);
    let stop = async {
        fixture.sees("in").await;
        let proceed_later = async {
            sleep(Duration::from_secs(2)).await;
            fixture.proceed.send_replace(true);
        };
        tokio::join!(timeout(Duration::from_secs(20), server.stop()), proceed_later).0
    };
    let (answer, stopped) = tokio::join!(slow, stop);
    assert_eq!(answer.unwrap().0, 200);
    stopped.unwrap();
}

#[tokio::test]
async fn routes_are_mounted_beside_the_applications_own() {
    let node = Fixture::new().node().await;
    let own = axum::Router::new().fallback(async || "the shop");
    let app = own
        .merge(router(node.client(), Access::Token("hunter2".into())).unwrap())
        .nest("/open", router(node.client(), Access::Anyone).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app).into_future());

    let send = async |head: &str| http(address, head, r#"[{"Add": 1}]"#).await.unwrap();
    assert_eq!(send("GET /anything").await, (200, "the shop".to_owned()));
    assert_eq!(send(RUN).await.0, 401);
    assert_eq!(send(&format!("{RUN}\ndapr-api-token: hunter2")).await.1, "1");
    assert_eq!(send(&RUN.replace(" /", " /open/")).await.1, "2");
}
