//! One run of a recurring job.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::SystemTime;

use super::guard::LeaseGuard;
use crate::backend::tick_record::TickRecord;
use crate::runtime::driver::Driver;
use crate::types::error::{Error, Result};
use crate::types::grant::GrantId;
use crate::types::tick::TickOutcome;

/// A tick that this host has started, and the grant of the job's lease. It dereferences to that
/// [`LeaseGuard`].
///
/// End it with [`release`](Self::release) or [`finish`](Self::finish). If it is only dropped, the lease
/// is released, and the run counts as [cut short](TickOutcome::CutShort).
#[must_use = "dropping the guard releases the lease, and the tick counts as cut short"]
pub struct TickGuard {
    guard: LeaseGuard,
    driver: Arc<Driver>,
    record: TickRecord,
}

impl TickGuard {
    pub(super) fn new(guard: LeaseGuard, driver: Arc<Driver>, record: TickRecord) -> Self {
        Self { guard, driver, record }
    }

    /// Returns the scheduled time that this run is for.
    pub fn tick(&self) -> SystemTime {
        self.record.last.tick
    }

    /// Records that the run has succeeded, and releases the lease. See [`finish`](Self::finish).
    pub async fn release(self) -> Result<bool> {
        self.finish(TickOutcome::Succeeded).await
    }

    /// Records how the run has ended, and releases the lease. The result is that of
    /// [`LeaseGuard::release`].
    ///
    /// # Errors
    ///
    /// Any error of the store. The run may then count as cut short, and the release goes on in the
    /// background.
    pub async fn finish(self, outcome: impl Into<TickOutcome>) -> Result<bool> {
        let outcome = outcome.into();
        let client = &self.driver.client;
        let id = GrantId::random();
        let record = || client.call(self.record.finish(&*client.store, id, outcome.clone()));
        // As with an acquire, one failure is forgiven.
        let recorded = match record().await {
            Err(error) if error.is_transient() => record().await,
            recorded => recorded,
        };
        let name = &self.record.last.name;
        let unrecorded =
            |error: Error| error.and(format_args!("the end of {name:?} is not recorded"));
        recorded.map_err(unrecorded)?;
        self.guard.release().await
    }
}

impl Deref for TickGuard {
    type Target = LeaseGuard;

    fn deref(&self) -> &LeaseGuard {
        &self.guard
    }
}

impl fmt::Debug for TickGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TickGuard").field("tick", &self.tick()).field("guard", &self.guard).finish()
    }
}
