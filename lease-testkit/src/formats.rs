//! Checks of how a backend treats what a later release has written. The backend's own test makes
//! the change, with its store's own client.

use lease_core::Error;

use crate::Scene;

/// Asserts that the lease `job` is waited for, listed and left alone once `upgrade` has given its
/// record format 2.
pub async fn assert_newer_format_is_held(scene: &Scene, upgrade: impl AsyncFnOnce()) {
    let a = scene.lasting_node("a").await;
    let b = scene.node("b").await;
    a.acquire().await;
    a.link.cut();
    upgrade().await;

    let wait = tokio::time::timeout(scene.t * 5 / 4, b.lease.hold()).await;
    assert!(wait.is_err(), "a record of a newer format was not waited for: {wait:?}");
    b.inspector().sweep("").await.unwrap();
    let listed = b.inspector().list("").await.unwrap();
    assert!(matches!(&listed[..], [holder] if holder.has_newer_format()), "{listed:?}");
    let refusal = b.inspector().force_evict(&listed[0]).await.unwrap_err();
    assert!(matches!(refusal, Error::Unsupported(_)), "{refusal}");
    assert!(b.lease.hold_unless_taken().await.unwrap().is_none());
}
