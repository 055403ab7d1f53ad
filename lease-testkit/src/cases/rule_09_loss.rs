use std::sync::mpsc;

use lease_core::LossCause;
use tokio::time::sleep;

use crate::{Losses, Scene, soon};

pub async fn loss_is_reported_once_and_before_a_rival_acquires(scene: &Scene) {
    // The callback has a tenth of the timeout to run in, which must cover a busy machine's delays.
    let a = scene.node_with_ttl("a", scene.ttl * 2).await;
    let b = scene.node("b").await;
    let losses = a.acquire().await;
    a.link.black_hole();
    let _guard = soon("the rival acquires", b.lease.hold()).await.unwrap();
    assert_eq!(
        losses.so_far(),
        [LossCause::Expired],
        "the holder was not told before its rival acquired"
    );
    a.link.mend();
    let once = async || losses.so_far().len() == 1;
    scene.throughout(scene.ttl / 3, "the loss is reported once", once).await;
}

pub async fn release_is_not_a_loss(scene: &Scene) {
    let a = scene.node("a").await;
    let losses = a.acquire().await;
    let guard = soon("the holder gets a guard", a.lease.hold()).await.unwrap();
    assert!(a.lease.release().await.unwrap());
    assert_eq!(soon("the guard hears of the release", guard.lost()).await, LossCause::Released);
    sleep(scene.ttl).await;
    assert_eq!(losses.so_far(), [], "a release was reported as a loss");
}

pub async fn bad_callbacks_harm_no_other_lease(scene: &Scene) {
    let a = scene.node_with_ttl("a", scene.ttl * 2).await;
    let twin = scene.reclaiming_node("a").await;
    let (unblock, blocked) = mpsc::channel::<()>();
    let told = Losses::default();
    // A blocked thread stops a paused clock, so there the slow callback ends by itself.
    let limit =
        if scene.fixture.follows_paused_clock() { scene.ttl / 50 } else { crate::WAIT_LIMIT };

    let slow = move |_| blocked.recv_timeout(limit).unwrap_or(());
    let panicking = |_| std::panic::resume_unwind(Box::new("a callback's own panic"));
    assert!(a.get("slow", "a").acquire_with_callback(slow).await.unwrap());
    assert!(a.get("panicking", "a").acquire_with_callback(panicking).await.unwrap());
    assert!(a.get("last", "a").acquire_with_callback(told.callback()).await.unwrap());
    a.acquire().await;

    for name in ["slow", "panicking", "last"] {
        assert!(twin.get(name, "a").acquire().await.unwrap());
    }
    told.first().await;
    scene
        .throughout(scene.ttl * 2, "the other lease is held", async || a.lease.check_lease())
        .await;
    drop(unblock);
}
