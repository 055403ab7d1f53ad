//! The standard streams of `lease` and its watchdog.

use nix::unistd::{dup2_stdin, dup2_stdout};

/// Leaves standard input and output to the command, so that a pipe ends when the command closes it.
pub(super) fn leave_pipeline() {
    if let Ok(null) = std::fs::File::options().read(true).write(true).open("/dev/null") {
        let _ = dup2_stdin(&null).and(dup2_stdout(&null));
    }
}
