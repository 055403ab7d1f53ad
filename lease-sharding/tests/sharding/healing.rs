//! Nodes that cannot do their work, and leases that are in the way.

use std::sync::Arc;
use std::time::Duration;

use lease_cluster::{Cluster, HealthCheck};
use lease_sharding::{Sharding, ShardingSettings};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::fixture::{Fixture, Node, SECOND, TTL};

fn make_unhealthy(cluster: &Cluster, check: &str) -> HealthCheck {
    cluster.add_health_check(check, async || Err("it is down".into()))
}

async fn three_nodes(fixture: &Fixture) -> [Node; 3] {
    let nodes = [fixture.node().await, fixture.node().await, fixture.node().await];
    sleep(SECOND * 2).await;
    assert_eq!(fixture.count(), (256, 256));
    nodes
}

#[tokio::test(start_paused = true)]
async fn unhealthy_node_gives_its_shards_up_and_takes_them_back() {
    let fixture = Fixture::default();
    let [a, _b, _c] = three_nodes(&fixture).await;
    let share = a.load();
    let problem = make_unhealthy(&a.cluster, "database");
    sleep(TTL * 2).await;
    assert_eq!((a.load(), fixture.count().0), (0, 256));
    sleep(TTL * 10).await;
    assert_eq!(fixture.count(), (256, 0));

    drop(problem);
    sleep(SECOND * 2).await;
    assert_eq!((a.load(), fixture.count().0), (share, 256));
}

#[tokio::test(start_paused = true)]
async fn nothing_moves_when_all_nodes_fail_and_recover_at_about_one_time() {
    let fixture = Fixture::default();
    let nodes = three_nodes(&fixture).await;
    let mut problems = Vec::new();
    for node in &nodes {
        problems.push(make_unhealthy(&node.cluster, "database"));
        sleep(TTL / 3).await;
    }
    sleep(TTL * 10).await;
    for problem in problems {
        drop(problem);
        sleep(TTL / 3).await;
    }
    sleep(TTL * 3).await;
    assert_eq!(fixture.count(), (256, 0));
}

#[tokio::test(start_paused = true)]
async fn unhealthy_node_hosts_again_when_no_better_one_is_left() {
    let fixture = Fixture::default();
    let [a, b, c] = three_nodes(&fixture).await;
    let _own = make_unhealthy(&a.cluster, "disk");
    sleep(TTL * 2).await;
    fixture.count();
    let _shared = [&a, &b, &c].map(|node| make_unhealthy(&node.cluster, "database"));
    sleep(TTL * 3).await;
    assert_eq!((a.load(), fixture.count()), (0, (256, 0)));

    tokio::join!(b.cluster.leave(), c.cluster.leave());
    sleep(TTL / 3).await;
    assert_eq!(a.load(), 256);
}

#[tokio::test(start_paused = true)]
async fn node_that_has_withdrawn_stays_out_through_outages_that_all_share() {
    let fixture = Fixture::default();
    let [a, b, c] = three_nodes(&fixture).await;
    let _own = make_unhealthy(&a.cluster, "database");
    sleep(TTL * 2).await;
    fixture.count();
    let _others = [&b, &c].map(|node| make_unhealthy(&node.cluster, "database"));
    sleep(TTL * 2).await;
    a.link.fail();
    sleep(TTL / 3).await;
    a.link.recover();
    sleep(TTL / 3).await;
    assert_eq!((a.load(), fixture.count()), (0, (256, 0)));
}

#[tokio::test(start_paused = true)]
async fn shard_whose_job_fails_everywhere_stays_on_its_node() {
    let fixture = Fixture::default();
    let starts = Arc::<Mutex<Vec<(u32, usize)>>>::default();
    let mut nodes = Vec::new();
    for node in 0..3 {
        let cluster = Cluster::join(&fixture.store.leases(), "shop").await.unwrap();
        let starts = Arc::clone(&starts);
        let sharding =
            Sharding::start(&cluster, ShardingSettings::new("many"), move |shard, job| {
                starts.lock().push((shard.id(), node));
                async move {
                    if shard.id() == 7 {
                        return Err("it is poisoned".into());
                    }
                    job.stopping().await;
                    Ok(())
                }
            });
        nodes.push(sharding.await.unwrap());
    }
    sleep(TTL * 10).await;
    let (failing, others): (Vec<(u32, usize)>, Vec<_>) =
        starts.lock().iter().partition(|it| it.0 == 7);
    assert_eq!(others.len(), 255);
    assert!(failing.len() > 10 && failing.iter().all(|start| *start == failing[0]), "{failing:?}");
}

#[tokio::test(start_paused = true)]
async fn lease_that_is_held_by_no_node_is_waited_for() {
    let fixture = Fixture::default();
    let outsider = fixture.store.leases();
    let mut guards = Vec::new();
    for (name, note) in [("7", None), ("8", Some("repairs")), ("members/x", None)] {
        let lease = outsider.lease(format!("shop/shards/many/{name}")).unwrap();
        if let Some(note) = note {
            lease.set_note(note).unwrap();
        }
        guards.push(lease.hold().await.unwrap());
    }
    let node = fixture.try_node(Duration::ZERO, |_| {}).await.unwrap();
    sleep(TTL * 2).await;
    assert_eq!(node.load(), 254);
    drop(guards);
    sleep(SECOND).await;
    assert_eq!(node.load(), 256);
}
