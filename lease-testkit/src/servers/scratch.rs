//! Things that must not outlive a test. Each has a shell beside it that reads a pipe from the test
//! process, and cleans up when that pipe closes, however the process ended.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

/// Starts a shell that runs `script` when its input closes. It has a process group of its own, so
/// that Ctrl-C does not end it before it has cleaned up.
pub(super) fn spawn_cleaner(script: &str, argument: impl AsRef<std::ffi::OsStr>) -> Child {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("read -r _; {script}"), "sh"]).arg(argument).process_group(0);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

/// A temporary folder.
#[derive(Debug)]
pub struct Scratch {
    path: PathBuf,
    remover: Child,
}

impl Scratch {
    /// Makes a new, empty folder.
    pub fn new() -> Self {
        let path = tempfile::Builder::new().prefix("lease-test-").tempdir().unwrap().keep();
        // A dying server may still be writing to it, hence the second try.
        let remover = spawn_cleaner(r#"rm -rf -- "$1" || { sleep 2; rm -rf -- "$1"; }"#, &path);
        Self { path, remover }
    }

    /// Returns a path inside it.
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
