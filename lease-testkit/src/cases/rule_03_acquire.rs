use crate::Scene;
use crate::scene::text;
use crate::wait::within;

pub async fn refusal_is_false_and_harms_nobody(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.node("b").await;
    let losses = a.acquire().await;
    assert!(a.lease.check_lease());
    let undisturbed =
        async || b.is_refused().await && !b.lease.check_lease() && a.lease.check_lease();
    scene.throughout(scene.ttl / 4, "the holder holds and its rival is refused", undisturbed).await;
    assert_eq!(losses.so_far(), []);
}

pub async fn unreachable_store_is_an_error_not_a_refusal(scene: &Scene) {
    let a = scene.node("a").await;
    a.link.cut();
    let result = a.lease.acquire().await;
    assert!(result.as_ref().is_err_and(|error| error.is_transient()), "no store, but {result:?}");
    assert!(!a.lease.check_lease());
}

pub async fn silent_store_ends_acquire_and_release_in_time(scene: &Scene) {
    let limit = scene.ttl / 2;
    let keys = [("heartbeat-timeout", "100s"), ("lease-operation-timeout", &text(limit))];
    let a = scene.node_with("a", &keys).await;
    a.acquire_eventually("a free lease is acquired").await;
    a.link.black_hole();

    let other = a.get("another", "a");
    let both = async { tokio::join!(other.acquire(), a.lease.release()) };
    let (acquired, released) = within(limit * 2, "acquire and release end", both).await;
    assert!(
        acquired.as_ref().is_err_and(|error| error.is_transient()),
        "no store, but {acquired:?}"
    );
    assert!(
        released.as_ref().is_err_and(|error| error.is_transient()),
        "no store, but {released:?}"
    );
}
