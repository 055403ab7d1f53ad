//! The time and memory of each feature at its usual size, and at ten times that.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use leasehold::Leases;
use leasehold::actors::{ActorType, Actors, Method, state};
use leasehold::cluster::Cluster;
use leasehold::sharding::{Sharding, ShardingSettings};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::heap::Meter;
use crate::report::{Report, shown};
use crate::server::Server;

/// Each stands for a process.
const CLIENTS: usize = 10;
const NODES: usize = 3;

/// Ten times, within a quarter.
const MOST_GROWTH: f64 = 12.5;

const PAUSE: Duration = Duration::from_millis(5);

struct Cost {
    time: Duration,
    bytes: usize,
}

pub(super) async fn run(server: &Server, report: &mut Report) {
    let mut compare = |what: &str, usual: Cost, large: Cost| {
        let slower = large.time.div_duration_f64(usual.time);
        let larger = large.bytes as f64 / usual.bytes as f64;
        let measured = format!(
            "{}, {slower:.1}× the time; {} kB, {larger:.1}× the memory",
            shown(large.time),
            large.bytes / 1000
        );
        let is_linear = slower <= MOST_GROWTH && larger <= MOST_GROWTH;
        report.add(
            format!("{}: {what}", server.store),
            measured,
            "10×, within a quarter",
            is_linear,
        );
    };
    compare("1,000 waiters against 100", waiters(server, 100).await, waiters(server, 1000).await);
    compare("1,000 permits against 100", permits(server, 100).await, permits(server, 1000).await);
    compare("4,096 shards against 410", shards(server, 410).await, shards(server, 4096).await);
    compare("100 actor types against 10", types(server, 10).await, types(server, 100).await);
}

/// Opens clients, and makes their connections.
async fn connect(server: &Server, count: usize) -> Vec<Leases> {
    let mut clients = Vec::new();
    for _ in 0..count {
        let leases = leasehold::open(server.url(120)).unwrap();
        leases.lease("scale").unwrap().run(async |_| ()).await.unwrap();
        clients.push(leases);
    }
    clients
}

async fn shut_down(clients: Vec<Leases>) {
    for leases in clients {
        leases.shutdown_within(Duration::from_secs(120)).await.unwrap();
    }
    // Their connections end in the background. Memory that is freed later would count for the next.
    sleep(Duration::from_secs(1)).await;
}

/// Measures from the first wait until each waiter has had its turn.
async fn waiters(server: &Server, count: usize) -> Cost {
    let clients = connect(server, CLIENTS).await;
    let name = format!("scale-waiters-{count}");
    let guard = clients[0].lease(&name).unwrap().hold().await.unwrap();
    let inspector = clients[0].inspect().unwrap();
    let meter = Meter::start();
    let start = Instant::now();
    let mut waiters = JoinSet::new();
    for leases in clients.iter().cycle().take(count) {
        let lease = leases.lease(&name).unwrap();
        waiters.spawn(async move { lease.run(async |_| ()).await.unwrap() });
    }
    while inspector.waiters(&name).await.unwrap().len() < count {
        // Each look is a listing of the queue.
        sleep(start.elapsed() / 4 + PAUSE).await;
    }
    let bytes = meter.growth();
    drop(meter);
    drop(guard);
    waiters.join_all().await;
    let time = start.elapsed();
    shut_down(clients).await;
    Cost { time, bytes }
}

/// Measures the taking of every permit of a semaphore, and their releases.
async fn permits(server: &Server, count: usize) -> Cost {
    let clients = connect(server, CLIENTS).await;
    let name = format!("scale-permits-{count}");
    let meter = Meter::start();
    let start = Instant::now();
    let take =
        async |leases: &Leases| leases.semaphore(&name, count).unwrap().hold().await.unwrap();
    let takers = stream::iter(clients.iter().cycle().take(count));
    let guards: Vec<_> = takers.map(take).buffer_unordered(CLIENTS).collect().await;
    let bytes = meter.growth();
    drop(meter);
    let releases = stream::iter(guards).map(|guard| guard.release()).buffer_unordered(CLIENTS);
    releases.for_each(async |released| assert!(released.unwrap())).await;
    let time = start.elapsed();
    shut_down(clients).await;
    Cost { time, bytes }
}

/// Measures from the start of three nodes until every shard runs, without the settle delay.
async fn shards(server: &Server, count: u32) -> Cost {
    let clients = connect(server, NODES).await;
    let name = format!("scale-shards-{count}");
    let clusters = join_all(clients.iter().map(|leases| Cluster::join(leases, &*name))).await;
    let mut settings = ShardingSettings::new("group");
    settings.shards = count;
    let meter = Meter::start();
    let start = Instant::now();
    let start_node = async |cluster: &leasehold::Result<Cluster>| {
        let sharding =
            Sharding::start(cluster.as_ref().unwrap(), settings.clone(), async |_, job| {
                job.stopping().await;
                Ok(())
            });
        sharding.await.unwrap()
    };
    let nodes = join_all(clusters.iter().map(start_node)).await;
    let running = || nodes.iter().map(|node| node.running().borrow().len());
    while running().sum::<usize>() < count as usize || running().min() == Some(0) {
        sleep(PAUSE).await;
    }
    let cost =
        Cost { time: start.elapsed().saturating_sub(settings.settle), bytes: meter.growth() };
    drop(meter);
    shut_down(clients).await;
    cost
}

/// Measures from the start of a node until an actor of each type has answered, without the settle delay.
async fn types(server: &Server, count: usize) -> Cost {
    let clients = connect(server, 1).await;
    let cluster = Cluster::listen(&clients[0], &*format!("scale-types-{count}")).await.unwrap();
    let state_file = server.file(&format!("state-{count}.db"));
    let state = state::open(&format!("sqlite://{}", state_file.display())).unwrap();
    let names: Vec<&'static str> = (0..count).map(|index| &*format!("t{index}").leak()).collect();
    let ping = |name| Method::<(), ()>::new(name, "ping");
    let define =
        |name| ActorType::new(name, |_| ()).method(ping(name), async |_, _, ()| Ok(())).into();
    let settings = ShardingSettings::new("group");
    let settle = settings.settle;

    let meter = Meter::start();
    let start = Instant::now();
    let types = names.iter().copied().map(define);
    let actors = Actors::start(&cluster, settings, state, types).await.unwrap();
    let client = actors.client().with_timeout(Duration::from_secs(120));
    let answers = join_all(names.iter().map(|name| client.call(ping(name), "one", &()))).await;
    assert!(answers.iter().all(Result::is_ok), "{answers:?}");
    let cost = Cost { time: start.elapsed().saturating_sub(settle), bytes: meter.growth() };
    drop(meter);
    shut_down(clients).await;
    cost
}
