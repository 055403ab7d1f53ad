//! Things that must not outlive a test. Each has a shell beside it that reads a pipe from the test
//! process, and cleans up when that pipe closes, however the process ended.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

/// In a process group of its own, so that Ctrl-C does not end it before it has cleaned up.
fn shell(script: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", script, "sh"]).stdin(Stdio::piped()).process_group(0);
    shell.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    shell
}

/// A temporary folder.
#[derive(Debug)]
pub struct Scratch {
    path: PathBuf,
    remover: Child,
}

impl Scratch {
    /// A new, empty one.
    pub fn new() -> Self {
        let path = tempfile::Builder::new().prefix("lease-test-").tempdir().unwrap().keep();
        // A dying server may still be writing to it, hence the second try.
        let script = r#"read -r _; rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }"#;
        let remover =
            shell(script).arg(&path).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        Self { path, remover }
    }

    /// A path inside it.
    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path.join(name)
    }
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.remover.wait();
    }
}

/// A server process, which inherits no variable but `PATH`. Dropping it kills it.
#[derive(Debug)]
pub struct Process {
    child: Child,
    program: String,
    log: PathBuf,
}

impl Process {
    /// Starts `program`, and appends its output to `log`.
    pub fn start(program: &str, arguments: &[impl AsRef<OsStr>], log: PathBuf) -> Self {
        let output = File::options().create(true).append(true).open(&log).unwrap();
        let child =
            shell(r#"exec 3<&0; (read -r _ <&3; kill -KILL 0) & exec "$@" 3<&- </dev/null"#)
                .arg(program)
                .args(arguments)
                .stdout(output.try_clone().unwrap())
                .stderr(output)
                .spawn()
                .unwrap();
        Self { child, program: program.to_owned(), log }
    }

    /// Sends a signal by its name, such as `STOP`.
    pub fn signal(&mut self, name: &str) {
        self.assert_running();
        let sent =
            shell(r#"kill -s "$1" "$2""#).args([name, &self.child.id().to_string()]).status();
        assert!(sent.unwrap().success(), "cannot send {name} to {}", self.program);
    }

    /// Panics with the log if the process has ended.
    pub fn assert_running(&mut self) {
        if let Some(status) = self.child.try_wait().unwrap() {
            panic!("{} ended with {status}. Is it installed?\n{}", self.program, self.log());
        }
    }

    /// Its output so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
