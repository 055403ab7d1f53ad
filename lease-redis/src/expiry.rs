//! When a holder counts as dead.
//!
//! Redis has only a wall clock, and a step of it would free a live lease. So a record expires as on
//! a store with no clock: once this client has seen it unchanged for the holder's TTL. The
//! claim then names that very text, and fails if there has been a heartbeat since.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use lease_core::backend::{ObservedRecords, Occupant};
use lease_core::{Clock, Holder, LeaseName, Moment, Result};
use parking_lot::Mutex;

use crate::settings::Settings;

/// When a read was sent, and the server's time as it was answered.
#[derive(Clone, Copy)]
pub(crate) struct ReadTime {
    asked: Moment,
    server: SystemTime,
}

impl ReadTime {
    pub(crate) fn new(asked: Moment, server_unix_ms: u64) -> Self {
        Self { asked, server: SystemTime::UNIX_EPOCH + Duration::from_millis(server_unix_ms) }
    }
}

/// Tells from the records that this client has read which of them have expired.
pub(crate) struct Expiry {
    settings: Arc<Settings>,
    observed: Mutex<ObservedRecords<Arc<[u8]>>>,
}

impl Expiry {
    pub(crate) fn new(settings: Arc<Settings>) -> Self {
        Self { settings, observed: Mutex::default() }
    }

    /// Notes a record that was just read, and returns its holder unless it is free or has expired.
    pub(crate) fn observe(
        &self,
        name: &LeaseName,
        text: &[u8],
        time: ReadTime,
    ) -> Result<Option<Holder>> {
        let record = self.settings.keys.decode(name, text)?;
        let now = Clock::boot().now();
        Ok(self.observed.lock().saw(name, record, now).holder(name, time.asked, now, time.server))
    }

    /// Says whether a record's last heartbeat is within its TTL, by the server's clock.
    pub(crate) fn seems_live(&self, name: &LeaseName, text: &[u8], time: ReadTime) -> bool {
        let occupant = self.settings.keys.decode(name, text).ok().and_then(|it| it.occupant);
        let age = |occupant: &Occupant| time.server.duration_since(occupant.last_heartbeat?).ok();
        occupant.is_some_and(|it| age(&it).is_some_and(|age| age < it.timeout.finite_or_default()))
    }

    /// Returns the text of the lease's record, if it had been seen unchanged for its TTL by `asked`.
    pub(crate) fn expired_text(&self, name: &LeaseName, asked: Moment) -> Option<Arc<[u8]>> {
        let observed = self.observed.lock().last(name)?;
        let holder = observed.holder(name, asked, asked, SystemTime::now());
        holder.is_none().then_some(observed.record.version)
    }
}
