//! A `lease` command among the contenders, which may be of another release.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use super::report::{BLOCK, MIXED, Report};

/// Prints its token, and the boot clock at its start and at its end.
const JOB: &str =
    "read from _ </proc/uptime; sleep 0.1; read to _ </proc/uptime; echo $LEASE_TOKEN $from $to";

/// What that clock is rounded down to.
const RESOLUTION: Duration = Duration::from_millis(10);

/// Runs one job after another, for ever.
pub(super) fn keep_writing(program: &Path, config: &Path) {
    loop {
        let mut command = Command::new(program);
        command.env_clear().envs(std::env::var_os("PATH").map(|it| ("PATH", it)));
        command.args(["run", MIXED, "-w", "5s", "--use", BLOCK, "--config"]).arg(config);
        let output = command.args(["--", "sh", "-c", JOB]).stdin(Stdio::null()).output().unwrap();
        if let Some(report) = parse(&String::from_utf8_lossy(&output.stdout)) {
            report.send();
        }
        std::thread::sleep(Duration::from_secs(2));
    }
}

fn parse(line: &str) -> Option<Report> {
    let mut words = line.split_whitespace();
    let token = words.next()?.parse().ok()?;
    let mut time = || words.next()?.parse().ok().map(Duration::from_secs_f64);
    Some(Report::Written { token, from: time()? + RESOLUTION, to: time()? })
}
