use futures_util::future::join_all;
use lease_core::{Error, LeaseHandle};

use crate::scene::text;
use crate::wait::within;
use crate::{Node, Scene};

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

/// A store may get them in batches.
pub async fn calls_at_one_time_each_get_their_own_answer(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.lasting_node("b").await;
    let is_taken = |index: usize| index.is_multiple_of(3);
    let leases = |node: &Node, owner| {
        Vec::from_iter((0..30).map(|it| node.get(&format!("job-{it}"), owner)))
    };
    for lease in leases(&a, "a").into_iter().step_by(3) {
        assert!(lease.acquire().await.unwrap());
    }
    let leases = leases(&b, "b");
    let expected = Vec::from_iter((0..leases.len()).map(|index| !is_taken(index)));
    for _ in 0..2 {
        let acquired =
            join_all(leases.iter().map(async |lease| lease.acquire().await.unwrap())).await;
        assert_eq!(acquired, expected, "an acquire got another one's answer");
        let released =
            join_all(leases.iter().map(async |lease| lease.release().await.unwrap())).await;
        assert_eq!(released, expected, "a release got another one's answer");
    }
}

pub async fn damaged_record_fails_no_other_call(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    a.acquire().await;
    a.link.cut();
    scene.fixture.damage_record("job").await;

    let b = scene.lasting_node("b").await;
    let leases = ["before", "job", "after"].map(|name| b.get(name, "b"));
    let results = join_all(leases.iter().map(LeaseHandle::acquire)).await;
    let is_as_expected = matches!(results[..], [Ok(true), Err(Error::Damaged(_)), Ok(true)]);
    assert!(is_as_expected, "{results:?}");
}
