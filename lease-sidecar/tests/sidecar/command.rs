//! Flags, variables and metrics.

use std::sync::Arc;

use lease_testkit::servers::{Port, Scratch};
use lease_testkit::{eventually, soon};
use serde_json::json;

use crate::app::App;
use crate::sidecar::{Sidecar, program, send};

#[tokio::test]
async fn each_token_goes_only_where_it_belongs() {
    let mut app = App::start(json!({})).await;
    let metrics = Port::reserve();
    let sidecar = Sidecar::spawn(&Arc::new(Scratch::new()), |command| {
        command.args(["--local", "--shards", "4", "--app-port", &app.address().port().to_string()]);
        command.args(["--metrics-port", &metrics.address().port().to_string()]);
        command.env("DAPR_API_TOKEN", "for callers\n").env("APP_API_TOKEN", "for the app\n");
    });
    sidecar.until_ready().await;
    sidecar.send("PUT ~a/method/m", "").await.assert(401, "dapr-api-token");
    sidecar.send("GET /metrics", "").await.assert(401, "dapr-api-token");

    let call = sidecar.begin("PUT ~a/method/m\ndapr-api-token: for callers", "");
    let request = app.expect_first("PUT ~a/method/m").await;
    assert_eq!(Vec::from_iter(request.headers.get_all("dapr-api-token")), ["for the app"]);
    request.answer([("dapr-api-token", "for the app")]);
    assert!(!call.await.unwrap().headers.contains_key("dapr-api-token"));

    let active = r#"lease_actors_active{cluster="default",type="Cart"} 1"#;
    sidecar.send("GET /metrics\ndapr-api-token: for callers", "").await.assert(200, active);
    let monitor = async |head| send(metrics.address(), head, "").await.unwrap();
    monitor("GET /metrics").await.assert(200, active);
    monitor("GET /v1.0/healthz").await.assert(204, "");
    monitor("PUT ~a/method/m").await.assert(404, "");
}

#[tokio::test]
async fn metrics_port_is_served_at_any_log_level() {
    let metrics = Port::reserve();
    let sidecar = Sidecar::spawn(&Arc::new(Scratch::new()), |command| {
        command.args(["--local", "--log-level", "error"]);
        command.args(["--metrics-port", &metrics.address().port().to_string()]);
    });
    sidecar.until_ready().await;
    let is_served = async || send(metrics.address(), "GET /metrics", "").await.is_some();
    eventually("the metrics port answers", is_served).await;
}

#[tokio::test]
async fn mistake_is_named() {
    let folder = Scratch::new();
    let closed = Port::reserve();
    let app_port = closed.address().port().to_string();
    for (flags, cause) in [
        ("", "--store URL"),
        ("--local --store sqlite:a.db", "--local cannot be used with --store"),
        ("--store memory:", "use --local"),
        ("--store sqlite:a.db --app-port APP", "needs --state"),
        ("--store sqlite:a.db --app-port APP --state redis://localhost", "sqlite: or postgres:"),
        ("--local --dapr-listen-addresses 0.0.0.0", "needs DAPR_API_TOKEN"),
        ("--local --cluster-listen 0.0.0.0:0", "needs CLUSTER_SECRET"),
        ("--local --app-port 3500", "of the sidecar's own"),
        ("--local --app-port APP --app-channel-address a/b", "no host"),
        ("--local --app-protocol grpc", "http"),
        ("--local --turn-timeout 0s", "above zero"),
        ("--local --shards 0", "4096"),
    ] {
        let mut command = program(&folder);
        command.args(flags.replace("APP", &app_port).split_whitespace());
        let output = command.current_dir(folder.join("")).kill_on_drop(true).output();
        let output = soon(flags, output).await.unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(cause), "{flags}: {message}");
    }
}
