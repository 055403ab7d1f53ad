//! Calls, and the requests that an application makes inside them.

use std::sync::Arc;

use axum::http::StatusCode;
use lease_testkit::servers::Scratch;
use serde_json::json;

use crate::app::App;
use crate::sidecar::Sidecar;

#[tokio::test]
async fn bytes_and_headers_pass_both_ways_and_between_sidecars() {
    let folder = Arc::new(Scratch::new());
    let mut app = App::start(json!({})).await;
    let _host = Sidecar::start(&folder, app.address(), &[]).await;
    let other = Sidecar::spawn(&folder, |command| {
        command.arg("--local");
    });
    other.until_ready().await;

    let bytes = Vec::from_iter((0..=255).cycle().take(4 << 20));
    let head = "GET ~%E6%8A%A5%20%252F/method/m;1?a=%2F&b\n\
        content-type: application/octet-stream\nx-two: 1\nx-two: 2\nconnection: x-hop\nx-hop: 1";
    let call = other.begin(head, bytes.clone());
    let request = app.expect_first("PUT ~%E6%8A%A5%20%252F/method/m%3B1?a=%2F&b").await;
    assert!(request.body == bytes);
    assert_eq!(request.headers["content-type"], "application/octet-stream");
    assert_eq!(Vec::from_iter(request.headers.get_all("x-two")), ["1", "2"]);
    assert!(!request.headers.contains_key("x-hop"));
    request.answer(([("x-daprerrorresponseheader", "1"), ("content-type", "a/b")], bytes.clone()));

    let answer = call.await.unwrap();
    assert!(answer.status == 200 && answer.body == bytes);
    assert_eq!(answer.headers["x-daprerrorresponseheader"], "1");
    assert_eq!(answer.headers["content-type"], "a/b");
}

#[tokio::test]
async fn any_status_but_200_is_a_failure_that_keeps_the_activation() {
    let (mut app, sidecar) = App::with_sidecar(json!({}), &[]).await;
    app.activate(&sidecar).await;
    for (status, part) in [(201, "why"), (404, "no such method"), (418, "why"), (503, "why")] {
        let call = sidecar.begin("POST ~a/method/m", "");
        app.expect("PUT ~a/method/m").await.answer((StatusCode::from_u16(status).unwrap(), "why"));
        let answer = call.await.unwrap();
        answer.assert(500, "ERR_ACTOR_INVOKE_METHOD");
        answer.assert(500, part);
    }
}

#[tokio::test]
async fn name_that_could_pass_for_another_route_is_refused() {
    let (mut app, sidecar) = App::with_sidecar(json!({}), &[]).await;
    for head in [
        "PUT ~a/method/remind%2Fx",
        "PUT ~a/method/%2E%2E",
        "PUT ~a/method/m%0A",
        "PUT ~a%2Fmethod%2Fremind/method/x",
        "PUT ~a%5Cb/method/m",
        "PUT ~a%3F/reminders/r",
        "PUT ~a/reminders/r%23",
    ] {
        sidecar.send(head, "").await.assert(400, "must not");
    }
    app.expect_nothing().await;
}

#[tokio::test]
async fn one_turn_is_open_at_a_time_and_its_own_requests_pass() {
    let (mut app, sidecar) = App::with_sidecar(json!({}), &[]).await;
    let first = sidecar.begin("PUT ~a/method/first", "");
    let turn = app.expect_first("PUT ~a/method/first").await;
    let second = sidecar.begin("PUT ~a/method/second", "");
    app.expect_nothing().await;

    sidecar.send("GET ~a/state/n", "").await.assert(204, "");
    sidecar.save(1).await.assert(204, "");
    sidecar.send("GET ~a/state/n", "").await.assert(200, "1");
    sidecar.send("PUT ~a/reminders/r", r#"{"dueTime": "1h"}"#).await.assert(204, "");
    sidecar.send("GET ~a/reminders/r", "").await.assert(200, "1h");
    sidecar.send("DELETE ~a/reminders/r", "").await.assert(204, "");
    sidecar.send("PUT ~a/timers/t", r#"{"dueTime": "1h"}"#).await.assert(204, "");
    sidecar.send("DELETE ~a/timers/t", "").await.assert(204, "");
    turn.fail();
    first.await.unwrap().assert(500, "on purpose");

    app.expect("PUT ~a/method/second").await.answer(());
    second.await.unwrap().assert(200, "");
    // An acknowledged write stands, whatever becomes of its turn.
    sidecar.send("GET ~a/state/n", "").await.assert(200, "1");
}

#[tokio::test]
async fn writes_of_one_turn_that_come_together_all_commit() {
    let (mut app, sidecar) = App::with_sidecar(json!({}), &[]).await;
    let call = sidecar.begin("PUT ~a/method/m", "");
    let turn = app.expect_first("PUT ~a/method/m").await;
    let writes = Vec::from_iter((0..20).map(|key| {
        let request = json!({"key": key.to_string(), "value": key});
        sidecar
            .begin("PUT ~a/state", json!([{"operation": "upsert", "request": request}]).to_string())
    }));
    for write in writes {
        write.await.unwrap().assert(204, "");
    }
    turn.answer(());
    call.await.unwrap().assert(200, "");
    assert_eq!(sidecar.send("GET ~a/state", "").await.text().split(',').count(), 20);
}

#[tokio::test]
async fn call_with_the_open_reentrancy_id_is_let_in_up_to_the_depth() {
    let settings = json!({"reentrancy": {"enabled": true, "maxStackDepth": 2}});
    let (mut app, sidecar) = App::with_sidecar(settings, &[]).await;
    let outer_call = sidecar.begin("PUT ~a/method/outer", "");
    let outer = app.expect_first("PUT ~a/method/outer").await;
    let id = outer.headers["dapr-reentrancy-id"].to_str().unwrap().to_owned();
    let stranger = sidecar.begin("PUT ~a/method/stranger\ndapr-reentrancy-id: other", "");
    app.expect_nothing().await;

    let nested = format!("PUT ~a/method/inner\ndapr-reentrancy-id: {id}");
    let inner_call = sidecar.begin(&nested, "");
    let inner = app.expect("PUT ~a/method/inner").await;
    assert_eq!(inner.headers["dapr-reentrancy-id"], id);
    sidecar.send(&nested, "").await.assert(429, "max-depth");
    sidecar.save(1).await.assert(204, "");
    inner.answer(());
    inner_call.await.unwrap().assert(200, "");
    sidecar.save(2).await.assert(204, "");
    outer.answer(());
    outer_call.await.unwrap().assert(200, "");
    app.expect("PUT ~a/method/stranger").await.answer(());
    stranger.await.unwrap().assert(200, "");
}

#[tokio::test]
async fn without_reentrancy_an_id_lets_nobody_in() {
    let (mut app, sidecar) = App::with_sidecar(json!({}), &[]).await;
    let head = "PUT ~a/method/m\ndapr-reentrancy-id: same";
    let calls = [sidecar.begin(head, ""), sidecar.begin(head, "")];
    let first = app.expect_first("PUT ~a/method/m").await;
    app.expect_nothing().await;
    first.answer(());
    app.expect("PUT ~a/method/m").await.answer(());
    for call in calls {
        call.await.unwrap().assert(200, "");
    }
}

#[tokio::test]
async fn waiting_callers_leave_connections_for_the_open_turn() {
    let mut app = App::start(json!({})).await;
    let sidecar = Sidecar::spawn(&Arc::new(Scratch::new()), |command| {
        command.args(["--local", "--shards", "4", "--app-port", &app.address().port().to_string()]);
        *command = with_open_files(command.as_std(), 128);
    });
    sidecar.until_ready().await;
    let _first = sidecar.begin("PUT ~a/method/m", "");
    let _turn = app.expect_first("PUT ~a/method/m").await;
    let callers = (0..70).map(|_| sidecar.begin("PUT ~a/method/m", ""));
    let (refused, _, _waiting) = futures_util::future::select_all(callers).await;
    refused.unwrap().assert(429, "too many calls");
    sidecar.save(1).await.assert(204, "");
}

/// Returns `command`, with a hard limit on its open files.
fn with_open_files(command: &std::process::Command, limit: u32) -> tokio::process::Command {
    let mut limited = tokio::process::Command::new("/bin/sh");
    limited.args(["-c", &format!(r#"ulimit -n {limit} && exec "$0" "$@""#)]);
    limited.arg(command.get_program()).args(command.get_args()).env_clear();
    limited.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    limited
}
