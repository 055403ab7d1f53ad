//! Whether a node can do its work.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

/// A problem's text is cut to this length, so that it fits in a lease's note.
const MAX_PROBLEM_BYTES: usize = 200;

/// The state of this node, from [`Cluster::health`](crate::Cluster::health).
///
/// It is shown as `ready`, or as the reasons why it is not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// Whether it holds its member lease. It does not while it is cut off from the lease store.
    pub is_member: bool,
    /// Whether it has been told to [drain](crate::Cluster::drain).
    pub is_draining: bool,
    /// Whether it has begun to [leave](crate::Cluster::leave).
    pub is_leaving: bool,
    /// The checks that are failing, by name, each with its first error.
    pub problems: BTreeMap<String, String>,
}

impl Health {
    /// Says whether the node should be sent requests: it is a member, no check is failing, and it
    /// is not draining or leaving.
    pub fn is_ready(&self) -> bool {
        let is_healthy = self.is_member && self.problems.is_empty();
        is_healthy && !self.is_draining && !self.is_leaving
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_ready() {
            return f.write_str("ready");
        }
        let mut reasons = Vec::new();
        if !self.is_member {
            reasons.push("it has no member lease".to_owned());
        }
        if self.is_draining {
            reasons.push("it is draining".to_owned());
        }
        if self.is_leaving {
            reasons.push("it is leaving".to_owned());
        }
        reasons.extend(self.problems.iter().map(|(check, why)| format!("{check}: {why}")));
        f.write_str(&reasons.join("; "))
    }
}

/// A node's [`Health`], and the ways to change it.
#[derive(Debug, Default)]
pub(crate) struct HealthState {
    health: watch::Sender<Health>,
    /// How many [`Problem`]s exist for each check. Several checks may have one name.
    problem_counts: Mutex<BTreeMap<String, usize>>,
    /// How many [`Hosting`]s exist.
    hosting: watch::Sender<usize>,
}

impl HealthState {
    pub(crate) fn subscribe(&self) -> watch::Receiver<Health> {
        self.health.subscribe()
    }

    pub(crate) fn set_member(&self, is_member: bool) {
        self.health.send_modify(|health| health.is_member = is_member);
    }

    pub(crate) fn set_draining(&self, is_draining: bool) {
        self.health.send_modify(|health| health.is_draining = is_draining);
    }

    pub(crate) fn set_leaving(&self) {
        self.health.send_modify(|health| health.is_leaving = true);
    }

    /// Makes the node unhealthy, until the result is dropped.
    pub(crate) fn report(self: &Arc<Self>, check: &str, why: impl fmt::Display) -> Problem {
        let check = one_short_line(check);
        let why = why.to_string().replace(char::is_control, " ");
        tracing::warn!("this node is unhealthy: {check}: {why}");
        let mut counts = self.problem_counts.lock();
        *counts.entry(check.clone()).or_default() += 1;
        self.health.send_modify(|health| {
            health.problems.entry(check.clone()).or_insert(why);
        });
        Problem { state: Arc::clone(self), check }
    }

    pub(crate) fn start_hosting(&self) -> Hosting {
        self.hosting.send_modify(|count| *count += 1);
        Hosting(self.hosting.clone())
    }

    /// Resolves when the node hosts nothing, or is no longer draining.
    pub(crate) async fn drained(&self) {
        let mut hosting = self.hosting.subscribe();
        let mut health = self.subscribe();
        tokio::select! {
            _ = hosting.wait_for(|count| *count == 0) => {}
            _ = health.wait_for(|health| !health.is_draining) => {}
        }
    }
}

/// Returns the start of `text`, with no control characters.
pub(crate) fn one_short_line(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_PROBLEM_BYTES)].replace(char::is_control, " ")
}

/// A check that is failing. Dropping it says that the check passes again.
#[derive(Debug)]
pub(crate) struct Problem {
    state: Arc<HealthState>,
    check: String,
}

impl Drop for Problem {
    fn drop(&mut self) {
        let mut counts = self.state.problem_counts.lock();
        let count = counts.entry(self.check.clone()).or_insert(1);
        *count -= 1;
        if *count == 0 {
            counts.remove(&self.check);
            self.state.health.send_modify(|health| {
                health.problems.remove(&self.check);
            });
            tracing::info!("this node's problem is over: {}", self.check);
        }
    }
}

/// A singleton or a group that may be running work on this node. A drain waits until it is dropped.
#[derive(Debug)]
pub struct Hosting(watch::Sender<usize>);

impl Drop for Hosting {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}
