//! Which tick of a job is due, and starting it.
//!
//! Why no tick starts twice: a host starts one only by a compare-and-swap of the job's last tick, from an
//! earlier tick to a later one. So neither its clock nor a pause matters. The job's lease only keeps the
//! runs apart, and shows that a run which has not ended was cut short.

use std::time::{Duration, SystemTime};

use humantime::format_rfc3339_seconds;
use parking_lot::Mutex;

use super::side::TickLimits;
use super::store::LeaseStore;
use super::tick_record::TickRecord;
use crate::types::error::{Error, Result};
use crate::types::grant::GrantId;
use crate::types::names::{LeaseName, OwnerName};
use crate::types::schedule::Schedule;
use crate::types::tick::{LastTick, TickOutcome};

/// By how much two wall clocks may differ before one of them is reported as wrong.
const USUAL_OFFSET: Duration = Duration::from_secs(60);

/// A version that the store shows, and yet refuses this often in a row, was edited by hand.
const MOST_REFUSALS: usize = 8;

/// One host's view of a job.
#[derive(Debug)]
pub(crate) struct Ticks {
    pub(crate) name: LeaseName,
    pub(crate) owner: OwnerName,
    pub(crate) schedule: Schedule,
    /// A run that was cut short is started again.
    pub(crate) is_at_least_once: bool,
    /// The ticks up to this time are known to have started, even if the store forgets that.
    started_until: Mutex<Option<SystemTime>>,
}

/// What a host has found out about a job.
pub(crate) enum Due {
    Tick,
    /// The store's clock reaches the tick after this long.
    Soon(Duration),
    Nothing,
    /// No tick can start until a person has set a clock right.
    Blocked(Error),
}

/// What the store says of a job.
struct Stored {
    record: Option<TickRecord>,
    limits: Option<TickLimits>,
}

/// Returns by how much `time` is after `other`.
fn ahead_of(time: SystemTime, other: SystemTime) -> Duration {
    time.duration_since(other).unwrap_or_default()
}

impl Ticks {
    pub(crate) fn new(name: LeaseName, owner: OwnerName, schedule: Schedule) -> Self {
        Self { name, owner, schedule, is_at_least_once: false, started_until: Mutex::default() }
    }

    /// Says whether a tick is due by this host's clock. If the job has no last tick, none is due that
    /// is not after `first_after`.
    pub(crate) async fn due(
        &self,
        store: &dyn LeaseStore,
        first_after: Option<SystemTime>,
    ) -> Result<Due> {
        let stored = self.read(store).await?;
        let now = store.clock().wall();
        if let Some(error) = self.clock_error(store, &stored, now) {
            return Ok(Due::Blocked(error));
        }
        let Some(tick) = self.tick_to_start(&stored, now, first_after) else {
            return Ok(Due::Nothing);
        };
        let early_by = stored.limits.map_or(Duration::ZERO, |limits| ahead_of(tick, limits.now));
        Ok(if early_by.is_zero() { Due::Tick } else { Due::Soon(early_by) })
    }

    /// Starts the tick that is due, if one is. The caller must hold the job's lease.
    ///
    /// After an error, a call with the same `id` finds the tick that this one may have started.
    pub(crate) async fn start(
        &self,
        store: &dyn LeaseStore,
        id: GrantId,
        first_after: Option<SystemTime>,
    ) -> Result<Option<TickRecord>> {
        let mut refused = Vec::new();
        loop {
            let stored = self.read(store).await?;
            let expected = stored.record.as_ref().map(|record| record.version);
            if expected == Some(id) {
                return Ok(stored.record);
            }
            let started = store.clock().wall();
            // If the store forgets this write, its own clock must show that the tick may have started.
            let now = stored.limits.map_or(started, |limits| limits.now.min(started));
            let Some(tick) = self.tick_to_start(&stored, now, first_after) else { return Ok(None) };
            let name = self.name.clone();
            let owner = self.owner.clone();
            let last = LastTick { name, tick, owner, started, ended: None, outcome: None };
            let record = TickRecord { version: id, last };
            if record.write(store, expected).await? {
                self.saw_started(tick);
                return Ok(Some(record));
            }
            refused.retain(|version| Some(*version) == expected);
            refused.extend(expected);
            if refused.len() == MOST_REFUSALS {
                return Err(TickRecord::damaged(store, &self.name));
            }
        }
    }

    async fn read(&self, store: &dyn LeaseStore) -> Result<Stored> {
        let record = TickRecord::read(store, &self.name).await?;
        if let Some(record) = &record {
            self.saw_started(record.last.tick);
        }
        // A tick from the future may be forgotten on purpose, and this host's clock may be set back.
        if let Some(until) = &mut *self.started_until.lock() {
            *until = store.clock().wall().min(*until);
        }
        // In this order, so that the limits cover a loss that the read has met.
        Ok(Stored { record, limits: store.side()?.tick_limits().await? })
    }

    fn saw_started(&self, until: SystemTime) {
        let mut started_until = self.started_until.lock();
        *started_until = started_until.max(Some(until));
    }

    /// Returns the latest tick by `now`, if that is to be started. So missed ticks become one late run.
    fn tick_to_start(
        &self,
        Stored { record, limits }: &Stored,
        now: SystemTime,
        first_after: Option<SystemTime>,
    ) -> Option<SystemTime> {
        let tick = self.schedule.latest_at(now)?;
        let last = record.as_ref().map(|record| &record.last);
        let is_unfinished =
            |last: &LastTick| matches!(last.outcome, None | Some(TickOutcome::CutShort));
        if self.is_at_least_once
            && last.is_some_and(|last| last.tick == tick && is_unfinished(last))
        {
            return Some(tick);
        }
        let started_until =
            [last.map(|last| last.tick).or(first_after), *self.started_until.lock()];
        if started_until.iter().any(|until| Some(tick) <= *until) {
            return None;
        }
        if let Some(limits) = limits.filter(|limits| tick <= limits.forgotten_until) {
            self.saw_started(tick);
            tracing::error!(
                "the tick {} of {:?} is skipped: the store has started or failed over since, at {}, and \
                 may have forgotten a run of it",
                format_rfc3339_seconds(tick),
                self.name,
                format_rfc3339_seconds(limits.forgotten_until)
            );
            return None;
        }
        Some(tick)
    }

    /// Returns the error for a clock that is so far off that ticks are being skipped.
    fn clock_error(
        &self,
        store: &dyn LeaseStore,
        stored: &Stored,
        now: SystemTime,
    ) -> Option<Error> {
        let name = &self.name;
        let last = stored.record.as_ref().map(|record| &record.last);
        if let Some(last) = last.filter(|last| ahead_of(last.tick, now) > USUAL_OFFSET) {
            let problem = format!(
                "{:?} has started the tick {} of {name:?}, but here it is only {}, so no tick runs until \
                 then; set the wrong clock right, and if it was that host's, run `lease forget-tick`",
                last.owner,
                format_rfc3339_seconds(last.tick),
                format_rfc3339_seconds(now)
            );
            return Some(Error::Config(problem.into()));
        }
        let limits = stored.limits?;
        let store_time = limits.now.max(limits.forgotten_until);
        let is_ahead = ahead_of(self.schedule.latest_at(now)?, limits.now) > USUAL_OFFSET;
        (is_ahead || ahead_of(limits.forgotten_until, now) > USUAL_OFFSET).then(|| {
            let problem = format!(
                "here it is {}, but {} has {}, so no tick of {name:?} can start; set the wrong clock right",
                format_rfc3339_seconds(now),
                store.describe(),
                format_rfc3339_seconds(store_time)
            );
            Error::Config(problem.into())
        })
    }
}
