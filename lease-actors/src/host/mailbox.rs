//! Who may take a turn. A mailbox is the queue of a fair lock.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use lease_cluster::internal::wait_in_queue;
use tokio::sync::OwnedSemaphorePermit;

use super::cell::ActorCell;
use super::state::TurnLock;
use crate::error::ActorError;
use crate::request::TurnId;

impl ActorCell {
    /// Checks that the mailbox has room for the caller, who has a reference to the cell.
    pub(super) fn check_mailbox(&self) -> Result<(), ActorError> {
        let size = self.hosted.settings.mailbox_size;
        // One of the references belongs to the call that is taking its turn.
        let waiting = self.ref_count.load(Relaxed) - 1;
        if waiting > size {
            let why = format!("{size} calls are already waiting (`mailbox-size`)");
            return Err(ActorError::Busy(why));
        }
        Ok(())
    }

    /// Waits until the actor is free, or until it is the turn of `chain` inside an open turn.
    pub(super) async fn lock_turn(
        &self,
        chain: &[TurnId],
    ) -> Result<OwnedSemaphorePermit, ActorError> {
        if chain.is_empty()
            && let Ok(permit) = Arc::clone(&self.turn_lock).try_acquire_owned()
        {
            return Ok(permit);
        }
        let acquire = async {
            loop {
                // An error says that the turn which had this lock has ended.
                if let Ok(permit) = self.lock_for(chain)?.acquire_owned().await {
                    return Ok(permit);
                }
            }
        };
        let too_long =
            |_| ActorError::Busy("the call's turn did not come within `call-timeout`".to_owned());
        Box::pin(wait_in_queue(self.shard.group.call_timeout, acquire)).await.map_err(too_long)?
    }

    /// Returns the lock of the innermost open turn in `chain`, or else the actor's own.
    fn lock_for(&self, chain: &[TurnId]) -> Result<TurnLock, ActorError> {
        let state = self.state.lock();
        let Some(depth) = state.turns.iter().rposition(|open| chain.contains(&open.id)) else {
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
