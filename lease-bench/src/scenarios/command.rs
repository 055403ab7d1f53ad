//! `lease run x -- true`, from its start to its exit, beside the store's own program.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use lease_testkit::servers::Scratch;

use crate::report::{Report, median, shown};
use crate::server::{Server, Store};

const RUNS: usize = 101;

/// Returns a command with none of this process's variables but `PATH`.
fn command(program: impl AsRef<std::ffi::OsStr>, home: &Scratch, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.env("HOME", home.join("")).current_dir(home.join(""));
    command.args(arguments).stdout(Stdio::null());
    command
}

fn lease_run(home: &Scratch, store: &[&str]) -> Command {
    let program = std::env::current_exe().unwrap().with_file_name("lease");
    assert!(program.exists(), "build lease-cli too, with --release");
    command(program, home, &[&["run", "x"], store, &["--", "true"]].concat())
}

/// Returns the median time of each command. They take turns.
fn take_turns<const N: usize>(mut commands: [Command; N]) -> [Duration; N] {
    let mut times = [const { Vec::new() }; N];
    for _ in 0..RUNS {
        for (command, times) in commands.iter_mut().zip(&mut times) {
            let started = Instant::now();
            assert!(command.status().unwrap().success(), "{command:?}");
            times.push(started.elapsed());
        }
    }
    times.map(median)
}

pub(super) fn run(server: &Server, report: &mut Report) {
    let home = Scratch::new();
    let what = format!("`lease run` on {}", server.store);
    let ours = lease_run(&home, &["--store", &server.url(15)]);
    let (name, peer, limit) = match server.store {
        Store::Etcd => {
            let endpoints = format!("--endpoints={}", server.address());
            ("`etcdctl lock`", command("etcdctl", &home, &[&endpoints, "lock", "y", "true"]), 0.5)
        }
        Store::Kubernetes => {
            let kubeconfig = format!("--kubeconfig={}", server.kubeconfig());
            (
                "`kubectl get`",
                command("kubectl", &home, &[&kubeconfig, "get", "leases", "-o=yaml"]),
                1.0,
            )
        }
        Store::ZooKeeper | Store::Redis | Store::Postgres => {
            let [time] = take_turns([ours]);
            return report.add(what, shown(time), "none", true);
        }
    };
    let [ours, peer] = take_turns([ours, peer]);
    report.ratio(what, ours, (name, peer), limit);
}

pub(super) fn run_locally(report: &mut Report) {
    let home = Scratch::new();
    let flock = command("flock", &home, &["lock", "true"]);
    let [ours, flock] = take_turns([lease_run(&home, &["--local"]), flock]);
    report.ratio("`lease run --local`", ours, ("flock", flock), 2.5);
}
