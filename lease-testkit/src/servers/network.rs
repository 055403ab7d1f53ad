//! A private network, in which each machine is a network namespace and this process is the router.
//!
//! No namespace has a name, so each goes when its last process does. None has a way out.

use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

/// Holds the id of the process that was started in namespaces of its own.
const ROUTER: &str = "LEASE_TEST_ROUTER";

/// Replaces this process with a copy of itself in a new user and network namespace, unless it is
/// that copy. From then on each server of a [`Host`](super::Host) is a [`Machine`].
pub(crate) fn become_router() -> std::io::Result<()> {
    if !is_router() {
        let mut unshare = Command::new("unshare");
        unshare.args(["--user", "--map-root-user", "--net", "--"]).arg(std::env::current_exe()?);
        unshare.args(std::env::args_os().skip(1)).env(ROUTER, std::process::id().to_string());
        return Err(unshare.exec());
    }
    ip(Command::new("ip"), "link set lo up");
    std::fs::write("/proc/sys/net/ipv4/ip_forward", "1")
}

pub(super) fn is_router() -> bool {
    std::env::var(ROUTER).is_ok_and(|pid| pid == std::process::id().to_string())
}

fn ip(mut ip: Command, lines: &str) {
    let mut ip = ip.args(["-batch", "-"]).stdin(Stdio::piped()).spawn().expect("`ip` is installed");
    std::io::Write::write_all(ip.stdin.as_mut().unwrap(), lines.as_bytes()).unwrap();
    assert!(ip.wait().unwrap().success(), "`ip` refused: {lines}");
}

#[derive(Debug)]
pub(crate) struct Machine {
    pub(crate) ip: Ipv4Addr,
    /// The namespace's first process. It ends when its standard input closes.
    first_process: Child,
}

impl Machine {
    pub(crate) fn new() -> Self {
        static COUNT: AtomicU8 = AtomicU8::new(1);
        assert!(is_router(), "machines are made only inside the private network");
        let number = COUNT.fetch_add(1, SeqCst);
        let mut first_process = Command::new("unshare");
        first_process.args(["--net", "sh", "-c", "echo; read -r _"]).process_group(0);
        let mut first_process =
            first_process.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        std::io::Read::read_exact(first_process.stdout.as_mut().unwrap(), &mut [0]).unwrap();

        let pid = first_process.id();
        let router = Ipv4Addr::new(10, 77, number, 1);
        let machine = Self { ip: Ipv4Addr::new(10, 77, number, 2), first_process };
        let outside = format!(
            "link add name m{number} type veth peer name eth0 netns {pid}\n\
             address add {router}/24 dev m{number}\nlink set dev m{number} up"
        );
        let inside = format!(
            "link set lo up\naddress add {}/24 dev eth0\nlink set eth0 up\n\
             route add default via {router}",
            machine.ip
        );
        ip(Command::new("ip"), &outside);
        ip(machine.command("ip"), &inside);
        machine
    }

    /// Returns a command that runs on this machine. Its process keeps the id that spawning gives.
    pub(crate) fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut nsenter = Command::new("nsenter");
        nsenter
            .args(["--net", "--target", &self.first_process.id().to_string(), "--"])
            .arg(program);
        nsenter
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.first_process.wait();
    }
}

/// The router drops packets without a word, until this is dropped.
pub(crate) struct Cut(Vec<(Ipv4Addr, Ipv4Addr)>);

impl Cut {
    /// Drops the packets from one group of addresses to another, in that direction only.
    pub(crate) fn new(from: &[Ipv4Addr], to: &[Ipv4Addr]) -> Self {
        let cut = Self(from.iter().flat_map(|from| to.iter().map(|to| (*from, *to))).collect());
        cut.rules("add");
        cut
    }

    fn rules(&self, verb: &str) {
        let rule =
            |(from, to): &(_, _)| format!("rule {verb} from {from} to {to} pref 1 blackhole\n");
        ip(Command::new("ip"), &self.0.iter().map(rule).collect::<String>());
    }
}

impl Drop for Cut {
    fn drop(&mut self) {
        self.rules("delete");
    }
}
