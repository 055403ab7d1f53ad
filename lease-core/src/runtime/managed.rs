//! An instance whose decisions the engine makes.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::driver::{Busy, Driver};
use super::{Attempt, Instance, Tenure};
use crate::engine::{Deadline, Outcome, Releasing, SlotId};
use crate::{
    Clock, Error, FencingToken, GrantId, Holder, LeaseSettings, LossCallback, Moment, Note, Result,
};

pub(crate) struct Managed {
    pub(crate) driver: Arc<Driver>,
    pub(crate) clock: Clock,
    pub(crate) note: Mutex<Option<Note>>,
    slot: SlotId,
    deadline: Arc<Deadline>,
    /// The last grant with this instance's owner name that a warning has named.
    reported_clash: Mutex<Option<GrantId>>,
}

impl Managed {
    pub(super) fn new(
        driver: &Arc<Driver>,
        LeaseSettings { name, owner, .. }: &LeaseSettings,
    ) -> Self {
        let (slot, deadline) = driver.peek(|state| state.engine.open(name.clone(), owner.clone()));
        let (driver, clock) = (Arc::clone(driver), driver.client.clock);
        Self {
            driver,
            clock,
            note: Mutex::default(),
            slot,
            deadline,
            reported_clash: Mutex::default(),
        }
    }

    /// The deadline of the current grant, if it is still ahead.
    #[inline]
    pub(crate) fn deadline(&self) -> Option<Moment> {
        self.deadline.get(|| self.clock.now())
    }

    /// Lets the engine see the time, in case its timer has not.
    pub(crate) fn catch_up(&self) {
        self.driver.step(|state, now| state.engine.end_if_expired(self.slot, now));
    }

    pub(super) fn token(&self) -> Result<FencingToken> {
        let tenure = self.driver.peek(|state| {
            self.deadline()?;
            state.busy.get(&self.slot)?.tenure.clone()
        });
        tenure.ok_or(Error::NotHeld)?.token()
    }

    /// One acquire. The caller has the instance's turn to acquire, and applies the time limit.
    pub(super) async fn acquire(
        &self,
        instance: &Arc<Instance>,
        mut callback: Option<LossCallback>,
    ) -> Result<Attempt> {
        let answered = Arc::new(Notify::new());
        let mut is_started = false;
        let mut caller = Caller { lease: self, is_waiting: true };
        loop {
            let mut is_new = false;
            let outcome = self.driver.step(|state, now| {
                let busy = state.busy.entry(self.slot).or_insert_with(|| Busy {
                    instance: Arc::clone(instance),
                    tenure: None,
                    acquirer: None,
                    releasers: None,
                });
                if !std::mem::replace(&mut is_started, true) {
                    busy.acquirer = Some(Arc::clone(&answered));
                    state.engine.start_acquire(self.slot, self.note.lock().clone(), now);
                }
                let outcome = state.engine.poll_acquire(self.slot, now)?;
                busy.acquirer = None;
                Some(match outcome {
                    Outcome::Held(grant) => {
                        let tenure = busy.tenure.get_or_insert_with(|| {
                            is_new = true;
                            Arc::new(Tenure::granted(
                                grant.id,
                                self.driver.client.offset(grant.token),
                            ))
                        });
                        tenure.swap_callback(&mut callback);
                        Ok(Attempt::Held(Arc::clone(tenure)))
                    }
                    Outcome::Taken(holder) => {
                        Ok(Attempt::Taken(Some(Box::new(self.driver.client.shown(*holder)))))
                    }
                    Outcome::Failed(error) => Err(error),
                })
            });
            if let Some(outcome) = outcome {
                caller.is_waiting = false;
                if is_new {
                    instance.acquired();
                }
                if let Ok(Attempt::Taken(Some(holder))) = &outcome
                    && holder.owner == instance.settings.owner
                {
                    self.report_clash(holder)?;
                }
                return outcome;
            }
            answered.notified().await;
        }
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
    fn start_release(&self, only: Option<&Tenure>) -> (Releasing, oneshot::Receiver<bool>) {
        let (sender, settled) = oneshot::channel();
        let releasing = self.driver.step(|state, now| {
            let releasing = state.engine.release(self.slot, only.and_then(|only| only.grant), now);
            if releasing != Releasing::Nothing
                && let Some(busy) = state.busy.get_mut(&self.slot)
            {
                busy.await_settled(sender);
            }
            releasing
        });
        (releasing, settled)
    }

    pub(super) fn release_in_background(&self, only: &Tenure) {
        self.start_release(Some(only));
    }

    pub(super) async fn release(&self, only: Option<&Tenure>) -> Result<bool> {
        let (Releasing::Pending, settled) = self.start_release(only) else { return Ok(false) };
        match self.driver.client.in_time(settled).await {
            Ok(freed) => Ok(freed.unwrap_or(false)),
            Err(timeout) => Err(self.clean_up_error().unwrap_or(timeout)),
        }
    }

    /// Waits for a release that is under way, if there is one.
    pub(super) async fn release_landed(&self) {
        let (sender, settled) = oneshot::channel();
        self.driver.peek(|state| match state.busy.get_mut(&self.slot) {
            Some(busy) if state.engine.is_releasing(self.slot) => busy.await_settled(sender),
            _ => drop(sender),
        });
        let _ = settled.await;
    }

    /// Releases, and waits until the store has nothing of this instance's.
    pub(super) async fn vacate(&self) {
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
struct Caller<'a> {
    lease: &'a Managed,
    is_waiting: bool,
}

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        if self.is_waiting {
            self.lease.driver.step(|state, _| state.engine.cancel_acquire(self.lease.slot));
        }
    }
}
