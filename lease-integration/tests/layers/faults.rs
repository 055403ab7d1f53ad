//! A singleton and shards, under steady calls.

use std::time::Duration;

use lease_testkit::history::now;
use lease_testkit::{Link, eventually};

use crate::fleet::{ALL, Fleet, all_but};
use crate::store::{Store, provider};

pub(crate) async fn no_job_has_two_hosts_under_faults(store: Store) {
    const T: Duration = Duration::from_secs(6);
    let mut fleet = Fleet::start(&store, "6s", None).await;

    let victim = fleet.settle_on(&ALL).await;
    fleet.kill(victim);
    let crash = now();
    fleet.settle_on(&all_but(victim)).await;
    let takeover = fleet.history().spans.iter().map(|span| span.from).max().unwrap() - crash;
    assert!(takeover < T * 2 - T / 5, "the shards moved after {takeover:?}");
    fleet.revive(victim);

    let victim = fleet.settle_on(&ALL).await;
    fleet.signal(victim, "STOP");
    fleet.settle_on(&all_but(victim)).await;
    fleet.signal(victim, "CONT");

    // The other nodes can still reach it.
    let victim = fleet.settle_on(&ALL).await;
    fleet.nodes[victim].link.black_hole();
    fleet.settle_on(&all_but(victim)).await;
    fleet.nodes[victim].link.mend();

    fleet.settle_on(&ALL).await;
    assert_eq!(fleet.history().check(), []);
    fleet.assert_no_call_ran_twice();
}

/// T is beyond the test's patience, so each successor must start at once.
pub(crate) async fn rolling_restart_over_slow_links_fails_no_call(store: Store) {
    let mut fleet = Fleet::start(&store, "60s", None).await;
    for (node, millis) in fleet.nodes.iter().zip([5, 20, 40]) {
        node.link.delay(Duration::from_millis(millis), Duration::from_millis(45 - millis));
    }
    fleet.settle_on(&ALL).await;
    for node in ALL {
        fleet.restart_gracefully(node).await;
        fleet.settle_on(&ALL).await;
    }
    assert_eq!(fleet.history().check(), []);
    assert_eq!(fleet.log.lock().calls.iter().find(|(_, result)| result.is_err()), None);

    let link = Link::new();
    let operator = provider(&store.keys(&link, "60s").await).inspect("store").unwrap();
    let evicted = operator.holder("test/singletons/one/lease").await.unwrap().unwrap();
    assert!(operator.evict(&evicted).await.unwrap());
    let is_new = |token| token > Some(evicted.token.get());
    let has_restarted =
        async || fleet.history().spans.iter().any(|it| it.lease == "singleton" && is_new(it.token));
    eventually("the singleton starts again", has_restarted).await;
    fleet.settle_on(&ALL).await;
    assert_eq!(fleet.history().check(), []);
    fleet.assert_no_call_ran_twice();
}
