//! Who may take a turn. A mailbox is the queue of a fair lock.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use lease_cluster::internal::wait_in_queue;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;
use tracing::Instrument;

use super::cell::ActorCell;
use super::observe::TurnRecord;
use super::state::TurnLock;
use crate::error::ActorError;
use crate::request::Caller;
use crate::trace::span;

impl ActorCell {
    /// Checks that the mailbox has room for the caller, who has a reference to the cell.
    pub(super) fn check_mailbox(&self) -> Result<(), ActorError> {
        let size = self.hosted.settings.mailbox_size;
        // One of the references belongs to the call that is taking its turn.
        let waiting = self.ref_count.load(Relaxed) - 1;
        if waiting > size {
            self.shard.group.metrics.mailbox_refusals.increment(1);
            let why = format!("{size} calls are already waiting (`mailbox-size`)");
            return Err(ActorError::Busy(why));
        }
        Ok(())
    }

    /// Waits until the actor is free, or until it is the caller's turn inside an open turn.
    pub(super) async fn lock_turn(
        &self,
        record: &TurnRecord<'_>,
    ) -> Result<OwnedSemaphorePermit, ActorError> {
        let caller = &record.caller;
        let lock = if caller.may_be_nested() {
            self.lock_for(caller)?
        } else {
            Arc::clone(&self.turn_lock)
        };
        if let Ok(permit) = lock.try_acquire_owned() {
            return Ok(permit);
        }
        Box::pin(self.wait_for_turn(record).instrument(span!("queued"))).await
    }

    async fn wait_for_turn(
        &self,
        record: &TurnRecord<'_>,
    ) -> Result<OwnedSemaphorePermit, ActorError> {
        let acquire = async {
            loop {
                // An error says that the turn which had this lock has ended.
                if let Ok(permit) = self.lock_for(&record.caller)?.acquire_owned().await {
                    return Ok(permit);
                }
            }
        };
        let metrics = &self.shard.group.metrics;
        let _waiting = metrics.start_waiting();
        let started = Instant::now();
        let outcome = wait_in_queue(self.shard.group.call_timeout, acquire).await;
        let waited = started.elapsed();
        *record.queued.lock() = waited;
        metrics.mailbox_wait.record(waited);
        outcome.unwrap_or_else(|_| {
            metrics.mailbox_refusals.increment(1);
            Err(ActorError::Busy("the call's turn did not come within `call-timeout`".to_owned()))
        })
    }

    /// Returns the lock of the innermost open turn that waits for `caller`, or else the actor's own.
    fn lock_for(&self, caller: &Caller) -> Result<TurnLock, ActorError> {
        let state = self.state.lock();
        let Some(depth) = state.turns.iter().rposition(|open| open.waits_for(caller)) else {
            return Ok(Arc::clone(&self.turn_lock));
        };
        let max_depth = self.hosted.settings.max_depth;
        match &state.turns[depth].inner_lock {
            // To wait would only put the same end off, and the call would then start the cycle again.
            None => Err(ActorError::Timeout(format!(
                "a cycle of calls came back to {self}, which is not re-entrant"
            ))),
            Some(_) if depth + 1 >= max_depth => Err(ActorError::Busy(format!(
                "{max_depth} turns of the actor are already open (`max-depth`)"
            ))),
            Some(lock) => Ok(Arc::clone(lock)),
        }
    }
}
