//! Each example does what it says.

#![allow(clippy::unwrap_used)]

mod nodes;
#[cfg(feature = "postgres")]
mod postgres;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use lease_testkit::servers::Scratch;

fn start(program: &str, arguments: &[&str], folder: &Scratch) -> Child {
    Command::new(program)
        .args(arguments)
        .current_dir(folder.join(""))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap()
}

fn output(child: Child) -> String {
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn acquire_holds_until_it_releases() {
    let folder = Scratch::new();
    std::fs::write(folder.join("lease.toml"), include_str!("../../lease.toml")).unwrap();
    let printed = output(start(env!("CARGO_BIN_EXE_acquire"), &["lease.toml"], &folder));
    assert_eq!(printed, "acquired: true\nheld: true\nreleased: true\nheld: false\n");
}

#[test]
fn custom_lease_excludes_a_second_owner() {
    let printed = output(start(env!("CARGO_BIN_EXE_custom-lease"), &[], &Scratch::new()));
    assert!(printed.starts_with("a holds; b acquires: false\nno token"), "{printed}");
    assert!(printed.ends_with("b acquires: true\n"), "{printed}");
}

#[test]
fn fencing_processes_no_message_twice() {
    let printed = output(start(env!("CARGO_BIN_EXE_fencing"), &[], &Scratch::new()));
    assert!(printed.ends_with("processed: 1 by a, 2 by b, 3 by b\n"), "{printed}");
    assert!(printed.contains("a writes message 2: rejected\n"), "{printed}");
}

#[test]
fn migration_applies_each_step_once() {
    let folder = Scratch::new();
    let processes = [(); 4]
        .map(|()| start(env!("CARGO_BIN_EXE_migration"), &["sqlite:leases.db", "app.db"], &folder));
    let printed = processes.map(output).concat();
    assert_eq!(printed.matches("migrated").count(), 2, "{printed}");
    assert_eq!(printed.matches("up to date").count(), 4, "{printed}");
}

#[test]
fn three_hosts_reboot_at_once() {
    let printed = output(start(env!("CARGO_BIN_EXE_reboots"), &[], &Scratch::new()));
    let count_down = |down: &mut i32, line: &str| {
        *down += if line.ends_with("down") { 1 } else { -1 };
        Some(*down)
    };
    assert!(printed.lines().scan(0, count_down).all(|down| down <= 3), "{printed}");
    assert_eq!(printed.matches("is up").count(), 7, "{printed}");
}

#[test]
fn migration_waits_for_the_backups() {
    let printed = output(start(env!("CARGO_BIN_EXE_backups"), &[], &Scratch::new()));
    assert!(
        printed.ends_with("a backup ends\nthe migration starts\nthe migration ends\n"),
        "{printed}"
    );
}

#[test]
fn both_transfers_are_made() {
    let printed = output(start(env!("CARGO_BIN_EXE_transfers"), &[], &Scratch::new()));
    assert_eq!(printed.lines().count(), 2, "{printed}");
}

#[test]
fn cron_runs_one_tick_after_another() {
    let folder = Scratch::new();
    let mut process = start(env!("CARGO_BIN_EXE_cron"), &["sqlite:leases.db"], &folder);
    let lines = BufReader::new(process.stdout.take().unwrap()).lines();
    let runs: Vec<_> = lines.take(2).map(Result::unwrap).collect();
    process.kill().and_then(|()| process.wait()).unwrap();
    assert_ne!(runs[0], runs[1]);
}

#[test]
fn failover_gives_each_process_the_lease_with_a_higher_token() {
    let printed = output(start(env!("CARGO_BIN_EXE_failover"), &[], &Scratch::new()));
    let tokens: Vec<u64> = printed
        .lines()
        .filter_map(|line| line.split_once("token "))
        .map(|(_, token)| token.parse().unwrap())
        .collect();
    assert_eq!(tokens.len(), 3, "{printed}");
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later), "{printed}");
}

#[cfg(feature = "kubernetes")]
#[tokio::test]
async fn controller_has_ready_standbys_and_hands_over_on_term() {
    use lease_testkit::servers::{Kubernetes, Port, Tenant};
    use lease_testkit::{eventually, soon};
    use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

    let role = include_str!("../../../lease-kubernetes/deploy/rbac.yaml");
    let role = role.replace(
        "rules:",
        "rules:\n  - {apiGroups: [''], resources: [configmaps], verbs: [list, watch, patch]}",
    );
    let tenant = Tenant::new(Kubernetes::shared().await, &role).await;
    tenant
        .create("{apiVersion: v1, kind: ConfigMap, metadata: {name: a, labels: {example: marked}}}")
        .await;

    let start = async || {
        let port = Port::reserve();
        let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_controller"));
        command.env_clear().env("KUBECONFIG", tenant.kubeconfig(tenant.cluster.addresses()[0]));
        let child = command
            .arg(port.address().to_string())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn();
        eventually("it is Ready", async || {
            let Ok(mut probe) = tokio::net::TcpStream::connect(port.address()).await else {
                return false;
            };
            probe.write_all(b"GET /readyz HTTP/1.0\r\n\r\n").await.unwrap();
            let mut answer = String::new();
            probe.read_to_string(&mut answer).await.is_ok() && answer.contains("200 OK")
        })
        .await;
        let mut child = child.unwrap();
        (BufReader::new(child.stdout.take().unwrap()).lines(), child)
    };
    let await_mark = async |line: Option<String>| {
        let token = line.unwrap().strip_prefix("leading token=").unwrap().to_owned();
        let mark = ["get", "configmap", "a", "-o=jsonpath={.metadata.annotations.example/token}"];
        eventually("the leader marks it", async || tenant.kubectl(&mark).await == token).await;
    };

    let (mut leader_says, mut leader) = start().await;
    await_mark(soon("one leads", leader_says.next_line()).await.unwrap()).await;
    let (mut standby_says, _standby) = start().await;
    let term = Command::new("sh")
        .args(["-c", "kill -TERM $1", "sh", &leader.id().unwrap().to_string()])
        .status();
    assert!(term.unwrap().success());
    assert!(soon("the leader ends", leader.wait()).await.unwrap().success());
    // That is sooner than the lease could expire.
    await_mark(soon("the standby leads", standby_says.next_line()).await.unwrap()).await;
}
