//! The example, on Dapr's Python SDK, and Dapr's generated gRPC client.

use std::sync::Arc;

use lease_testkit::servers::{Port, Scratch};
use lease_testkit::{eventually, soon};
use tokio::process::Command;

use crate::process::Process;
use crate::sidecar::Sidecar;

/// A Python application, with its sidecar.
pub(crate) struct Pod {
    pub(crate) app: Process,
    pub(crate) sidecar: Sidecar,
    _app_port: Port,
}

/// Returns Python, set up to talk to `sidecar`.
fn python(sidecar: &Sidecar, token: &str) -> Command {
    let mut command =
        Command::new(std::env::var_os("LEASE_TEST_PYTHON").unwrap_or("python3".into()));
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.env("DAPR_HTTP_PORT", sidecar.http.address().port().to_string());
    command.env("DAPR_GRPC_PORT", sidecar.grpc.address().port().to_string());
    command.env("DAPR_API_TOKEN", token);
    command.env("PYTHONDONTWRITEBYTECODE", "1").current_dir(env!("CARGO_MANIFEST_DIR"));
    command.kill_on_drop(true);
    command
}

impl Pod {
    pub(crate) const SHARDS: u32 = 6;
    pub(crate) const EXAMPLE: &str = "example/shop";

    /// Starts the application in the file `module`. An empty `token` is none.
    pub(crate) fn start(folder: &Arc<Scratch>, module: &str, token: &str, flags: &[&str]) -> Self {
        let app_port = Port::reserve();
        let port = app_port.address().port().to_string();
        let sidecar = Sidecar::spawn(folder, |command| {
            command.args(["--app-port", &port, "--shards", &Self::SHARDS.to_string()]).args(flags);
            command.env("DAPR_API_TOKEN", token);
        });
        let (directory, name) = module.rsplit_once('/').unwrap();
        let mut command = python(&sidecar, token);
        command.args(["-m", "uvicorn", &format!("{name}:app"), "--app-dir", directory]);
        command.args(["--port", &port, "--no-access-log"]);
        let app = Process::start(command, folder.join(format!("app-{port}.log")));
        Self { app, sidecar, _app_port: app_port }
    }
}

#[tokio::test]
async fn example_keeps_its_carts_and_runs_its_reminder() {
    let pod = Pod::start(&Arc::new(Scratch::new()), Pod::EXAMPLE, "", &["--local"]);
    let sidecar = &pod.sidecar;
    sidecar.until_ready().await;
    sidecar.send("POST ~a/method/add", r#""tea""#).await.assert(200, "1");
    let order = r#"{"item": "milk", "seconds": 0.1}"#;
    sidecar.send("POST ~a/method/add_later", order).await.assert(200, "");
    let has_both =
        async || sidecar.send("GET ~a/method/items", "").await.text() == r#"["tea","milk"]"#;
    eventually("the reminder has run", has_both).await;
}

#[tokio::test]
async fn daprs_clients_drive_every_call_of_an_application_on_daprs_sdk() {
    let pod =
        Pod::start(&Arc::new(Scratch::new()), "tests/sidecar/probe_app", "hunter2", &["--local"]);
    pod.sidecar.until_ready().await;
    let client = python(&pod.sidecar, "hunter2").arg("tests/sidecar/probe_client.py").output();
    let output = soon("the client ends", client).await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
