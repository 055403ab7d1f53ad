//! Writes that come too late, or to the wrong sidecar.

use std::sync::Arc;

use axum::http::StatusCode;
use lease_testkit::servers::Scratch;
use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGTERM};
use serde_json::json;

use crate::app::App;
use crate::sidecar::{Sidecar, send};

const MISSING: &str = "ERR_ACTOR_INSTANCE_MISSING";

#[tokio::test]
async fn write_for_an_actor_that_is_not_active_here_is_refused() {
    let folder = Arc::new(Scratch::new());
    let mut app = App::start(json!({})).await;
    let host = Sidecar::start(&folder, app.address(), &["--app-version", "2"]).await;
    host.save(1).await.assert(400, MISSING);
    // Shards move only to the newest version, so this one gets none.
    let other_app = App::start(json!({})).await;
    let other = Sidecar::start(&folder, other_app.address(), &["--app-version", "1"]).await;

    let call = host.begin("PUT ~a/method/m", "");
    let reset = app.expect("DELETE ~a").await;
    // An instance from before the activation has a copy of the state that may be out of date.
    host.save(2).await.assert(400, MISSING);
    reset.answer(());
    let turn = app.expect("PUT ~a/method/m").await;
    other.save(3).await.assert(400, MISSING);
    other.send("GET ~a/state/n", "").await.assert(204, "");
    turn.answer(());
    call.await.unwrap().assert(200, "");
}

#[tokio::test]
async fn after_a_timeout_the_actor_waits_for_the_old_call_and_refuses_its_writes() {
    let (mut app, sidecar) = App::with_sidecar(json!({}), &["--turn-timeout", "4s"]).await;
    let call = sidecar.begin("PUT ~a/method/slow", "");
    let slow = app.expect_first("PUT ~a/method/slow").await;
    call.await.unwrap().assert(502, "turn-timeout");
    app.expect("DELETE ~a").await.answer(());

    let next = sidecar.begin("PUT ~a/method/next", "");
    app.expect_nothing().await;
    sidecar.save(1).await.assert(400, MISSING);
    sidecar.send("PUT ~a/reminders/r", "{}").await.assert(400, MISSING);
    sidecar.send("PUT ~a/timers/t", "{}").await.assert(400, MISSING);
    slow.answer(());
    app.expect_first("PUT ~a/method/next").await.answer(());
    next.await.unwrap().assert(200, "");
    sidecar.send("GET ~a/state/n", "").await.assert(204, "");
}

#[tokio::test]
async fn paused_sidecar_refuses_the_write_of_a_turn_whose_shard_has_moved() {
    let folder = Arc::new(Scratch::new());
    let mut old_app = App::start(json!({})).await;
    let old = Sidecar::start(&folder, old_app.address(), &["--ttl", "5s"]).await;
    let call = old.begin("PUT ~a/method/m", "");
    let turn = old_app.expect_first("PUT ~a/method/m").await;
    pause_outside_a_transaction(&old, &folder);

    let mut new_app = App::start(json!({})).await;
    let flags = ["--ttl", "5s", "--app-version", "2"];
    let new = Sidecar::start(&folder, new_app.address(), &flags).await;
    let address = new.http.address();
    // Until the lease has expired, a call goes to the paused sidecar.
    tokio::spawn(async move {
        while send(address, "PUT ~a/method/m", "").await.is_some_and(|it| it.status != 200) {}
    });
    let successor = new_app.expect_first("PUT ~a/method/m").await;
    new.save(7).await.assert(204, "");

    old.process.signal(SIGCONT);
    old.save(1).await.assert(400, MISSING);
    old.send("PUT ~a/reminders/r", "{}").await.assert(400, MISSING);
    old_app.expect("DELETE ~a").await.answer(());
    turn.answer(());
    assert_ne!(call.await.unwrap().status, 200);
    old.send("GET ~a/state/n", "").await.assert(200, "7");
    successor.answer(());
}

/// Pauses a sidecar while it has no lock on its files, which would keep the others out.
fn pause_outside_a_transaction(sidecar: &Sidecar, folder: &Scratch) {
    let lock = |name| {
        let file = rusqlite::Connection::open(folder.join("leasehold").join(name)).unwrap();
        file.busy_timeout(lease_testkit::WAIT_LIMIT).unwrap();
        file.execute_batch("BEGIN IMMEDIATE").unwrap();
        file
    };
    let _locks = ["leases.db", "actors.db"].map(lock);
    sidecar.process.pause();
}

#[tokio::test]
async fn failed_commit_ends_the_activation_and_the_turns_other_writes() {
    let folder = Arc::new(Scratch::new());
    let mut app = App::start(json!({})).await;
    let sidecar = Sidecar::start(&folder, app.address(), &[]).await;
    let file = rusqlite::Connection::open(folder.join("leasehold/actors.db")).unwrap();
    file.busy_timeout(lease_testkit::WAIT_LIMIT).unwrap();
    let refuse_13 = "CREATE TRIGGER unlucky BEFORE INSERT ON leasehold_actor_entries
        WHEN new.value = '13' BEGIN SELECT raise(ABORT, 'on purpose'); END";
    file.execute_batch(refuse_13).unwrap();

    let call = sidecar.begin("PUT ~a/method/m", "");
    let turn = app.expect_first("PUT ~a/method/m").await;
    assert!(sidecar.save(13).await.status >= 500);
    sidecar.save(14).await.assert(400, MISSING);
    turn.answer("as if nothing had failed");
    call.await.unwrap().assert(502, "ERR_ACTOR_IN_DOUBT");
    app.expect("DELETE ~a").await.answer(());
    app.activate(&sidecar).await;
    sidecar.send("GET ~a/state/n", "").await.assert(204, "");
}

#[tokio::test]
async fn write_between_turns_is_kept_and_the_instance_is_made_anew() {
    let (mut app, sidecar) = App::with_sidecar(json!({}), &[]).await;
    app.activate(&sidecar).await;
    sidecar.save(1).await.assert(204, "");
    sidecar.save(2).await.assert(204, "");

    let call = sidecar.begin("PUT ~a/method/m", "");
    let deactivation = app.expect("DELETE ~a").await;
    sidecar.save(0).await.assert(400, MISSING);
    deactivation.answer(());
    app.expect_first("PUT ~a/method/m").await.answer(());
    call.await.unwrap().assert(200, "");
    sidecar.send("GET ~a/state/n", "").await.assert(200, "2");
}

#[tokio::test]
async fn sidecar_that_follows_a_crash_refuses_the_write_of_the_earlier_ones_call() {
    let (mut app, mut sidecar) = App::with_sidecar(json!({}), &["--ttl", "5s"]).await;
    tokio::spawn(send(sidecar.http.address(), "PUT ~a/method/orphan", ""));
    let _orphan = app.expect_first("PUT ~a/method/orphan").await;
    sidecar.process.end(SIGKILL).await;
    sidecar.process.start_again();
    sidecar.until_ready().await;
    // One that ends cleanly in between passes the knowledge on.
    sidecar.process.end(SIGTERM).await;
    sidecar.process.start_again();
    sidecar.until_ready().await;
    sidecar.save(1).await.assert(400, MISSING);

    let call = sidecar.begin("PUT ~a/method/m", "");
    let turn = app.expect_first("PUT ~a/method/m").await;
    sidecar.save(7).await.assert(204, "");
    turn.answer(());
    call.await.unwrap().assert(200, "");
    sidecar.save(1).await.assert(400, "connection was lost");
    sidecar.send("GET ~a/state/n", "").await.assert(200, "7");
}

#[tokio::test]
async fn deactivation_that_the_server_turns_away_activates_nothing() {
    let (mut app, sidecar) = App::with_sidecar(json!({}), &[]).await;
    let call = sidecar.begin("PUT ~a/method/m", "");
    app.expect("DELETE ~a").await.answer(StatusCode::SERVICE_UNAVAILABLE);
    call.await.unwrap().assert(503, "to a deactivation");
    app.activate(&sidecar).await;
}

#[tokio::test]
async fn call_whose_connection_the_application_has_closed_cannot_write_between_turns() {
    let (mut app, sidecar) = App::with_sidecar(json!({}), &[]).await;
    let call = sidecar.begin("PUT ~a/method/m", "");
    let broken = futures_util::stream::iter([Err::<String, _>("on purpose")]);
    app.expect_first("PUT ~a/method/m").await.answer(axum::body::Body::from_stream(broken));
    call.await.unwrap().assert(502, "did not answer");
    app.expect("DELETE ~a").await.answer(());
    app.activate(&sidecar).await;
    sidecar.save(1).await.assert(400, "connection was lost");
}

#[tokio::test]
async fn calls_behind_one_that_hangs_are_told_that_they_did_not_run() {
    let flags = ["--turn-timeout", "3s", "--call-timeout", "5s"];
    let (mut app, sidecar) = App::with_sidecar(json!({}), &flags).await;
    let call = sidecar.begin("PUT ~a/method/m", "");
    let _hung = app.expect_first("PUT ~a/method/m").await;
    call.await.unwrap().assert(502, "turn-timeout");
    for call in [(); 3].map(|()| sidecar.begin("PUT ~a/method/m", "")) {
        let answer = call.await.unwrap();
        assert!([429, 503].contains(&answer.status), "{answer:?}");
    }
}
