//! What a contender is told, and what it reports.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::history::Sharing;

pub(super) const BLOCK: &str = "chaos";

/// Held for as long as it can be.
pub(super) const STEADY: &str = "steady";
/// Released after a moment, so that handovers meet the faults.
pub(super) const BUSY: &str = "busy";
/// A semaphore with fewer permits than there are contenders.
pub(super) const PERMITS: &str = "permits";
/// Shared most of the time, and now and then held alone.
pub(super) const MIXED: &str = "mixed";

/// The first line of a contender's input. It ends when that input does.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ContenderConfig {
    /// It has the one block [`BLOCK`].
    pub(super) file: PathBuf,
    pub(super) balanced: Vec<SocketAddr>,
    /// A `lease` command of an earlier release.
    pub(super) earlier: Option<PathBuf>,
    pub(super) role: Role,
    /// Whether it contends for the ticks of a job.
    pub(super) has_job: bool,
}

/// How a contender takes its leases.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Role {
    Library,
    /// It also takes [`MIXED`] through the earlier command, if there is one.
    LibraryAndWriter,
    /// It uses only the earlier command.
    NotUpgraded,
}

/// What a lease was taken through.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Interface {
    Library,
    Command,
}

/// A line of its output.
#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    WallClock(SystemTime),
    /// The check was true at some instant between the two times.
    Held {
        lease: String,
        interface: Interface,
        sharing: Sharing,
        token: Option<u64>,
        before: Duration,
        after: Duration,
    },
    Ended {
        lease: String,
        interface: Interface,
        lost_at: Option<Duration>,
    },
    /// It has started this tick.
    Tick(SystemTime),
}

impl Report {
    pub(super) fn send(&self) {
        println!("{}", serde_json::to_string(self).unwrap());
    }
}
