//! When a sidecar hosts its application's types, and how it hands them over.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lease_testkit::servers::{Port, Scratch};
use nix::sys::signal::Signal::SIGTERM;
use serde_json::json;

use crate::app::App;
use crate::sidecar::Sidecar;

#[tokio::test]
async fn outbound_health_is_answered_before_the_application_listens() {
    let closed = Port::reserve();
    let sidecar = Sidecar::spawn(&Arc::new(Scratch::new()), |command| {
        command.args(["--local", "--call-timeout", "2s"]);
        command.args(["--app-port", &closed.address().port().to_string()]);
    });
    sidecar.until_answers("GET /v1.0/healthz/outbound", 204).await;
    sidecar.send("GET /v1.0/healthz", "").await.assert(503, "the application");
    sidecar.send("GET /v1.0/metadata", "").await.assert(200, r#""id":"shop""#);
    sidecar.send("PUT ~a/method/m", "").await.assert(503, "Cart");
}

#[tokio::test]
async fn types_are_hosted_only_while_the_application_answers() {
    let (mut app, sidecar) = App::with_sidecar(json!({}), &[]).await;
    app.activate(&sidecar).await;
    app.config.lock().take();
    app.expect("DELETE ~a").await.answer(());
    sidecar.send("GET /v1.0/healthz", "").await.assert(503, "/dapr/config answers 503");

    *app.config.lock() = Some(json!({"entities": ["Cart", "Order"]}));
    sidecar.until_ready().await;
    app.activate(&sidecar).await;
    sidecar.send("GET /v1.0/metadata", "").await.assert(200, "Order");
}

#[tokio::test]
async fn with_the_health_check_on_a_failing_one_keeps_the_types_away() {
    let mut app = App::start(json!({})).await;
    let sidecar = Sidecar::spawn(&Arc::new(Scratch::new()), |command| {
        command.args(["--local", "--shards", "4", "--app-port", &app.address().port().to_string()]);
        command.args(["--enable-app-health-check=true", "--app-health-check-path", "well"]);
    });
    app.expect("GET /well").await.fail();
    let again = app.expect("GET /well").await;
    sidecar.send("GET /v1.0/healthz", "").await.assert(503, "/well answers 500");
    again.answer(());
    sidecar.until_ready().await;
}

#[tokio::test]
async fn stop_lets_an_open_call_save_and_then_deactivates() {
    let settings = json!({"drainOngoingCallTimeout": "1m", "reentrancy": {"enabled": true}});
    let (mut app, mut sidecar) = App::with_sidecar(settings, &[]).await;
    let head = "PUT ~a/method/m\ndapr-reentrancy-id: 1";
    let call = sidecar.begin(head, "");
    let turn = app.expect_first("PUT ~a/method/m").await;
    sidecar.process.signal(SIGTERM);
    sidecar.until_answers("GET /v1.0/healthz", 503).await;
    app.expect_nothing().await;

    sidecar.save(1).await.assert(204, "");
    sidecar.send("GET ~a/state/n", "").await.assert(200, "1");
    sidecar.send("PUT ~a/reminders/r", r#"{"dueTime": "1h"}"#).await.assert(204, "");
    let nested = sidecar.begin(head, "");
    app.expect("PUT ~a/method/m").await.answer(());
    nested.await.unwrap().assert(200, "");
    turn.answer("done");
    call.await.unwrap().assert(200, "done");
    let deactivation = app.expect("DELETE ~a").await;
    sidecar.save(2).await.assert(204, "");
    deactivation.answer(());
    assert!(sidecar.process.exit().await.success());

    sidecar.process.start_again();
    sidecar.until_ready().await;
    sidecar.send("GET ~a/state/n", "").await.assert(200, "2");
    // That was no crash, so a write between turns is taken.
    app.activate(&sidecar).await;
    sidecar.save(3).await.assert(204, "");
}

#[tokio::test]
async fn call_that_outlasts_the_drain_is_given_up_and_deactivated_before_the_actor_moves() {
    let short = json!({"drainOngoingCallTimeout": "100ms"});
    let none = json!({"drainOngoingCallTimeout": "1h", "drainRebalancedActors": false});
    for settings in [short, none] {
        let folder = Arc::new(Scratch::new());
        let mut app = App::start(settings).await;
        let old = Sidecar::start(&folder, app.address(), &["--app-version", "1"]).await;
        let call = old.begin("PUT ~a/method/m", "");
        let _turn = app.expect_first("PUT ~a/method/m").await;

        let started = Instant::now();
        let mut new_app = App::start(json!({})).await;
        let new = Sidecar::start(&folder, new_app.address(), &["--app-version", "2"]).await;
        old.process.signal(SIGTERM);
        let _unanswered = app.expect("DELETE ~a").await;
        call.await.unwrap().assert(502, "drainOngoingCallTimeout");
        new_app.activate(&new).await;
        assert!(started.elapsed() >= Duration::from_secs(2), "the answer was not waited for");
    }
}
