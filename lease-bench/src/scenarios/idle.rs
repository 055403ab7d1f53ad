//! What three actor nodes with nothing to do cost an API server, at a TTL of 15s.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use k8s_openapi::api::coordination::v1::Lease;
use lease_testkit::servers::Scratch;
use leasehold::actors::{ActorType, Actors, state};
use leasehold::cluster::{Cluster, ClusterSettings};
use leasehold::sharding::ShardingSettings;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

use crate::floors::kube_client;
use crate::report::Report;
use crate::server::{BLOCK, Server, provider};

/// The watch is replaced once in this time.
const LENGTH: Duration = Duration::from_secs(60);
const OTHER_LEASES: usize = 20_000;

pub(super) async fn run(server: &Server, report: &mut Report) {
    let bytes = Arc::new(AtomicUsize::new(0));
    let proxy = count_bytes(server.address(), Arc::clone(&bytes)).await;
    let folder = Scratch::new();
    let kubeconfig = folder.join("kubeconfig");
    let direct = std::fs::read_to_string(server.kubeconfig()).unwrap();
    std::fs::write(&kubeconfig, direct.replace(&server.address().to_string(), &proxy.to_string()))
        .unwrap();

    let url =
        format!("kubernetes://default?kubeconfig={}&heartbeat-timeout=15s", kubeconfig.display());
    let mut nodes = Vec::new();
    for _ in 0..3 {
        let cluster = Cluster::listen(&provider(url.clone()), ClusterSettings::new("idle", BLOCK))
            .await
            .unwrap();
        let state =
            state::open(&format!("sqlite://{}", folder.join("state.db").display())).unwrap();
        let types = [ActorType::new("idle", |_| ()).into()];
        let actors =
            Actors::start(&cluster, ShardingSettings::new("idle"), state, types).await.unwrap();
        nodes.push((cluster, actors));
    }
    // Until every shard has found its node.
    sleep(Duration::from_secs(15)).await;

    let mut measure = async |what: &str| {
        let (_, writes_before) = server.requests().await;
        bytes.store(0, Relaxed);
        sleep(LENGTH).await;
        let kilobytes = bytes.load(Relaxed) as f64 / 1000.0 / LENGTH.as_secs_f64();
        let writes = (server.requests().await.1 - writes_before) / LENGTH.as_secs_f64();
        let measured = format!("{writes:.1} writes and {kilobytes:.0} kB a second");
        assert!(kilobytes > 0.0, "the nodes do not use the proxy");
        report.add(
            format!("Kubernetes: {what}"),
            measured,
            "9 and 200",
            writes < 9.0 && kilobytes <= 200.0,
        );
    };
    measure("three idle actor nodes").await;
    create_other_leases(server).await;
    measure("the same beside 20,000 other Leases").await;
    for (cluster, _) in &nodes {
        cluster.leave().await;
    }
}

async fn create_other_leases(server: &Server) {
    let api = kube::Api::<Lease>::default_namespaced(kube_client(server).await);
    let create = async |index| {
        let mut object = Lease::default();
        object.metadata.name = Some(format!("other-{index}"));
        api.create(&Default::default(), &object).await.unwrap();
    };
    stream::iter(0..OTHER_LEASES).for_each_concurrent(16, create).await;
}

/// Starts a proxy to `server` that counts the bytes in both directions, and returns its address.
async fn count_bytes(server: SocketAddr, bytes: Arc<AtomicUsize>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let server = TcpStream::connect(server).await.unwrap();
            client.set_nodelay(true).and(server.set_nodelay(true)).unwrap();
            let (from_client, to_client) = client.into_split();
            let (from_server, to_server) = server.into_split();
            tokio::spawn(copy(from_client, to_server, Arc::clone(&bytes)));
            tokio::spawn(copy(from_server, to_client, Arc::clone(&bytes)));
        }
    });
    address
}

async fn copy(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, bytes: Arc<AtomicUsize>) {
    let mut buffer = vec![0; 16 * 1024];
    while let Ok(length @ 1..) = from.read(&mut buffer).await {
        bytes.fetch_add(length, Relaxed);
        if to.write_all(&buffer[..length]).await.is_err() {
            return;
        }
    }
}
