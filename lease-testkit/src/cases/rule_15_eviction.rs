use lease_core::{HeartbeatTimeout, LossCause};

use crate::scene::LONG;
use crate::wait::within;
use crate::{Losses, Node, Scene};

pub async fn lookup_and_list_show_the_holders(scene: &Scene) {
    let (a, b) = (scene.lasting_node("a").await, scene.node("b").await);
    assert_eq!(b.lease.holder().await.unwrap(), None);
    let note = "10.0.0.1:2552 \"节点\"\n";
    a.lease.set_note(note).unwrap();
    a.acquire().await;

    let holder = b.lease.holder().await.unwrap().expect("the holder is shown");
    assert_eq!((holder.name.as_str(), holder.owner.as_str()), ("job", "a"));
    assert_eq!(holder.token, a.lease.token().unwrap());
    assert_eq!(holder.timeout, HeartbeatTimeout::Finite(LONG));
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

/// The limit is ten heartbeats, for a busy machine's sake, and far short of the holder's timeout.
async fn assert_told(scene: &Scene, holder: &Node, losses: &Losses) {
    let cause = within(scene.t, "the holder is told at a heartbeat", losses.first()).await;
    assert_eq!(cause, LossCause::Removed);
    assert!(!holder.lease.check_lease());
    assert!(!scene.node("c").await.is_refused().await, "the holder wrote its record again");
}

pub async fn evicted_holder_is_told_within_a_heartbeat(scene: &Scene) {
    let (a, b) = (scene.lasting_node("a").await, scene.node("b").await);
    let losses = a.acquire().await;
    let holder = b.lease.holder().await.unwrap().unwrap();
    // Heartbeats in between do not make it another grant.
    tokio::time::sleep(scene.t / 4).await;
    assert!(b.inspector().evict(&holder).await.unwrap());
    assert_told(scene, &a, &losses).await;
}

pub async fn eviction_spares_a_later_grant(scene: &Scene) {
    let (a, b) = (scene.lasting_node("a").await, scene.node("b").await);
    a.acquire().await;
    let earlier = b.lease.holder().await.unwrap().unwrap();
    assert!(a.lease.release().await.unwrap());
    a.acquire().await;
    assert!(!b.inspector().evict(&earlier).await.unwrap(), "eviction freed a later grant");
    assert!(b.is_refused().await, "eviction freed a later grant");
}

pub async fn holder_of_a_deleted_record_is_told_within_a_heartbeat(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let other = a.get("another", "a");
    assert!(other.acquire().await.unwrap());
    let losses = a.acquire().await;
    scene.fixture.delete_record("job").await;
    assert_told(scene, &a, &losses).await;
    assert!(other.check_lease(), "another lease was lost with it");
}

pub async fn health_check_passes_and_leaves_no_lease(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    a.inspector().check_health().await.unwrap();
    assert_eq!(a.inspector().list("").await.unwrap(), []);
}
