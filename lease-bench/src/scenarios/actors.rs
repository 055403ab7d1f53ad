//! A call that touches no state, on an actor that is active.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2::SendRequest;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use lease_testkit::servers::Scratch;
use leasehold::actors::{ActorClient, ActorType, Actors, Method, state};
use leasehold::cluster::{CallSettings, Cluster, ClusterSettings, Endpoint};
use leasehold::sharding::ShardingSettings;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};

use crate::report::{Report, median};
use crate::server::{BLOCK, provider};

const ECHO: Method<u64, u64> = Method::new("echo", "echo");

/// Measures the median time of one call of each, in turns of `batch` calls.
async fn take_turns<A: Future, B: Future>(
    batch: u32,
    mut ours: impl FnMut() -> A,
    mut bare: impl FnMut() -> B,
) -> (Duration, Duration) {
    async fn time<F: Future>(batch: u32, call: &mut impl FnMut() -> F) -> Duration {
        let start = Instant::now();
        for _ in 0..batch {
            call().await;
        }
        start.elapsed() / batch
    }
    let mut first = Vec::new();
    let mut second = Vec::new();
    for _ in 0..301 {
        first.push(time(batch, &mut ours).await);
        second.push(time(batch, &mut bare).await);
    }
    (median(first), median(second))
}

async fn call(client: ActorClient) {
    assert_eq!(client.call(ECHO, "cart-1", &7).await, Ok(7));
}

/// Opens an HTTP/2 connection to a server that echoes.
async fn raw_http() -> SendRequest<Full<Bytes>> {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let (server, _) = listener.accept().await.unwrap();
    client.set_nodelay(true).and(server.set_nodelay(true)).unwrap();
    let echo = hyper::service::service_fn(async |request: Request<Incoming>| {
        Ok::<_, Infallible>(Response::new(Full::new(request.collect().await.unwrap().to_bytes())))
    });
    let mut http = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    tokio::spawn(http.auto_date_header(false).serve_connection(TokioIo::new(server), echo));
    let (sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(client))
            .await
            .unwrap();
    tokio::spawn(connection);
    sender
}

pub(super) async fn run(report: &mut Report) {
    let folder = Scratch::new();
    let url = |file| format!("sqlite://{}", folder.join(file).display());
    let node = async || {
        Cluster::listen(&provider(url("leases.db")), ClusterSettings::new("bench", BLOCK))
            .await
            .unwrap()
    };
    let host = node().await;
    let outsider = node().await;
    let echo = ActorType::new("echo", |_| ()).method(ECHO, async |_, _, number| Ok(number));
    let group = ShardingSettings::new("echoes");
    let state = state::open(&url("state.db")).unwrap();
    let actors = Actors::start(&host, group, state, [echo.into()]).await.unwrap();
    call(actors.client().clone()).await;
    // Until every shard has started.
    tokio::time::sleep(Duration::from_secs(2)).await;

    let (mailbox, mut letters) = mpsc::channel::<(u64, oneshot::Sender<u64>)>(1000);
    tokio::spawn(async move {
        while let Some((number, reply)) = letters.recv().await {
            reply.send(number).unwrap();
        }
    });
    let round_trip = move || {
        let mailbox = mailbox.clone();
        let (reply, answer) = oneshot::channel();
        async move {
            mailbox.send((7, reply)).await.unwrap();
            assert_eq!(answer.await, Ok(7));
        }
    };
    let local = actors.client().clone();
    // In a task, because the runtime's main future is much slower to wake.
    let (ours, bare) =
        tokio::spawn(take_turns(2000, move || call(local.clone()), round_trip)).await.unwrap();
    report.ratio("local actor call", ours, ("a channel's round trip", bare), 3.0);

    let endpoint = |node| Endpoint::<u64, u64>::new(node, "echo", CallSettings::default()).unwrap();
    let mut served = endpoint(&host);
    let line = Arc::new((endpoint(&outsider), host.members().await.unwrap().remove(0)));
    served.serve(async |number| number).unwrap();
    let typed = move || {
        let line = Arc::clone(&line);
        async move { assert_eq!(line.0.call(&line.1, &7).await, Ok(7)) }
    };
    let client = ActorClient::new(&outsider, CallSettings::default());
    let remote = move || call(client.clone());
    let (ours, bare) = tokio::spawn(take_turns(100, remote.clone(), typed)).await.unwrap();
    report.ratio("remote actor call", ours, ("a call of an `Endpoint`", bare), 1.3);

    let mut sender = raw_http().await;
    let post = move || {
        let request =
            Request::post("http://node/echo").body(Full::new(Bytes::from_static(b"7"))).unwrap();
        let response = sender.send_request(request);
        async move { assert_eq!(response.await.unwrap().collect().await.unwrap().to_bytes(), "7") }
    };
    let (ours, bare) = tokio::spawn(take_turns(100, remote, post)).await.unwrap();
    let measured = format!("{:.2}×", ours.div_duration_f64(bare));
    report.add(
        "the same against hyper's HTTP/2 with one byte and no deadline",
        measured,
        "none",
        true,
    );
    tokio::join!(host.leave(), outsider.leave());
}
