//! From the last heartbeat of a process that is killed until a waiter holds.

use std::process::Stdio;
use std::time::Duration;

use leasehold::{Clock, Moment, OwnerName};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::report::Report;
use crate::server::{BLOCK, Server, Store, provider};

const TTL: Duration = Duration::from_secs(10);
const NAME: &str = "takeover";

/// Prints when each confirmed heartbeat was sent.
pub(crate) async fn run_holder(url: String) {
    let guard =
        provider(url).get_lease(NAME, BLOCK, OwnerName::unique()).unwrap().hold().await.unwrap();
    loop {
        println!("{}", (guard.deadline().unwrap().unwrap() - TTL * 9 / 10).as_nanos());
        guard.renewed().await;
    }
}

pub(super) async fn run(server: &Server, report: &mut Report) {
    let url = server.url(TTL.as_secs());
    let mut holder = tokio::process::Command::new(std::env::current_exe().unwrap());
    let mut holder =
        holder.args(["--hold", &url]).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut heartbeats = BufReader::new(holder.stdout.take().unwrap()).lines();
    let mut next = async || {
        Moment::from_nanos(heartbeats.next_line().await.unwrap().unwrap().parse().unwrap())
    };
    next().await;

    let provider = provider(url);
    let lease = provider.get_lease(NAME, BLOCK, OwnerName::unique()).unwrap();
    let kill = async {
        next().await;
        let last = next().await;
        holder.kill().await.unwrap();
        last
    };
    let (last, guard) = tokio::join!(kill, lease.hold());
    let time = Clock::boot().now() - last;
    drop(guard.unwrap());
    provider.shutdown().await.unwrap();

    let lag = match server.store {
        // It looks for expired leases twice a second.
        Store::Etcd => Duration::from_millis(500),
        // A waiter sees the last heartbeat only at its next look.
        Store::Redis | Store::Postgres => TTL / 10,
        Store::Kubernetes | Store::ZooKeeper | Store::Sqlite => Duration::ZERO,
    };
    let what = format!("{}: takeover after KILL, TTL = {TTL:?}", server.store);
    let limit = TTL * 105 / 100 + lag;
    report.add(what, format!("{time:.2?}"), format!("{limit:?}"), (TTL..=limit).contains(&time));
}
