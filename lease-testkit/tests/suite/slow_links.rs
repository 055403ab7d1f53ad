//! Races that only a paused clock can arrange.

use std::sync::Arc;
use std::time::Duration;

use lease_core::MemoryStore;
use lease_testkit::{Node, Scene, soon};
use tokio::time::sleep;

use crate::memory::Memory;

const DELAY: Duration = Duration::from_millis(30);

async fn slow_node(scene: &Scene) -> Node {
    let node = scene.lasting_node("slow").await;
    node.link.delay(DELAY, Duration::ZERO);
    node
}

#[tokio::test(start_paused = true)]
async fn waiter_for_a_permit_keeps_its_place_while_heartbeats_beat_its_writes() {
    let scene = Scene::new(Arc::new(Memory::default()));
    let permit = |node: &Node| node.leases("permit").semaphore("job", 2).unwrap();
    let holders = scene.lasting_node_with("holders", &[("heartbeat-interval", "10ms")]).await;
    let _kept = permit(&holders).hold().await.unwrap();
    let _also_kept = permit(&holders).hold().await.unwrap();

    let slow = slow_node(&scene).await;
    let first = permit(&slow);
    let _first = tokio::spawn(async move { first.hold().await });
    sleep(DELAY * 10).await;
    let fast = scene.lasting_node("fast").await;
    let second = permit(&fast);
    let _second = tokio::spawn(async move { second.hold().await });
    sleep(DELAY).await;

    let inspector = fast.inspector();
    let queue = async || {
        let waiters = inspector.waiters("job").await.unwrap();
        Vec::from_iter(waiters.into_iter().map(|waiter| waiter.owner))
    };
    let before = queue().await;
    assert_eq!(before.len(), 2);
    let is_unchanged = async || queue().await == before;
    scene.throughout(Duration::from_secs(20), "the queue is unchanged", is_unchanged).await;
}

#[tokio::test(start_paused = true)]
async fn one_failed_request_does_not_reach_the_caller_of_a_job() {
    let store = MemoryStore::new();
    let scene = Scene::new(Arc::new(Memory(store.clone())));
    let node = slow_node(&scene).await;
    let job = node.leases("a").cron("job", "1h").unwrap();
    store.fail();
    let recover = async {
        sleep(DELAY * 3 / 2).await;
        store.recover();
    };
    let (tick, ()) = tokio::join!(soon("the store answers", job.try_hold()), recover);
    tick.unwrap();
}
