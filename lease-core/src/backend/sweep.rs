//! Requests to remove what unused names have left in a store.

use std::time::Duration;

use crate::types::names::LeaseName;

/// Which records to remove. Those of live holders and waiters always stay.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sweep {
    /// What their leases' names start with.
    pub prefix: String,
    /// For how long they must have been unchanged. A wall clock may tell that. A store on which an
    /// early removal costs nothing may ignore it.
    pub unused_for: Duration,
}

impl Sweep {
    pub(crate) fn new(prefix: &str, unused_for: Duration) -> Self {
        Self { prefix: prefix.to_owned(), unused_for }
    }
}

/// What a store has found for a [`Sweep`].
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Unused {
    /// The leases whose records can go.
    pub names: Vec<LeaseName>,
    /// How much longer the records that look abandoned must be observed, if there are any.
    pub undecided_for: Option<Duration>,
}

impl Unused {
    /// Notes a record that can be judged after `wait`.
    pub fn add_undecided(&mut self, wait: Option<Duration>) {
        self.undecided_for = self.undecided_for.max(wait);
    }
}
