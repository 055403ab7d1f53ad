//! The contenders of a run, and the spans that they have reported.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::Ipv4Addr;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::report::{BUSY, ContenderConfig, Interface, Report, Role, STEADY};
use crate::history::{Span, now};
use crate::servers::{Machine, inherit_only_path};
use crate::wall_clock::shift_wall_clock;

/// Each one's name, and how many seconds its wall clock is ahead.
const MEMBERS: [(&str, i64); 4] = [("A", 0), ("B +1h", 3600), ("C −1h", -3600), ("D", 0)];

/// The holder in the spans of the `lease` command.
const COMMAND: &str = "earlier release";

pub(super) struct Contenders {
    members: Vec<Member>,
    config: ContenderConfig,
    spans: Arc<Mutex<Vec<Span>>>,
    ticks: Arc<Mutex<Vec<Duration>>>,
}

struct Member {
    process: Option<(Child, JoinHandle<()>)>,
    machine: Machine,
    is_upgraded: bool,
}

impl Contenders {
    pub(super) fn start(config: ContenderConfig) -> Self {
        let member = |_| Member { process: None, machine: Machine::new(), is_upgraded: true };
        let mut contenders = Self {
            members: MEMBERS.map(member).into(),
            config,
            ticks: Arc::default(),
            spans: Arc::default(),
        };
        contenders.revive();
        contenders
    }

    pub(super) fn revive(&mut self) {
        for (member, (name, skew)) in self.members.iter_mut().zip(MEMBERS) {
            if let Some((process, listener)) = &mut member.process {
                let has_ended = process.try_wait().unwrap().is_some() || listener.is_finished();
                assert!(!has_ended, "contender {name} has ended");
                continue;
            }
            let mut command = member.machine.command(std::env::current_exe().unwrap());
            command.arg("contend");
            inherit_only_path(&mut command);
            if skew != 0 {
                shift_wall_clock(&mut command, skew);
            }
            let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            let role = match member.is_upgraded {
                false => Role::NotUpgraded,
                true if name == MEMBERS[0].0 => Role::LibraryAndWriter,
                true => Role::Library,
            };
            let config = ContenderConfig {
                role,
                // Its ticks would leave the others none for an hour.
                has_job: skew <= 0,
                ..self.config.clone()
            };
            let config = serde_json::to_string(&config).unwrap();
            writeln!(process.stdin.as_ref().unwrap(), "{config}").unwrap();
            let output = process.stdout.take().unwrap();
            let spans = Arc::clone(&self.spans);
            let ticks = Arc::clone(&self.ticks);
            let listener = std::thread::spawn(move || listen(output, name, skew, &spans, &ticks));
            member.process = Some((process, listener));
        }
    }

    /// Kills them all, and starts them again on the earlier release.
    pub(super) fn downgrade_all(&mut self) {
        for member in 0..self.members.len() {
            self.kill(member);
            self.members[member].is_upgraded = false;
        }
        self.revive();
    }

    /// Starts them again on today's code, one after each `pause`.
    pub(super) async fn upgrade_in_turn(&mut self, pause: Duration) {
        for member in 0..self.members.len() {
            sleep(pause).await;
            self.kill(member);
            self.members[member].is_upgraded = true;
            self.revive();
        }
    }

    /// Says whether within `limit` the steady lease is held, and the busy one changes hands.
    pub(super) async fn recover(&self, limit: Duration) -> bool {
        let since = now();
        let has_recovered = || {
            let spans = self.spans.lock();
            spans.iter().any(|span| span.lease == STEADY && span.to > since)
                && spans.iter().any(|span| span.lease == BUSY && span.from > since)
        };
        let wait = async {
            while !has_recovered() {
                sleep(Duration::from_millis(100)).await;
            }
        };
        timeout(limit + Duration::from_secs(1), wait).await.is_ok()
    }

    /// Returns the contender that had `lease` last.
    pub(super) fn holder(&self, lease: &str) -> usize {
        let spans = self.spans.lock();
        let last = spans.iter().filter(|span| span.lease == lease).max_by_key(|span| span.to);
        last.and_then(|span| MEMBERS.iter().position(|(name, _)| *name == span.holder)).unwrap_or(0)
    }

    /// Ends them all, and returns their spans and the ticks that they have started.
    pub(super) fn finish(self) -> (Vec<Span>, Vec<Duration>) {
        let spans = Arc::clone(&self.spans);
        let ticks = Arc::clone(&self.ticks);
        drop(self);
        (std::mem::take(&mut spans.lock()), std::mem::take(&mut ticks.lock()))
    }

    pub(super) fn addresses(&self) -> Vec<Ipv4Addr> {
        self.members.iter().map(|member| member.machine.ip).collect()
    }

    pub(super) fn kill(&mut self, member: usize) {
        if let Some((mut process, listener)) = self.members[member].process.take() {
            process.kill().and_then(|()| process.wait()).unwrap();
            // Its last reports are still in the pipe.
            let _ = listener.join();
        }
    }

    pub(super) fn signal(&self, member: usize, name: &str) {
        let pid = self.members[member].process.as_ref().unwrap().0.id().to_string();
        let sent =
            Command::new("sh").args(["-c", r#"kill -s "$1" "$2""#, "sh", name, &pid]).status();
        assert!(sent.unwrap().success(), "cannot send {name} to a contender");
    }
}

impl Drop for Contenders {
    fn drop(&mut self) {
        for member in 0..self.members.len() {
            self.kill(member);
        }
    }
}

/// Turns a contender's reports into spans. Once false for a grant, the check stays false. So it was
/// true all through each span.
fn listen(
    output: ChildStdout,
    holder: &str,
    skew: i64,
    spans: &Mutex<Vec<Span>>,
    ticks: &Mutex<Vec<Duration>>,
) {
    let mut open = HashMap::<(String, Interface), usize>::new();
    let lines = BufReader::new(output).lines().map_while(Result::ok);
    for report in lines.filter_map(|line| serde_json::from_str(&line).ok()) {
        let mut spans = spans.lock();
        match report {
            Report::WallClock(theirs) => {
                let seconds = |it: SystemTime| {
                    it.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs() as i64
                };
                let error = seconds(theirs) - seconds(SystemTime::now()) - skew;
                assert!(error.abs() < 600, "libfaketime has no effect on this program");
            }
            Report::Held { lease, interface, sharing, token, before, after } => {
                let index = *open.entry((lease.clone(), interface)).or_insert_with(|| {
                    let holder = if interface == Interface::Command { COMMAND } else { holder };
                    let holder = holder.to_owned();
                    spans.push(Span {
                        lease,
                        holder,
                        sharing,
                        token,
                        from: after,
                        to: before,
                        lost_at: None,
                    });
                    spans.len() - 1
                });
                spans[index].to = before;
            }
            Report::Tick(tick) => ticks.lock().extend(tick.duration_since(SystemTime::UNIX_EPOCH)),
            Report::Ended { lease, interface, lost_at } => {
                if let Some(index) = open.remove(&(lease, interface)) {
                    spans[index].lost_at = lost_at;
                }
            }
        }
    }
}
