//! What a look-up shows of a recurring job.

use std::fmt;
use std::time::SystemTime;

use super::names::{LeaseName, OwnerName};

/// The latest tick of a job that any host has started.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LastTick {
    /// The job's lease.
    pub name: LeaseName,
    /// The scheduled time.
    pub tick: SystemTime,
    /// Who has started it.
    pub owner: OwnerName,
    /// When that was, by that host's clock.
    pub started: SystemTime,
    /// When the run ended, if its host could say so.
    pub ended: Option<SystemTime>,
    /// How it ended. There is none while it runs.
    pub outcome: Option<TickOutcome>,
}

/// How the run of a tick has ended. Work that returns `()` or a `Result` converts into one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TickOutcome {
    /// The work ran to its end.
    Succeeded,
    /// The work ran to its end, and gave this reason for its failure. The tick is not started again.
    Failed(String),
    /// The work was stopped, or its host was, before the end.
    CutShort,
}

impl From<()> for TickOutcome {
    fn from((): ()) -> Self {
        Self::Succeeded
    }
}

impl<T, E: fmt::Display> From<Result<T, E>> for TickOutcome {
    fn from(result: Result<T, E>) -> Self {
        result.map_or_else(|error| Self::Failed(error.to_string()), |_| Self::Succeeded)
    }
}
