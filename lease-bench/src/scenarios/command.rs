//! `lease`, from its start to its exit, beside the store's own program.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use lease_testkit::servers::Scratch;

use crate::report::{Report, median, shown};
use crate::server::{Server, Store};

const RUNS: usize = 101;
const RUN: &str = "run x -- true";

/// Finds a program on the `PATH`. Given a bare name, [`Command`] would fork this large process, and
/// that time would count against the peer.
fn on_path(name: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap();
    let found = std::env::split_paths(&path).map(|folder| folder.join(name)).find(|it| it.exists());
    found.unwrap_or_else(|| panic!("{name} is not on the PATH"))
}

/// Returns a command with none of this process's variables but `PATH`.
fn command(program: PathBuf, home: &Scratch, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.env("HOME", home.join("")).current_dir(home.join(""));
    command.args(arguments).stdout(Stdio::null());
    command
}

/// The other ways to call it, which are compared with [`RUN`].
const OTHER_CALLS: [&str; 6] = [
    "run s --shared -- true",
    "run p --limit 3 -- true",
    "run a b -- true",
    "run job --once-per 1d -q -- true",
    "status x",
    "list",
];

fn lease(home: &Scratch, store: &[&str], call: &str) -> Command {
    let program = std::env::current_exe().unwrap().with_file_name("lease");
    assert!(program.exists(), "build lease-cli too, with --release --all-features");
    let mut lease = command(program, home, store);
    lease.args(call.split(' '));
    lease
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
    let store = server.store;
    let url = server.url(15);
    let flags: &[&str] = if store == Store::Sqlite { &["--local"] } else { &["--store", &url] };
    let what = format!("{store}: `lease {RUN}`");
    match peer(server, &home) {
        Some((name, peer, limit)) => {
            let [ours, peer] = take_turns([lease(&home, flags, RUN), peer]);
            report.ratio(what, ours, (name, peer), limit);
        }
        None => {
            let [time] = take_turns([lease(&home, flags, RUN)]);
            report.add(what, shown(time), "none", true);
        }
    }
    for call in OTHER_CALLS {
        let [other, plain] = take_turns([lease(&home, flags, call), lease(&home, flags, RUN)]);
        report.ratio(format!("{store}: `lease {call}`"), other, ("a plain run", plain), None);
    }
}

/// Returns the name of the store's own program, the program, and how many times its time ours may take.
fn peer(server: &Server, home: &Scratch) -> Option<(&'static str, Command, f64)> {
    match server.store {
        Store::Etcd => {
            let endpoints = format!("--endpoints={}", server.address());
            let etcdctl = command(on_path("etcdctl"), home, &[&endpoints, "lock", "y", "true"]);
            Some(("`etcdctl lock`", etcdctl, 0.5))
        }
        Store::Kubernetes => {
            let kubeconfig = format!("--kubeconfig={}", server.kubeconfig());
            let kubectl =
                command(on_path("kubectl"), home, &[&kubeconfig, "get", "leases", "-o=yaml"]);
            Some(("`kubectl get`", kubectl, 1.0))
        }
        Store::Sqlite => Some(("flock", command(on_path("flock"), home, &["lock", "true"]), 2.5)),
        Store::ZooKeeper | Store::Redis | Store::Postgres => None,
    }
}
