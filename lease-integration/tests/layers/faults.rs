//! A singleton and shards, under steady calls.

use std::time::Duration;

use lease_testkit::history::now;
use lease_testkit::{Link, eventually};

use crate::store::{Store, provider};
use crate::test_cluster::{ALL, TestCluster, all_but};

pub(crate) async fn no_job_has_two_hosts_under_faults(store: Store) {
    const TTL: Duration = Duration::from_secs(6);
    let mut cluster = TestCluster::start(&store, "6s", None).await;

    let victim = cluster.settle_on(&ALL).await;
    cluster.kill(victim);
    let crash = now();
    cluster.settle_on(&all_but(victim)).await;
    let takeover = cluster.history().spans.iter().map(|span| span.from).max().unwrap() - crash;
    assert!(takeover < TTL * 2 - TTL / 5, "the shards moved after {takeover:?}");
    cluster.revive(victim);

    let victim = cluster.settle_on(&ALL).await;
    cluster.signal(victim, "STOP");
    cluster.settle_on(&all_but(victim)).await;
    cluster.signal(victim, "CONT");

    // The other nodes can still reach it.
    let victim = cluster.settle_on(&ALL).await;
    cluster.nodes[victim].link.black_hole();
    cluster.settle_on(&all_but(victim)).await;
    cluster.nodes[victim].link.mend();

    cluster.settle_on(&ALL).await;
    assert_eq!(cluster.history().check(), []);
    cluster.assert_no_call_ran_twice();
}

/// The TTL is longer than the test waits, so each successor must start at once.
pub(crate) async fn rolling_restart_over_slow_links_fails_no_call(store: Store) {
    let mut cluster = TestCluster::start(&store, "60s", None).await;
    for (node, millis) in cluster.nodes.iter().zip([5, 20, 40]) {
        node.link.delay(Duration::from_millis(millis), Duration::from_millis(45 - millis));
    }
    cluster.settle_on(&ALL).await;
    for node in ALL {
        cluster.restart_gracefully(node).await;
        cluster.settle_on(&ALL).await;
    }
    assert_eq!(cluster.history().check(), []);
    assert_eq!(cluster.log.lock().calls.iter().find(|(_, result)| result.is_err()), None);

    let link = Link::new();
    let operator = provider(&store.keys(&link, "60s").await).inspect("store").unwrap();
    let evicted = operator.holder("test/singletons/one/lease").await.unwrap().unwrap();
    assert!(operator.evict(&evicted).await.unwrap());
    let is_new = |token| token > Some(evicted.token.get());
    let has_restarted = async || {
        cluster.history().spans.iter().any(|it| it.lease == "singleton" && is_new(it.token))
    };
    eventually("the singleton starts again", has_restarted).await;
    cluster.settle_on(&ALL).await;
    assert_eq!(cluster.history().check(), []);
    cluster.assert_no_call_ran_twice();
}
