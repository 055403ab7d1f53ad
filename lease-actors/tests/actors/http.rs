use std::time::Duration;

use lease_actors::http::{HttpServer, HttpSettings};
use lease_testkit::{eventually, http};
use serde_json::json;

use crate::fixture::Step::{Add, Fail};
use crate::fixture::{Fixture, Node, note};

async fn serve(node: &Node, token: Option<&str>) -> HttpServer {
    let mut settings = HttpSettings::default();
    settings.listen.set_port(0);
    settings.token = token.map(Into::into);
    HttpServer::start(node.client(), settings).await.unwrap()
}

/// Each line is a request, with its body, its status and a part of its answer.
async fn play(server: &HttpServer, script: &[(&str, &str, u16, &str)]) {
    for (head, body, status, part) in script {
        let head = head.replacen(" ~", " /v1.0/actors/script/a%2Fb%20%E6%8A%A5/", 1);
        let (got, answer) = http(server.address(), &head, body).await.unwrap();
        assert!(got == *status && answer.contains(part), "{head}: {got} {answer}");
        if got >= 400 && !head.starts_with("HEAD") {
            let error: serde_json::Value = serde_json::from_str(&answer).unwrap();
            assert!(error["errorCode"].is_string() && error["message"].is_string());
        }
    }
}

#[tokio::test]
async fn every_route_answers_as_daprs_does() {
    let node = Fixture::new().node().await;
    let server = serve(&node, None).await;
    let add = r#"[{"Add": 1}]"#;
    let upsert = r#"[{"operation": "upsert", "request": {"key": "value", "value": 40}},
        {"operation": "upsert", "request": {"key": "big", "value": 123456789012345678901234567890}}]"#;
    let reminder = r#"{"dueTime": "1h", "period": "R5/PT1M", "ttl": "", "data": {"a": 1}}"#;
    let script = [
        ("GET /v1.0/healthz/outbound", "", 204, ""),
        ("GET ~state/value", "", 204, ""),
        ("PUT ~state", upsert, 204, ""),
        ("GET ~state/big", "", 200, "123456789012345678901234567890"),
        ("POST ~state", r#"[{"operation": "delete", "request": {"key": "big"}}]"#, 204, ""),
        ("GET ~state/big", "", 204, ""),
        ("GET ~method/run", add, 200, "41"),
        ("POST ~method/run", add, 200, "42"),
        ("PUT ~method/run", add, 200, "43"),
        ("DELETE ~method/run", add, 200, "44"),
        ("GET ~reminders/r", "", 404, "REMINDER_NOT_FOUND"),
        ("POST ~reminders/r", reminder, 204, ""),
        ("GET ~reminders/r", "", 200, r#""dueTime":"1h","period":"R5/PT1M","data":{"a": 1}}"#),
        ("GET ~reminders/r", "", 200, r#"{"actorID":"a/b 报","actorType":"script","#),
        ("PUT ~reminders/r", r#"{"period": "@yearly", "timezone": "Asia/Tokyo"}"#, 204, ""),
        ("GET ~reminders/r", "", 200, r#""period":"@yearly","timezone":"Asia/Tokyo""#),
        ("DELETE ~reminders/r", "", 204, ""),
        ("GET ~reminders/r", "", 404, ""),
        (
            "PUT ~timers/never",
            r#"{"dueTime": "1s", "callback": "run", "data": [{"Add": 9}]}"#,
            204,
            "",
        ),
        ("DELETE ~timers/never", "", 204, ""),
        (
            "POST ~timers/t",
            r#"{"dueTime": "1.5s", "callback": "run", "data": [{"Add": 6}]}"#,
            204,
            "",
        ),
    ];
    play(&server, &script).await;
    node.reaches("a/b 报", 50).await;
}

#[tokio::test]
async fn what_gos_decoder_takes_is_accepted() {
    let node = Fixture::new().node().await;
    let state = r#"[{"Operation": "upsert", "REQUEST": {"key": "x", "Key": "value", "key": null,
        "value": 1, "Value": 7, "etag": "1", "\ud800": 0, "metadata": null}}] and more"#;
    let reminder = r#"{"DueTime": "1.5h30m", "period": null, "due_time": 3, "reminderName": "r"}"#;
    let large = format!(r#"[{{"Add": 1}}]{}"#, " ".repeat((4 << 20) - 12));
    let script = [
        ("PUT ~state/", state, 204, ""),
        ("PUT ~state", "null", 204, ""),
        ("PUT ~state", r#"[{"operation": "upsert", "request": {"key": "a/b/c"}}]"#, 204, ""),
        ("GET ~state/a/b/c", "", 200, "null"),
        ("PUT ~method/run/", &large, 200, "8"),
        ("PUT ~reminders/r", reminder, 204, ""),
        ("GET ~reminders/r", "", 200, r#""dueTime":"1.5h30m","data":null"#),
        ("GET /v1.0/metadata", "", 200, r#""actors":[{"count":1,"type":"script"}]"#),
    ];
    play(&serve(&node, None).await, &script).await;
}

#[tokio::test]
async fn largest_body_reaches_an_actor_on_another_node() {
    let fixture = Fixture::new();
    let _host = fixture.node().await;
    let (_, cluster) = fixture.cluster().await;
    let client = lease_actors::ActorClient::new(&cluster, Default::default());
    let mut settings = HttpSettings::default();
    settings.listen.set_port(0);
    let server = HttpServer::start(&client, settings).await.unwrap();
    let large = format!(r#"[{{"Add": 1}}]{}"#, " ".repeat((4 << 20) - 12));
    play(&server, &[("PUT ~method/run", &large, 200, "1")]).await;
}

#[tokio::test]
async fn reminder_is_overwritten_unless_the_request_forbids_it() {
    let node = Fixture::new().node().await;
    let script = [
        ("PUT ~reminders/r", r#"{"dueTime": "1h", "overwrite": false}"#, 204, ""),
        ("PUT ~reminders/r", r#"{"dueTime": "2h", "overwrite": false}"#, 409, "ALREADY_EXISTS"),
        ("GET ~reminders/r", "", 200, "1h"),
        ("PUT ~reminders/r", r#"{"dueTime": "3h", "overwrite": true}"#, 204, ""),
        ("GET ~reminders/r", "", 200, "3h"),
    ];
    play(&serve(&node, None).await, &script).await;
}

#[tokio::test]
async fn failing_reminder_is_tried_as_often_as_its_policy_says() {
    let policies = [
        (json!({"drop": {}}), 1),
        (json!({"constant": {"interval": "0h0m0s20ms0μs", "maxRetries": 2}}), 3),
        (json!({"constant": {"interval": "0.02s", "max_retries": "4"}}), 5),
    ];
    for (policy, tries) in policies {
        let fixture = Fixture::new();
        let node = fixture.node().await;
        let body = json!({"data": [note("try"), Add(1), Fail], "failurePolicy": policy});
        play(&serve(&node, None).await, &[("PUT ~reminders/r", &body.to_string(), 204, "")]).await;
        let is_gone =
            async || node.client().reminders("script", "a/b 报").await.unwrap().is_empty();
        eventually("the reminder is dropped", is_gone).await;
        assert_eq!(fixture.log().matches("try").count(), tries, "{policy}");
        assert_eq!(node.run("a/b 报", &[]).await, Ok(0));
    }
}

#[tokio::test]
async fn value_expires_on_any_host_unless_it_is_set_again() {
    let fixture = Fixture::new();
    let first = fixture.node().await;
    let upsert = |key, ttl| {
        let request = json!({"key": key, "value": 5, "metadata": {"ttlInSeconds": ttl}});
        json!([{"operation": "upsert", "request": request}]).to_string()
    };
    let script = [
        ("PUT ~state", &*upsert("value", "1"), 204, ""),
        ("PUT ~state", &upsert("again", "1"), 204, ""),
        ("PUT ~state", &upsert("again", "-1"), 204, ""),
        ("PUT ~state", &upsert("later", "3600"), 204, ""),
    ];
    play(&serve(&first, None).await, &script).await;
    first.actors.stop().await;

    let node = fixture.node().await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    let script = [
        ("GET ~state/value", "", 204, ""),
        ("GET ~state/later", "", 200, "5"),
        ("GET ~state", "", 200, r#"["again","later"]"#),
        ("GET ~reminders", "", 200, "[]"),
        ("PUT ~method/run", r#"[{"Add": 1}]"#, 200, "1"),
    ];
    play(&serve(&node, None).await, &script).await;
}

#[tokio::test]
async fn row_of_an_expired_value_is_deleted_without_an_activation() {
    let fixture = Fixture::new();
    let first = fixture.node().await;
    let request = json!({"key": "k", "value": 5, "metadata": {"ttlInSeconds": "1"}});
    let upsert = json!([{"operation": "upsert", "request": request}]).to_string();
    play(&serve(&first, None).await, &[("PUT ~state", &upsert, 204, "")]).await;
    first.actors.stop().await;
    // The cleanup is up to a minute away. This is as if that had passed.
    let file = rusqlite::Connection::open(fixture.state_file()).unwrap();
    let earlier = "UPDATE leasehold_actor_entries SET due_unix_ms = 0 WHERE kind = 'reminder'";
    assert_eq!(file.execute(earlier, []), Ok(1));
    tokio::time::sleep(Duration::from_secs(1)).await;

    let _node = fixture.node().await;
    let count = "SELECT count(*) FROM leasehold_actor_entries";
    eventually("no row is left", async || file.query_row(count, [], |row| row.get(0)) == Ok(0))
        .await;
    assert_eq!(fixture.log(), "");
}

#[tokio::test]
async fn actor_can_be_located_listed_and_deleted() {
    let node = Fixture::new().node().await;
    let reminder = r#"{"dueTime": "2100-01-01T00:00:00Z", "data": [7]}"#;
    let listed = r#"[{"name":"r","nextRun":"2100-01-01T00:00:00Z","dueTime":"2100-01-01T00:00:00Z","data":[7]}]"#;
    let script = [
        ("POST /v1.0/actors/script/a/method/run", r#"[{"Add": 1}]"#, 200, "1"),
        ("POST /v1.0/actors/script/a/reminders/r", reminder, 204, ""),
        ("GET /v1.0/actors/script/a", "", 200, node.cluster.id().as_str()),
        ("GET /v1.0/actors/script/a/state", "", 200, r#"["value"]"#),
        ("GET /v1.0/actors/script/a/reminders", "", 200, listed),
        ("DELETE /v1.0/actors/script/a\norigin: null", "", 401, ""),
        ("DELETE /v1.0/actors/script/a", "", 204, ""),
        ("GET /v1.0/actors/script/a/state", "", 200, "[]"),
        ("GET /v1.0/actors/script/a/reminders", "", 200, "[]"),
        ("GET /v1.0/actors/unknown/a", "", 400, "TYPE_UNKNOWN"),
    ];
    play(&serve(&node, None).await, &script).await;
}

#[tokio::test]
async fn healthz_says_whether_the_node_is_ready_and_tells_only_the_trusted_why() {
    let node = Fixture::new().node().await;
    let server = serve(&node, Some("hunter2")).await;
    node.cluster.drain().await;
    let script = [
        ("GET /v1.0/healthz", "", 503, r#""the node is not ready""#),
        ("GET /v1.0/healthz\ndapr-api-token: hunter2", "", 503, "draining"),
        ("GET /v1.0/healthz/outbound", "", 204, ""),
    ];
    play(&server, &script).await;
    node.cluster.resume();
    play(&server, &[("GET /v1.0/healthz", "", 204, "")]).await;
}

#[tokio::test]
async fn bad_requests_are_refused_and_change_nothing() {
    let node = Fixture::new().node().await;
    let after_a_good_one = |bad| {
        format!(r#"[{{"operation": "upsert", "request": {{"key": "value", "value": 1}}}}, {bad}]"#)
    };
    let script = [
        ("POST ~method/run", "{", 400, "argument"),
        ("POST ~method/run", r#"["Fail"]"#, 500, "on purpose"),
        ("POST ~method/walk", "", 404, "walk"),
        ("HEAD ~method/run", "", 405, ""),
        ("PATCH ~state", "", 405, ""),
        ("POST /v1.0/actors/unknown/a/method/run", "", 400, "unknown"),
        ("POST /v1.0/actors/script/%FF/method/run", "", 400, "UTF-8"),
        ("GET /v1.0/state", "", 404, ""),
        ("POST ~state", "", 400, "body"),
        (
            "POST ~state",
            &after_a_good_one(r#"{"operation": "merge", "request": {"key": "k"}}"#),
            400,
            "merge",
        ),
        (
            "POST ~state",
            &after_a_good_one(r#"{"operation": "delete", "request": {"key": ""}}"#),
            400,
            "a key",
        ),
        (
            "POST ~state",
            &after_a_good_one(
                r#"{"operation": "upsert", "request": {"key": "k", "metadata": {"ttlInSeconds": "-2"}}}"#,
            ),
            400,
            "ttlIn",
        ),
        ("POST ~state", &" ".repeat((4 << 20) + 1), 413, ""),
        ("POST ~reminders/r", r#"{"dueTime": [49, 104]}"#, 400, "dueTime"),
        ("POST ~reminders/r", r#"{"overwrite": "no"}"#, 400, "overwrite"),
        (
            "POST ~reminders/r",
            r#"{"failurePolicy": {"constant": {"maxRetries": -1}}}"#,
            400,
            "maxR",
        ),
        ("POST ~reminders/r", r#"{"period": "R0/PT1S"}"#, 400, "period"),
        ("POST ~timers/t", "{}", 400, "callback"),
        ("POST ~timers/t", r#"{"callback": "walk"}"#, 400, "walk"),
        ("POST ~method/run\norigin: https://example.com", r#"[{"Add": 1}]"#, 401, "web page"),
        ("GET ~state/value", "", 204, ""),
    ];
    play(&serve(&node, None).await, &script).await;
}

#[tokio::test]
async fn without_a_token_only_loopback_names_are_served() {
    let node = Fixture::new().node().await;
    let server = serve(&node, None).await;
    let foreign = [
        "foreign.example",
        "foreign.example:3500",
        "localhost.foreign.example",
        "127.0.0.1.foreign.example",
        "foreign.example@localhost",
        "localhost\r\nhost: foreign.example",
        "0.0.0.0:3500",
        "",
    ];
    for host in foreign {
        let head = format!("GET ~method/run\nhost: {host}");
        play(&server, &[(&head, r#"[{"Add": 1}]"#, 401, "Host")]).await;
    }
    let absolute = "GET http://foreign.example/v1.0/actors/script/a/state/k\nhost: localhost";
    play(&server, &[(absolute, "", 401, "Host")]).await;

    for host in ["localhost", "LocalHost.:3500", "127.0.0.1:3500", "127.8.9.1", "[::1]:3500"] {
        play(&server, &[(&format!("GET ~state/value\nhost: {host}"), "", 204, "")]).await;
    }
    let with_token = "GET ~state/value\nhost: actors.example\r\ndapr-api-token: hunter2";
    play(&serve(&node, Some("hunter2")).await, &[(with_token, "", 204, "")]).await;
}

#[tokio::test]
async fn without_a_token_nothing_from_a_web_page_is_served() {
    let node = Fixture::new().node().await;
    let server = serve(&node, None).await;
    let from_a_page = [
        "origin: null",
        "origin: http://localhost:8080",
        "sec-fetch-site: cross-site",
        "sec-fetch-site: same-site",
        "referer: https://foreign.example/",
        "sec-fetch-site: none\r\nsec-purpose: prefetch",
    ];
    for headers in from_a_page {
        let head = format!("GET ~method/run\n{headers}");
        play(&server, &[(&head, r#"[{"Add": 1}]"#, 401, "web page")]).await;
    }
    let typed_by_the_user = "GET ~state/value\nsec-fetch-site: none";
    play(&server, &[(typed_by_the_user, "", 204, "")]).await;
}

#[tokio::test]
async fn failure_after_an_inner_commit_has_a_status_that_warns_of_it() {
    let node = Fixture::new().node().await;
    let steps = r#"[{"Call": ["b", [{"Add": 1}]]}, "Fail"]"#;
    play(&serve(&node, None).await, &[("POST ~method/run", steps, 502, "on purpose")]).await;
}

#[tokio::test]
async fn token_is_demanded_and_needed_beyond_loopback() {
    let node = Fixture::new().node().await;
    let script = [
        ("GET ~state/value", "", 401, "dapr-api-token"),
        ("GET ~state/value\ndapr-api-token: hunter", "", 401, ""),
        ("GET ~state/value\ndapr-api-token: hunter2", "", 204, ""),
        ("GET /v1.0/healthz", "", 204, ""),
    ];
    play(&serve(&node, Some("hunter2")).await, &script).await;

    let mut settings = HttpSettings::default();
    assert_eq!(settings.listen.to_string(), "127.0.0.1:3500");
    settings.listen = "0.0.0.0:0".parse().unwrap();
    assert!(
        HttpServer::start(node.client(), settings)
            .await
            .unwrap_err()
            .to_string()
            .contains("`token`")
    );
}
