//! Programs whose wall clock is wrong.

use std::process::Command;

/// The loader replaces `$LIB` with the system's folder of libraries.
const LIBFAKETIME: &str = "/usr/$LIB/faketime/libfaketimeMT.so.1";

/// Puts the wall clock of a program, and of all that it starts, `seconds` ahead.
///
/// It loads libfaketime itself. The program `faketime` would fail whenever a process that was
/// killed has left a semaphore under the same process id.
pub fn shift_wall_clock(command: &mut Command, seconds: i64) -> &mut Command {
    command
        .env("LD_PRELOAD", LIBFAKETIME)
        .env("FAKETIME", format!("{seconds:+}"))
        .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
}
