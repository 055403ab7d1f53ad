//! A `lease` command among the contenders, which may be of another release.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use super::report::{BLOCK, Interface, Report, STEADY};
use crate::history::Sharing;
use crate::servers::inherit_only_path;

/// Prints its token and the boot clock, `$1` times.
const JOB: &str = r#"
    left=$1
    while read now _ </proc/uptime && echo $LEASE_TOKEN $now && [ $((left -= 1)) != 0 ]; do
        sleep 0.1
    done"#;

/// What that clock is rounded down to.
const RESOLUTION: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub(super) struct LeaseCommand {
    pub(super) program: PathBuf,
    pub(super) config: PathBuf,
}

impl LeaseCommand {
    /// Runs one job after another under `lease`, on a new thread.
    pub(super) fn keep_running(&self, lease: &'static str, pause: Duration) {
        let command = self.clone();
        std::thread::spawn(move || {
            loop {
                command.run_once(lease);
                std::thread::sleep(pause);
            }
        });
    }

    fn run_once(&self, lease: &str) {
        let samples = if lease == STEADY { u32::MAX } else { 2 };
        // When this contender is killed, the command is asked to end, as in a deploy.
        let mut command = Command::new("setpriv");
        command.arg("--pdeathsig=TERM").arg(&self.program);
        inherit_only_path(&mut command);
        command.args(["run", lease, "--use", BLOCK, "--config"]).arg(&self.config);
        command.args(["--", "sh", "-c", JOB, "sh", &samples.to_string()]);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = command.spawn().unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines().map_while(Result::ok);
        for report in lines.filter_map(|line| parse(lease, &line)) {
            report.send();
        }
        Report::Ended { lease: lease.to_owned(), interface: Interface::Command, lost_at: None }
            .send();
        process.wait().unwrap();
    }
}

fn parse(lease: &str, line: &str) -> Option<Report> {
    let (token, time) = line.split_once(' ')?;
    let before = Duration::from_secs_f64(time.parse().ok()?);
    Some(Report::Held {
        lease: lease.to_owned(),
        interface: Interface::Command,
        sharing: Sharing::Exclusive,
        token: Some(token.parse().ok()?),
        before,
        after: before + RESOLUTION,
    })
}
