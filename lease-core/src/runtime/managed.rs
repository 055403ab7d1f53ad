//! An instance whose decisions the engine makes.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::contender::{Attempt, Contender};
use super::driver::{ActiveInstance, Driver, State};
use super::guard_state::GuardState;
use crate::backend::claim::Queued;
use crate::backend::lease::LossCallback;
use crate::engine::deadline::Deadline;
use crate::engine::messages::{Outcome, Releasing};
use crate::engine::slot::SlotId;
use crate::types::clock::{Clock, Moment};
use crate::types::error::{Error, Result};
use crate::types::grant::{FencingToken, GrantId};
use crate::types::holder::Holder;
use crate::types::names::Note;
use crate::types::settings::LeaseSettings;

pub(crate) struct Managed {
    pub(crate) driver: Arc<Driver>,
    pub(crate) clock: Clock,
    pub(crate) note: Mutex<Option<Note>>,
    slot: SlotId,
    deadline: Arc<Deadline>,
    /// The last grant with this instance's owner name that a warning has named.
    reported_clash: Mutex<Option<GrantId>>,
}

enum Collected {
    NewGrant(Arc<GuardState>),
    /// The holder has acquired again.
    SameGrant(Arc<GuardState>),
    Taken(Box<Holder>),
    Queued(GrantId, Box<Queued>),
    Failed(Error),
}

impl Managed {
    pub(super) fn new(driver: &Arc<Driver>, settings: &LeaseSettings) -> Self {
        let (slot, deadline) = driver.peek(|state| {
            state.engine.open(settings.name.clone(), settings.owner.clone(), settings.mode)
        });
        Self {
            driver: Arc::clone(driver),
            clock: driver.client.clock,
            note: Mutex::default(),
            slot,
            deadline,
            reported_clash: Mutex::default(),
        }
    }

    /// Returns the deadline of the current grant, if it is still ahead.
    #[inline]
    pub(crate) fn deadline(&self) -> Option<Moment> {
        self.deadline.get(|| self.clock.now())
    }

    /// Lets the engine see the time, in case its timer has not.
    pub(crate) fn catch_up(&self) {
        self.driver.step(|state, now| state.engine.end_if_expired(self.slot, now));
    }

    /// Sends the first heartbeat of a provisional grant without the usual delay.
    pub(crate) fn confirm_now(&self) {
        self.driver.step(|state, now| state.engine.confirm_now(self.slot, now));
    }

    /// Sends the instance's acquires through the lease's queue, until the result is dropped.
    pub(super) fn start_wait(&self) -> LeaveOnDrop<'_> {
        self.driver.peek(|state| state.engine.start_wait(self.slot));
        LeaveOnDrop(self)
    }

    pub(super) fn token(&self) -> Result<FencingToken> {
        let guard_state = self.driver.peek(|state| {
            self.deadline()?;
            state.active.get(&self.slot)?.guard_state.clone()
        });
        guard_state.ok_or(Error::NotHeld)?.token()
    }

    /// Makes one acquire. The caller has the instance's turn, and applies the time limit.
    pub(super) async fn acquire(
        &self,
        instance: &Arc<dyn Contender>,
        mut callback: Option<LossCallback>,
    ) -> Result<Attempt> {
        let answered = Arc::new(Notify::new());
        let mut pending = CancelOnDrop { lease: self, is_waiting: true };
        let mut collected = self.driver.step(|state, now| {
            let active =
                state.active.entry(self.slot).or_insert_with(|| ActiveInstance::new(instance));
            active.acquirer = Some(Arc::clone(&answered));
            state.engine.start_acquire(self.slot, self.note.lock().clone(), now);
            self.collect(state, now, &mut callback)
        });
        let collected = loop {
            match collected {
                Some(collected) => break collected,
                None => answered.notified().await,
            }
            collected = self.driver.step(|state, now| self.collect(state, now, &mut callback));
        };
        pending.is_waiting = false;

        match collected {
            Collected::NewGrant(guard_state) => {
                self.driver.context.telemetry.acquired(instance.settings());
                Ok(Attempt::Held(guard_state))
            }
            Collected::SameGrant(guard_state) => Ok(Attempt::Held(guard_state)),
            Collected::Taken(mut holder) => {
                self.show(&mut holder, instance.settings())?;
                Ok(Attempt::Taken(Some(holder)))
            }
            Collected::Queued(entry, mut queued) => {
                if let Some(holder) = &mut queued.holder {
                    self.show(holder, instance.settings())?;
                }
                Ok(Attempt::Queued(entry, queued))
            }
            Collected::Failed(error) => Err(error),
        }
    }

    /// Takes the acquire's outcome from the engine, if it has one. A grant gets its guard state and
    /// its callback in the same step, so that no loss can come between.
    fn collect(
        &self,
        state: &mut State,
        now: Moment,
        callback: &mut Option<LossCallback>,
    ) -> Option<Collected> {
        let active = state.active.get_mut(&self.slot)?;
        let outcome = state.engine.poll_acquire(self.slot, now)?;
        active.acquirer = None;
        let (grant, is_provisional) = match outcome {
            Outcome::Held { grant, is_provisional } => (grant, is_provisional),
            Outcome::Queued(entry, queued) => return Some(Collected::Queued(entry, queued)),
            Outcome::Taken(holder) => return Some(Collected::Taken(holder)),
            Outcome::Failed(error) => return Some(Collected::Failed(error)),
        };
        if let Some(guard_state) = &active.guard_state {
            guard_state.swap_callback(callback);
            return Some(Collected::SameGrant(Arc::clone(guard_state)));
        }
        let token = self.driver.client.offset(grant.token);
        let granted = GuardState::granted(grant.id, token, is_provisional);
        let guard_state = active.guard_state.insert(Arc::new(granted));
        guard_state.swap_callback(callback);
        Some(Collected::NewGrant(Arc::clone(guard_state)))
    }

    /// Makes the holder in a refusal as users see it, and reports a clash of owner names.
    fn show(&self, holder: &mut Holder, settings: &LeaseSettings) -> Result<()> {
        holder.token = self.driver.client.offset(holder.token);
        if holder.owner == settings.owner { self.report_clash(holder) } else { Ok(()) }
    }

    /// Says that another process holds under this instance's owner name. If that grant never
    /// expires it is an error, since a restarted process would wait for its dead self for ever.
    fn report_clash(&self, holder: &Holder) -> Result<()> {
        let Holder { name, owner, .. } = holder;
        let clash =
            format!("lease {name:?} is held by another process that is also named {owner:?}");
        if holder.timeout.finite().is_none() {
            let ways_out = "if it is dead, set `reclaim = true` or run `lease evict --force`; \
                            if it is alive, give each process its own owner name";
            return Err(Error::Config(format!("{clash}, and never expires; {ways_out}").into()));
        }
        if self.reported_clash.lock().replace(holder.grant) != Some(holder.grant) {
            tracing::warn!(
                "{clash}, so this one must wait its turn; give each process its own owner name"
            );
        }
        Ok(())
    }

    /// Ends the grant here and now; with `only`, just if it is that one. The engine does the rest.
    fn start_release(&self, only: Option<&GuardState>) -> (Releasing, oneshot::Receiver<bool>) {
        let (sender, settled) = oneshot::channel();
        let releasing = self.driver.step(|state, now| {
            let releasing = state.engine.release(self.slot, only.and_then(|only| only.grant), now);
            if releasing != Releasing::Nothing
                && let Some(active) = state.active.get_mut(&self.slot)
            {
                active.await_settled(sender);
            }
            releasing
        });
        (releasing, settled)
    }

    pub(super) fn release_in_background(&self, only: &GuardState) {
        self.start_release(Some(only));
    }

    pub(super) async fn release(&self, only: Option<&GuardState>) -> Result<bool> {
        let (Releasing::Pending, settled) = self.start_release(only) else { return Ok(false) };
        match self.driver.client.in_time(settled).await {
            Ok(freed) => Ok(freed.unwrap_or(false)),
            Err(timeout) => Err(self.clean_up_error().unwrap_or(timeout)),
        }
    }

    /// Waits for a release that is under way, if there is one.
    pub(super) async fn release_landed(&self) {
        let (sender, settled) = oneshot::channel();
        self.driver.peek(|state| match state.active.get_mut(&self.slot) {
            Some(active) if state.engine.is_releasing(self.slot) => active.await_settled(sender),
            _ => drop(sender),
        });
        let _ = settled.await;
    }

    /// Releases, and waits until the store has nothing of this instance's.
    pub(super) async fn release_and_settle(&self) {
        // An error says that there was nothing to wait for.
        let _ = self.start_release(None).1.await;
    }

    fn clean_up_error(&self) -> Option<Error> {
        self.driver.peek(|state| state.engine.clean_up_error(self.slot))
    }
}

impl Drop for Managed {
    fn drop(&mut self) {
        self.driver.peek(|state| state.engine.close(self.slot));
    }
}

/// Tells the engine when an acquire is dropped before it has collected its outcome.
struct CancelOnDrop<'a> {
    lease: &'a Managed,
    is_waiting: bool,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        if self.is_waiting {
            self.lease.driver.step(|state, _| state.engine.cancel_acquire(self.lease.slot));
        }
    }
}

/// Takes an instance out of its lease's queue when its wait ends.
pub(super) struct LeaveOnDrop<'a>(&'a Managed);

impl Drop for LeaveOnDrop<'_> {
    fn drop(&mut self) {
        self.0.driver.step(|state, _| state.engine.end_wait(self.0.slot));
    }
}
