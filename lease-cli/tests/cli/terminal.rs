//! Typing at an interactive shell on a pseudo-terminal.

use std::fs::File;
use std::io::Write;
use std::process::Child;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};

use crate::harness::{Harness, is_alive, state_of, until};

struct Terminal {
    keyboard: File,
    shell: Child,
    harness: Harness,
}

impl Terminal {
    fn open() -> Self {
        let harness = Harness::new();
        let pty = nix::pty::openpty(None, None).unwrap();
        for end in [&pty.master, &pty.slave] {
            fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).unwrap();
        }
        let slave = || pty.slave.try_clone().unwrap();
        // A test runner in the background ignores INT, and a shell would pass that on.
        let shell = harness
            .program("env")
            .args(["--default-signal", "setsid", "--ctty", "bash", "--norc", "--noediting", "-i"])
            .env("PROMPT_COMMAND", "echo $? >> prompts")
            .stdin(slave())
            .stdout(slave())
            .stderr(slave())
            .spawn()
            .unwrap();
        let keyboard = File::from(pty.master);
        let mut screen = keyboard.try_clone().unwrap();
        std::thread::spawn(move || std::io::copy(&mut screen, &mut std::io::sink()));
        harness.await_lines("prompts", 1);
        Self { keyboard, shell, harness }
    }

    fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Types `line`, in which `./job` runs `script`, and gives the script's pid.
    fn enter(&mut self, line: &str, script: &str) -> String {
        std::fs::write(self.harness.path("job"), script.replace("READY", "echo $$ >> pids"))
            .unwrap();
        self.press(&format!("{}\n", line.replace("./job", "sh job")));
        self.harness.await_lines("pids", 1).remove(0)
    }

    /// Returns the status that the shell had at its `nth` prompt after the first.
    fn status(&self, nth: usize) -> String {
        self.harness.await_lines("prompts", nth + 1).remove(nth)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.shell.kill();
        let _ = self.shell.wait();
    }
}

#[test]
fn command_reads_the_terminal() {
    let mut terminal = Terminal::open();
    terminal.enter("$LEASE run job -- ./job", "READY; read a; read b </dev/tty; echo $a $b > got");
    terminal.press("one\ntwo\n");
    assert_eq!(terminal.status(1), "0");
    assert_eq!(terminal.harness.lines("got"), ["one two"]);
}

#[test]
fn ctrl_c_reaches_the_command_once() {
    let mut terminal = Terminal::open();
    let script =
        "trap 'echo int >> got' INT; trap 'exit 4' USR1; echo $LEASE_HOLDER > holder; READY
        i=0; while [ $((i += 1)) -lt 60 ]; do sleep 1 & wait; done";
    terminal.enter("$LEASE run job -- ./job", script);
    terminal.press("\x03");
    terminal.harness.await_lines("got", 1);
    // This takes the same way as a second INT would, and so arrives after it.
    let lease = terminal.harness.lines("holder")[0].rsplit(':').nth(1).unwrap().parse().unwrap();
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(lease), nix::sys::signal::Signal::SIGUSR1)
        .unwrap();
    assert_eq!(terminal.status(1), "4");
    assert_eq!(terminal.harness.lines("got"), ["int"]);
}

#[test]
fn ctrl_c_ends_the_shells_loop_and_frees_the_lease() {
    let mut terminal = Terminal::open();
    terminal.enter("for i in 1 2; do $LEASE run job -- ./job; done", "READY; exec sleep 60");
    terminal.press("\x03");
    assert_eq!(terminal.status(1), "130");
    assert_eq!(terminal.harness.lines("pids").len(), 1);
    assert_eq!(terminal.harness.status()["held"], false);
}

#[test]
fn ctrl_c_reaches_a_command_that_left_the_process_group() {
    let mut terminal = Terminal::open();
    terminal.enter("$LEASE run job -- timeout 60 ./job", "READY; exec sleep 60");
    terminal.press("\x03");
    assert_eq!(terminal.status(1), "130");
}

#[test]
fn ctrl_z_suspends_the_job_and_fg_resumes_it() {
    let mut terminal = Terminal::open();
    let pid = terminal.enter("$LEASE run job -- ./job", "READY; read a; echo $a > got");
    terminal.press("\x1a");
    assert_eq!(terminal.status(1), "148");
    assert_eq!(state_of(&pid), Some('T'));
    terminal.press("fg\n");
    until("it goes on", || state_of(&pid) != Some('T'));
    terminal.press("back\n");
    assert_eq!(terminal.status(2), "0");
    assert_eq!(terminal.harness.lines("got"), ["back"]);
}

#[test]
fn job_left_suspended_is_killed_at_the_deadline() {
    let mut terminal = Terminal::open();
    let pid = terminal.enter("$LEASE run job --ttl 4s -- ./job", "READY; exec sleep 60");
    terminal.press("\x1a");
    assert_eq!(terminal.status(1), "148");
    until("it is killed", || !is_alive(&pid));
    terminal.press("fg\n");
    assert_eq!(terminal.status(2), "76");
}
