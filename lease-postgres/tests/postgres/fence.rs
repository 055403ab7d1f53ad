//! `leasehold_fence`, in an application's transactions.

use std::pin::pin;

use lease_core::{Error, LeaseGuard};
use lease_testkit::{eventually, soon};
use tokio::time::timeout;
use tokio_postgres::Client;

use crate::OnPostgres;

fn token(guard: &LeaseGuard) -> i64 {
    guard.token().unwrap().get().cast_signed()
}

/// Returns the SQLSTATE of the fence's refusal, if it refuses.
async fn refusal(client: &Client, name: &str, token: i64) -> Option<String> {
    let outcome = client.execute("SELECT leasehold_fence($1, $2)", &[&name, &token]).await;
    outcome.err().map(|error| error.code().unwrap().code().to_owned())
}

/// Begins a transaction, and passes the fence in it.
async fn fenced_transaction(postgres: &OnPostgres, token: i64) -> Client {
    let client = postgres.client().await;
    client.batch_execute("BEGIN").await.unwrap();
    assert_eq!(refusal(&client, "job", token).await, None);
    client
}

#[tokio::test]
async fn only_the_present_token_passes() {
    let postgres = OnPostgres::shared().await;
    let keys = [("token-offset", "1000"), ("heartbeat-timeout", "120s")];
    let a = postgres.scene().node_with("a", &keys).await;
    let client = postgres.client().await;
    let guard = a.lease.hold().await.unwrap();
    let first = token(&guard);
    assert_eq!(refusal(&client, "job", first).await, None);
    for (name, token) in [("job", first - 1000), ("job", first + 1), ("Job", first)] {
        assert_eq!(refusal(&client, name, token).await.as_deref(), Some("LH001"));
    }
    assert!(client.batch_execute("SELECT leasehold_fence('job', NULL)").await.is_err());

    guard.release().await.unwrap();
    assert!(refusal(&client, "job", first).await.is_some());
    let guard = a.lease.hold().await.unwrap();
    assert!(refusal(&client, "job", first).await.is_some());
    assert_eq!(refusal(&client, "job", token(&guard)).await, None);
}

#[tokio::test]
async fn holder_that_stops_between_its_check_and_its_write_cannot_write() {
    let postgres = OnPostgres::shared().await;
    let scene = postgres.scene();
    let a = scene.node("a").await;
    let b = scene.lasting_node("b").await;
    let guard = a.lease.hold().await.unwrap();
    postgres.sql("CREATE TABLE ledger (writer text)").await;
    let write = format!(
        "SELECT leasehold_fence('job', {}); INSERT INTO ledger VALUES ('a')",
        token(&guard)
    );
    postgres.sql(&write).await;

    a.link.cut();
    let _successor = soon("b takes over", b.lease.hold()).await.unwrap();
    assert!(postgres.client().await.batch_execute(&write).await.is_err());
    assert_eq!(postgres.number("SELECT count(*) FROM ledger").await, 1);
}

#[tokio::test]
async fn successor_waits_for_the_transaction_of_an_expired_holder() {
    let postgres = OnPostgres::shared().await;
    let scene = postgres.scene();
    let a = scene.node("a").await;
    let b = scene.lasting_node("b").await;
    let guard = a.lease.hold().await.unwrap();
    let old_token = token(&guard);
    let transaction = fenced_transaction(&postgres, old_token).await;
    a.link.cut();

    let mut wait = pin!(b.lease.hold());
    assert!(timeout(scene.ttl * 2, &mut wait).await.is_err(), "the successor did not wait");
    b.inspector().sweep("").await.unwrap();
    let other = b.get("job", "other");
    let is_told_why = async || {
        let result = other.acquire().await;
        assert!(!matches!(result, Ok(true)), "the lease was granted beside a fence");
        matches!(result, Err(Error::NotYet { detail, .. }) if detail.to_string().contains("fenced"))
    };
    eventually("a caller that cannot wait is told why", is_told_why).await;
    let late = refusal(&postgres.client().await, "job", old_token).await;
    assert!(late.is_some(), "the expired holder could fence again");
    transaction.batch_execute("COMMIT").await.unwrap();
    assert!(soon("the successor gets the lease", wait).await.unwrap().check_lease());
}

#[tokio::test]
async fn fence_holds_up_no_heartbeat_and_a_release_hands_nothing_past_it() {
    let postgres = OnPostgres::shared().await;
    let scene = postgres.scene();
    let a = scene.node_with_ttl("a", scene.ttl * 2).await;
    let b = scene.lasting_node("b").await;
    let guard = a.lease.hold().await.unwrap();
    let transaction = fenced_transaction(&postgres, token(&guard)).await;

    let mut wait = pin!(b.lease.hold());
    assert!(timeout(scene.ttl * 3, &mut wait).await.is_err());
    assert!(guard.check_lease(), "the fence kept the heartbeats out");
    assert!(guard.release().await.unwrap());
    assert!(timeout(scene.ttl / 2, &mut wait).await.is_err(), "the successor did not wait");
    transaction.batch_execute("ROLLBACK").await.unwrap();
    assert!(soon("the successor gets the lease", wait).await.unwrap().check_lease());
}

#[tokio::test]
async fn old_snapshot_passes_heartbeats_and_no_successor() {
    let postgres = OnPostgres::shared().await;
    let scene = postgres.scene();
    for isolation in ["REPEATABLE READ", "SERIALIZABLE"] {
        let a = scene.node_with_ttl("a", scene.ttl * 2).await;
        let b = scene.lasting_node("b").await;
        let guard = a.lease.hold().await.unwrap();
        let old_token = token(&guard);
        let (early, late) = tokio::join!(postgres.client(), postgres.client());
        for client in [&early, &late] {
            client
                .batch_execute(&format!("BEGIN ISOLATION LEVEL {isolation}; SELECT"))
                .await
                .unwrap();
        }
        guard.renewed().await;
        guard.renewed().await;
        assert!(b.is_refused().await);
        assert_eq!(refusal(&early, "job", old_token).await, None);
        early.batch_execute("COMMIT").await.unwrap();

        a.link.cut();
        let successor = soon("b takes over", b.lease.hold()).await.unwrap();
        assert_eq!(refusal(&late, "job", old_token).await.as_deref(), Some("40001"));
        late.batch_execute("ROLLBACK").await.unwrap();
        successor.release().await.unwrap();
    }
}

#[tokio::test]
async fn permit_is_fenced_like_a_lease() {
    let postgres = OnPostgres::shared().await;
    let scene = postgres.scene();
    let a = scene.node("a").await;
    let b = scene.lasting_node("b").await;
    let permit = |leases: lease_core::Leases| leases.semaphore("job", 2).unwrap();
    let staying = permit(b.leases("staying")).hold().await.unwrap();
    let stopped = permit(a.leases("stopped")).hold().await.unwrap();
    let old_token = token(&stopped);
    let transaction = fenced_transaction(&postgres, old_token).await;
    a.link.cut();

    let next = permit(b.leases("next"));
    let mut wait = pin!(next.hold());
    assert!(timeout(scene.ttl * 2, &mut wait).await.is_err(), "the permit was given away");
    let has_expired = async || refusal(&postgres.client().await, "job", old_token).await.is_some();
    tokio::select! {
        _ = &mut wait => panic!("the permit was given away"),
        () = eventually("the expired holder passes no new fence", has_expired) => {}
    }
    assert_eq!(
        b.inspector().waiters("job").await.unwrap().len(),
        1,
        "the waiter has lost its place"
    );
    transaction.batch_execute("COMMIT").await.unwrap();
    let _next = soon("the permit is free", wait).await.unwrap();
    assert!(refusal(&transaction, "job", old_token).await.is_some());
    assert_eq!(refusal(&transaction, "job", token(&staying)).await, None);
}

#[tokio::test]
async fn permit_that_outlives_its_eviction_passes_the_fence_again() {
    let postgres = OnPostgres::shared().await;
    let scene = postgres.scene();
    let a = scene.lasting_node("a").await;
    let permit = a.leases("a").semaphore("job", 2).unwrap().hold().await.unwrap();
    let transaction = fenced_transaction(&postgres, token(&permit)).await;
    let holder = a.inspector().holder("job").await.unwrap().unwrap();
    assert!(matches!(a.inspector().force_evict(&holder).await, Err(Error::NotYet { .. })));
    transaction.batch_execute("COMMIT").await.unwrap();

    permit.renewed().await;
    permit.renewed().await;
    assert_eq!(refusal(&transaction, "job", token(&permit)).await, None);
}

#[tokio::test]
async fn reader_of_an_earlier_marker_does_not_pass() {
    let postgres = OnPostgres::shared().await;
    let scene = postgres.scene();
    let a = scene.lasting_node("a").await;
    let reader = a.leases("a").shared("job").unwrap().hold().await.unwrap();
    let old_token = token(&reader);
    a.link.cut();
    // Its side record stays.
    postgres
        .sql("UPDATE leasehold_leases SET grant_id = NULL, occupant = NULL, token = NULL")
        .await;
    let b = scene.lasting_node("b").await;
    let _other = b.leases("b").shared("job").unwrap().hold().await.unwrap();
    assert!(refusal(&postgres.client().await, "job", old_token).await.is_some());
}

#[tokio::test]
async fn old_snapshot_does_not_pass_a_claim_of_the_released_lease() {
    let postgres = OnPostgres::shared().await;
    let a = postgres.scene().lasting_node("a").await;
    let guard = a.lease.hold().await.unwrap();
    let old_token = token(&guard);
    let late = postgres.client().await;
    late.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT").await.unwrap();
    let fenced = fenced_transaction(&postgres, old_token).await;
    guard.release().await.unwrap();
    fenced.batch_execute("COMMIT").await.unwrap();
    let _successor = a.lease.hold().await.unwrap();
    assert_eq!(refusal(&late, "job", old_token).await.as_deref(), Some("40001"));
}

#[tokio::test]
async fn old_snapshot_does_not_pass_a_takeover_that_overlapped_another_fence() {
    let postgres = OnPostgres::shared().await;
    let a = postgres.scene().lasting_node("a").await;
    let guard = a.lease.hold().await.unwrap();
    let old_token = token(&guard);
    let late = postgres.client().await;
    late.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT").await.unwrap();
    guard.renewed().await;
    guard.renewed().await;
    a.link.cut();

    // The other fence ends between the takeover's two locks.
    let fenced = fenced_transaction(&postgres, old_token).await;
    let takeover = postgres.client().await;
    takeover.batch_execute("BEGIN; SELECT leasehold_lock('job')").await.unwrap();
    fenced.batch_execute("COMMIT").await.unwrap();
    let claim =
        "SELECT leasehold_claim('job', repeat('7', 32)::uuid, occupant, 0, grant_id, NULL, NULL, false)
        FROM leasehold_leases; COMMIT";
    takeover.batch_execute(claim).await.unwrap();
    assert_eq!(refusal(&late, "job", old_token).await.as_deref(), Some("40001"));
}
