//! Many held leases in one process.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use leasehold::OwnerName;
use tokio::runtime::Handle;
use tokio::time::sleep;

use crate::heap::Meter;
use crate::report::Report;
use crate::server::{BLOCK, Server, Store, provider};

const TTL_SECONDS: u64 = 50;
const INTERVAL: Duration = Duration::from_secs(TTL_SECONDS / 10);

struct Load {
    /// To acquire them all.
    time: Duration,
    bytes_each: usize,
    tasks: usize,
    /// In one interval.
    requests: f64,
    writes: f64,
    /// The largest share of the heartbeats in any tenth of the interval.
    peak: f64,
    lost: usize,
}

async fn hold(server: &Server, count: usize) -> Load {
    let provider = provider(server.url(TTL_SECONDS));
    let owner = OwnerName::unique();
    let take = async |index| {
        let lease = provider.get_lease(format!("load-{count}-{index}"), BLOCK, &owner).unwrap();
        lease.hold().await.unwrap()
    };
    let alive = || Handle::current().metrics().num_alive_tasks();
    // The connections are made first, since their buffers do not grow with the leases.
    let mut guards: Vec<_> = stream::iter(0..64).map(take).buffer_unordered(64).collect().await;
    let meter = Meter::start();
    let tasks = alive();
    let start = Instant::now();
    guards.reserve_exact(count - 64);
    let mut more = std::pin::pin!(stream::iter(64..count).map(take).buffer_unordered(64));
    while let Some(guard) = more.next().await {
        guards.push(guard);
    }
    let time = start.elapsed();

    sleep(INTERVAL * 3 / 2).await;
    let before = server.requests().await;
    let start = Instant::now();
    sleep(INTERVAL * 2).await;
    let intervals = start.elapsed().div_duration_f64(INTERVAL);
    let after = server.requests().await;
    let requests = (after.0 - before.0) / intervals;
    let writes = (after.1 - before.1) / intervals;
    let mut tenths = [0; 10];
    for guard in &guards {
        let remaining = guard.remaining().unwrap();
        let tenth = remaining.as_millis() * 10 / INTERVAL.as_millis() % 10;
        tenths[tenth as usize] += 1;
    }
    let load = Load {
        time,
        bytes_each: meter.growth() / (count - 64),
        tasks: alive().saturating_sub(tasks),
        requests,
        writes,
        peak: f64::from(tenths.into_iter().max().unwrap()) / count as f64,
        lost: guards.iter().filter(|guard| !guard.check_lease()).count(),
    };
    drop(guards);
    provider.shutdown_within(Duration::from_secs(120)).await.unwrap();
    load
}

pub(super) async fn run(server: &Server, report: &mut Report) {
    let store = server.store;
    let (count, shown) =
        if store == Store::Kubernetes { (1000, "1,000") } else { (10_000, "10,000") };
    let Load { time, bytes_each, tasks, requests, writes, peak, lost } = hold(server, count).await;
    let measured = format!("{bytes_each} bytes; {tasks} more tasks in all");
    report.add(
        format!("{store}: memory for each of {shown} leases"),
        measured,
        "1 KiB; none each",
        bytes_each < 1024 && tasks < 100,
    );

    let what = format!("{store}: requests for one heartbeat of them");
    let most = match store {
        // A keep-alive for each 512 leases, and a read or two.
        Store::Etcd => 22.0,
        Store::Redis | Store::Postgres => 20.0,
        _ => {
            let reads = (requests - writes).max(0.0) / count as f64;
            let writes = writes / count as f64;
            let measured = format!(
                "{writes:.2} writes and {reads:.2} reads each; at most {:.0}% in a tenth of the interval",
                peak * 100.0
            );
            return report.add(
                what,
                measured,
                "1 and 0; spread",
                lost == 0 && writes < 1.1 && reads < 0.005 && peak < 0.2,
            );
        }
    };
    report.add(what, format!("{requests:.0}"), most, lost == 0 && requests <= most);

    let more = hold(server, count * 10).await;
    let slower = more.time.div_duration_f64(time);
    let larger = more.bytes_each as f64 * 10.0 / bytes_each as f64;
    let measured =
        format!("{} lost; {slower:.1}× the time to acquire, {larger:.1}× the memory", more.lost);
    let is_linear = more.lost == 0 && slower <= 12.5 && larger <= 12.5;
    report.add(
        format!("{store}: 100,000 leases"),
        measured,
        "none; 10×, within a quarter",
        is_linear,
    );
}
