//! Each example does what it says.

#![allow(clippy::unwrap_used)]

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
fn acquire() {
    let folder = Scratch::new();
    std::fs::write(folder.join("lease.toml"), include_str!("../lease.toml")).unwrap();
    let printed = output(start(env!("CARGO_BIN_EXE_acquire"), &["lease.toml"], &folder));
    assert_eq!(printed, "acquired: true\nheld: true\nreleased: true\nheld: false\n");
}

#[test]
fn custom_lease() {
    let printed = output(start(env!("CARGO_BIN_EXE_custom-lease"), &[], &Scratch::new()));
    assert!(printed.starts_with("a holds; b acquires: false\nno token"), "{printed}");
    assert!(printed.ends_with("b acquires: true\n"), "{printed}");
}

#[test]
fn fencing() {
    let printed = output(start(env!("CARGO_BIN_EXE_fencing"), &[], &Scratch::new()));
    assert!(printed.ends_with("rejected\nthe report says \"final by b\"\n"), "{printed}");
}

#[test]
fn migration() {
    let folder = Scratch::new();
    let processes = [(); 4]
        .map(|()| start(env!("CARGO_BIN_EXE_migration"), &["sqlite:leases.db", "app.db"], &folder));
    let printed = processes.map(output).concat();
    assert_eq!(
        (printed.matches("migrated").count(), printed.matches("up to date").count()),
        (2, 4)
    );
}

#[test]
fn failover() {
    let printed = output(start(env!("CARGO_BIN_EXE_failover"), &[], &Scratch::new()));
    let tokens: Vec<_> =
        printed.lines().filter_map(|line| Some(line.split_once("token ")?.1)).collect();
    assert_eq!(tokens, ["1", "2", "3"], "{printed}");
}
