use std::time::Duration;

use lease_core::{HeartbeatTimeout, LossCause};
use tokio::time::sleep;

use crate::scene::{LONG_TTL, text};
use crate::wait::within;
use crate::{Losses, Node, Scene, soon};

pub async fn lookup_and_list_show_the_holders(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.node("b").await;
    assert_eq!(b.lease.holder().await.unwrap(), None);
    let note = "10.0.0.1:2552 \"节点\"\n";
    a.lease.set_note(note).unwrap();
    a.acquire().await;

    let holder = b.lease.holder().await.unwrap().expect("the holder is shown");
    assert_eq!((holder.name.as_str(), holder.owner.as_str()), ("job", "a"));
    assert_eq!(holder.token, a.lease.token().unwrap());
    assert_eq!(holder.timeout, HeartbeatTimeout::Finite(LONG_TTL));
    assert_eq!(holder.note.unwrap().as_str(), note);
    assert!(holder.since.is_some() && !holder.looks_abandoned);

    for name in ["job/2", "job/1", "job%", "job_", "jo", "Job", "job/released"] {
        assert!(a.get(name, "a").acquire().await.unwrap());
    }
    assert!(a.get("job/released", "a").release().await.unwrap());
    let list = async |prefix| {
        let holders = b.inspector().list(prefix).await.unwrap();
        holders.iter().map(|holder| holder.name.to_string()).collect::<Vec<_>>()
    };
    assert_eq!(list("").await, ["Job", "jo", "job", "job%", "job/1", "job/2", "job_"]);
    assert_eq!(list("job/").await, ["job/1", "job/2"]);
    assert_eq!(list("job%").await, ["job%"]);
    assert_eq!(list("job_").await, ["job_"]);
    assert_eq!(list("jo*").await, [""; 0]);
}

/// Asserts that the holder is told of its loss. The limit is twenty heartbeats, for a busy machine's
/// sake, and far short of the holder's timeout.
async fn assert_told(scene: &Scene, holder: &Node, losses: &Losses) {
    let cause = within(scene.ttl * 2, "the holder is told at a heartbeat", losses.first()).await;
    assert_eq!(cause, LossCause::Removed);
    assert!(!holder.lease.check_lease());
}

async fn assert_free(scene: &Scene) {
    assert!(!scene.lasting_node("c").await.is_refused().await, "the holder wrote its record again");
}

/// Evicts whoever holds, from a client that then ends, as the `lease` command does.
async fn evict(scene: &Scene) {
    let operator = scene.node("operator").await;
    let holder = operator.lease.holder().await.unwrap().unwrap();
    // Heartbeats in between do not make it another grant.
    sleep(scene.ttl / 4).await;
    assert!(operator.inspector().evict(&holder).await.unwrap());
    operator.provider.shutdown().await.unwrap();
}

async fn assert_stays_taken(scene: &Scene, rival: &Node, span: Duration) {
    let what = "nobody holds beside the evicted holder";
    scene.throughout(span, what, async || rival.is_refused().await).await;
}

pub async fn evicted_holder_is_told_within_a_heartbeat(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.node("b").await;
    let losses = a.acquire().await;
    evict(scene).await;
    assert_told(scene, &a, &losses).await;
    assert_stays_taken(scene, &b, scene.ttl / 3).await;
    a.lease.release().await.unwrap();
    b.acquire_eventually("the holder's release frees the lease").await;
}

pub async fn evicted_guard_gets_its_grace_and_frees_the_lease_when_dropped(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.lasting_node("b").await;
    let guard = a.hold().await;
    let told = soon("the guard winds down", guard.wind_down());
    tokio::join!(told, evict(scene));
    assert!(guard.check_lease(), "the guard got no grace");
    assert!(guard.remaining().unwrap() <= guard.settings().timeouts.stop_grace());
    assert!(b.lease.holder().await.unwrap().is_some_and(|holder| holder.is_evicted()));
    assert_stays_taken(scene, &b, scene.ttl / 3).await;

    let token = guard.token().unwrap();
    drop(guard);
    let next = soon("the waiter follows the confirmation", b.lease.hold()).await.unwrap();
    assert!(next.token().unwrap() > token);
}

pub async fn evicted_guard_that_ignores_its_grace_is_lost_and_still_waited_for(scene: &Scene) {
    let interval = text(scene.ttl / 10);
    let keys = [
        ("heartbeat-timeout", "100s"),
        ("heartbeat-interval", &interval),
        ("stop-grace", &interval),
    ];
    let a = scene.node_with("a", &keys).await;
    let guard = a.hold().await;
    evict(scene).await;
    assert_eq!(soon("the grace ends", guard.lost()).await, LossCause::Removed);
    assert_stays_taken(scene, &scene.node("b").await, scene.ttl / 3).await;
}

pub async fn release_before_the_next_heartbeat_frees_an_evicted_lease(scene: &Scene) {
    let keys = [("heartbeat-timeout", "100s"), ("heartbeat-interval", "45s")];
    let a = scene.node_with("a", &keys).await;
    a.acquire().await;
    evict(scene).await;
    assert!(a.lease.release().await.unwrap(), "the release left the lease blocked");
    assert_free(scene).await;
}

pub async fn evicted_holder_that_is_cut_off_is_outlasted(scene: &Scene) {
    let a = scene.node("a").await;
    let b = scene.node("b").await;
    a.acquire().await;
    let holder = b.lease.holder().await.unwrap().unwrap();
    a.link.cut();
    assert!(b.inspector().evict(&holder).await.unwrap());
    let _guard = soon("the waiter takes over", b.lease.hold()).await.unwrap();
    assert!(!a.lease.check_lease(), "two owners hold the lease at once");
}

pub async fn evicted_infinite_lease_of_a_dead_holder_needs_force(scene: &Scene) {
    let a = scene.infinite_node("a").await;
    let b = scene.node("b").await;
    a.acquire().await;
    a.link.cut();
    evict(scene).await;
    assert_stays_taken(scene, &b, scene.ttl * 3 / 2).await;
    let evicted = b.lease.holder().await.unwrap().unwrap();
    assert!(b.inspector().force_evict(&evicted).await.unwrap());
    assert_free(scene).await;
}

pub async fn forced_eviction_frees_the_lease_at_once(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.node("b").await;
    let losses = a.acquire().await;
    let holder = b.lease.holder().await.unwrap().unwrap();
    assert!(b.inspector().force_evict(&holder).await.unwrap());
    assert_eq!(b.lease.holder().await.unwrap(), None);
    assert_told(scene, &a, &losses).await;
    assert_free(scene).await;
}

pub async fn eviction_spares_a_later_grant(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.node("b").await;
    a.acquire().await;
    let earlier = b.lease.holder().await.unwrap().unwrap();
    assert!(a.lease.release().await.unwrap());
    a.acquire().await;
    assert!(!b.inspector().evict(&earlier).await.unwrap(), "eviction hit a later grant");
    assert!(!b.inspector().force_evict(&earlier).await.unwrap(), "eviction freed a later grant");
    assert!(b.is_refused().await, "eviction freed a later grant");
}

pub async fn holder_of_a_deleted_record_is_told_within_a_heartbeat(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let other = a.get("another", "a");
    assert!(other.acquire().await.unwrap());
    let losses = a.acquire().await;
    scene.fixture.delete_record("job").await;
    assert_told(scene, &a, &losses).await;
    assert_free(scene).await;
    assert!(other.check_lease(), "another lease was lost with it");
}

pub async fn health_check_passes_and_leaves_no_lease(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    a.inspector().check_health().await.unwrap();
    assert_eq!(a.inspector().list("").await.unwrap(), []);
}
