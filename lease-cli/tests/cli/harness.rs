//! A folder, a store, and `lease` processes in them.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use lease_testkit::WAIT_LIMIT;
use lease_testkit::servers::Scratch;
use leasehold::{Config, LeaseGuard};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tokio::runtime::Runtime;

pub(crate) const LEASE: &str = env!("CARGO_BIN_EXE_lease");

/// Runs until the file `end` exists, and no longer than any test.
pub(crate) const UNTIL_END: &str =
    "i=0; while [ ! -e end ] && [ $((i += 1)) -lt 1200 ]; do sleep 0.05; done";

/// A job whose grandchild ignores TERM and has left the session. Each notes its pid, after the job
/// has noted every earlier one that is still alive.
pub(crate) const IGNORES_TERM: &str = r#"
    for pid in $(cat pids 2>/dev/null); do
        grep -qs '^State:.[^ZX]' /proc/$pid/status && echo $pid >> overlaps
    done
    trap 'echo $LEASE_TOKEN >> terms' TERM
    (setsid sh -c 'trap "" TERM; echo $$ >> pids; exec sleep 60' &)
    echo $$ >> pids
    echo $LEASE_TOKEN >> tokens
    i=0; while [ $((i += 1)) -lt 60 ]; do sleep 1 & wait; done"#;

pub(crate) fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let limit = Instant::now() + WAIT_LIMIT;
    while !condition() {
        assert!(Instant::now() < limit, "not within {WAIT_LIMIT:?}: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub(crate) fn state_of(pid: impl std::fmt::Display) -> Option<char> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.split_once("State:\t")?.1.chars().next()
}

pub(crate) fn is_alive(pid: impl std::fmt::Display) -> bool {
    state_of(pid).is_some_and(|state| !matches!(state, 'Z' | 'X'))
}

/// Returns the children of a process.
pub(crate) fn children_of(parent: Pid) -> Vec<Pid> {
    let entries = std::fs::read_dir("/proc").unwrap().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let is_child = |pid: &Pid| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status.contains(&format!("PPid:\t{parent}\n"))
    };
    pids.map(Pid::from_raw).filter(is_child).collect()
}

pub(crate) struct Harness {
    folder: Scratch,
    /// The value of `LEASE_STORE`.
    pub(crate) store: String,
}

pub(crate) struct Ended {
    pub(crate) code: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Harness {
    pub(crate) fn new() -> Self {
        let folder = Scratch::new();
        Self { store: format!("sqlite://{}", folder.join("leases.db").display()), folder }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub(crate) fn lines(&self, name: &str) -> Vec<String> {
        std::fs::read_to_string(self.path(name))
            .unwrap_or_default()
            .lines()
            .map(String::from)
            .collect()
    }

    pub(crate) fn await_lines(&self, name: &str, count: usize) -> Vec<String> {
        until(&format!("{name} has {count} lines"), || self.lines(name).len() >= count);
        self.lines(name)
    }

    pub(crate) fn touch(&self, name: &str) {
        File::create(self.path(name)).unwrap();
    }

    pub(crate) fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.path(""));
        command.env("LEASE", LEASE).env("LEASE_STORE", &self.store);
        command.current_dir(self.path("")).stdin(Stdio::null());
        command
    }

    /// Makes a `lease` command. `words` are split at spaces.
    pub(crate) fn lease(&self, words: &str) -> Command {
        let mut command = self.program(LEASE);
        command.args(words.split_whitespace());
        command
    }

    /// Makes the command `lease run job OPTIONS -- sh -c SCRIPT`.
    pub(crate) fn job(&self, options: &str, script: &str) -> Command {
        let mut command = self.lease(&format!("run job {options} -- sh -c"));
        command.arg(script);
        command
    }

    pub(crate) fn start(&self, command: &mut Command) -> Running {
        let unique = leasehold::GrantId::random();
        let [out, err] = ["out", "err"].map(|kind| self.path(&format!("{unique}.{kind}")));
        command.stdout(File::create(&out).unwrap()).stderr(File::create(&err).unwrap());
        Running { child: command.process_group(0).spawn().unwrap(), out, err }
    }

    pub(crate) fn finish(&self, command: &mut Command) -> Ended {
        self.start(command).end()
    }

    /// Starts a job that holds the lease until the file `end` exists.
    pub(crate) fn holder(&self, options: &str) -> Running {
        let before = self.lines("holders").len();
        let holder =
            self.start(&mut self.job(options, &format!("echo $$ >> holders; {UNTIL_END}")));
        self.await_lines("holders", before + 1);
        holder
    }

    /// Holds a lease through the library, which takes any name, until the result is dropped.
    pub(crate) fn hold_in_process(&self, name: &str, owner: &str) -> (LeaseGuard, Runtime) {
        let runtime = Runtime::new().unwrap();
        let provider = leasehold::provider(Config::from_url("store", &self.store));
        let hold = async { provider.get_lease(name, "store", owner)?.hold().await };
        (runtime.block_on(hold).unwrap(), runtime)
    }

    /// Runs a job, and gives its token. In a SQLite file the next one is one higher.
    pub(crate) fn use_up_a_token(&self) -> u64 {
        self.finish(&mut self.job("", "echo $LEASE_TOKEN")).expect(0).out.trim().parse().unwrap()
    }

    pub(crate) fn status(&self) -> serde_json::Value {
        serde_json::from_str(&self.finish(&mut self.lease("status job --json")).expect(0).out)
            .unwrap()
    }
}

/// The leader of a process group of its own.
pub(crate) struct Running {
    child: Child,
    out: PathBuf,
    err: PathBuf,
}

impl Running {
    pub(crate) fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    pub(crate) fn signal_group(&self, signal: Signal) {
        killpg(self.pid(), signal).unwrap();
    }

    pub(crate) fn out(&self) -> String {
        std::fs::read_to_string(&self.out).unwrap()
    }

    pub(crate) fn await_saying(&self, text: &str) {
        until(&format!("it says {text:?}"), || {
            std::fs::read_to_string(&self.err).unwrap().contains(text)
        });
    }

    pub(crate) fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub(crate) fn end(mut self) -> Ended {
        until("the process ends", || !self.is_running());
        let code = self.child.wait().unwrap().code();
        Ended { code, out: self.out(), err: std::fs::read_to_string(&self.err).unwrap() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Ended {
    #[track_caller]
    pub(crate) fn expect(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.err);
        self
    }

    #[track_caller]
    pub(crate) fn saying(self, text: &str) -> Self {
        assert!(
            self.err.contains(text) && !self.err.contains("panicked"),
            "{text:?} is not in {:?}",
            self.err
        );
        self
    }
}
