//! From the start of an acquire to a grant that its caller has collected.

use super::Engine;
use super::messages::{Event, Outcome, Request};
use super::slot::{ActiveGrant, Caller, PendingAcquire, SlotId, State, Target};
use crate::backend::claim::{Claim, Claimed};
use crate::types::clock::Moment;
use crate::types::error::{Error, Result};
use crate::types::grant::FencingToken;
use crate::types::holder::Holder;
use crate::types::names::Note;

impl Engine {
    /// Starts an acquire. Call [`poll_acquire`](Self::poll_acquire) in the same step, which answers
    /// a holder at once, and again at [`Event::Answered`]. An outcome or
    /// [`cancel_acquire`](Self::cancel_acquire) must end it before another starts on this slot.
    pub(crate) fn start_acquire(&mut self, id: SlotId, note: Option<Note>, now: Moment) {
        self.end_if_expired(id, now);
        let pending = PendingAcquire { note, replaces: None, has_failed: false };
        self.slots.get(id).caller = Some(Caller::Waiting(pending));
        self.queue_clean_up(id);
        self.advance(id);
    }

    /// Collects the outcome. The check becomes true here, in the caller's own step, so no grant is
    /// ever held for a caller who has gone.
    pub(crate) fn poll_acquire(&mut self, id: SlotId, now: Moment) -> Option<Outcome> {
        let timeout = self.timeouts.heartbeat_timeout();
        if let State::Offered(active) = self.slots.get(id).state {
            if now < timeout.deadline(active.counted_from) {
                self.start_holding(id, active);
            } else {
                self.decline_late(id, active);
            }
        }
        let slot = self.slots.get(id);
        let outcome = match (slot.caller.take()?, &slot.state) {
            (Caller::Refused(holder), _) => Outcome::Taken(holder),
            (Caller::Failed(error), _) => Outcome::Failed(error),
            (Caller::Waiting(_), State::Held(active)) => Outcome::Held(slot.grant(active)),
            (waiting, _) => {
                slot.caller = Some(waiting);
                return None;
            }
        };
        self.advance(id);
        Some(outcome)
    }

    /// Cancels an acquire whose caller has gone. Whatever its claim brings is freed.
    pub(crate) fn cancel_acquire(&mut self, id: SlotId) {
        let slot = self.slots.get(id);
        slot.caller = None;
        match slot.state {
            State::Claiming { ref mut for_caller, .. } => *for_caller = false,
            State::Offered(active) => self.start_clean_up(id, Target::Leftover(active), None),
            _ => self.advance(id),
        }
    }

    pub(super) fn next_claim(&mut self, now: Moment) -> Option<Request> {
        loop {
            let id = self.claims.pop_front()?;
            let Some(slot) = self.slots.by_id.get_mut(&id) else { continue };
            let (State::Idle, Some(Caller::Waiting(pending))) = (&slot.state, slot.caller.as_mut())
            else {
                continue;
            };
            let claim = Claim {
                name: slot.name.clone(),
                id: (self.new_id)(),
                owner: slot.owner.clone(),
                note: pending.note.clone(),
                timeout: self.timeouts.heartbeat_timeout(),
                replaces: pending.replaces.take(),
                sent_at: now,
            };
            slot.state = State::Claiming { id: claim.id, sent_at: now, for_caller: true };
            return Some(Request::Claim(id, claim));
        }
    }

    pub(super) fn handle_claimed(&mut self, id: SlotId, result: Result<Claimed>, now: Moment) {
        let slot = self.slots.get(id);
        let State::Claiming { id: grant, sent_at, for_caller } = slot.state else { return };
        match result {
            Ok(Claimed::Granted { token, counted_from }) => {
                let counted_from = counted_from.min(sent_at);
                let active = ActiveGrant { id: grant, token, counted_from, is_evicted: false };
                self.offer(id, active, now);
            }
            Ok(Claimed::Taken(holder)) => {
                if for_caller {
                    self.refuse(id, holder);
                }
                self.settle(id, false);
            }
            Err(error) => {
                let in_doubt = error.is_in_doubt();
                if for_caller {
                    self.fail_caller(id, error);
                }
                if in_doubt {
                    self.start_clean_up(id, Target::InDoubt(grant), None);
                } else {
                    self.settle(id, false);
                }
            }
        }
    }

    pub(super) fn give_back(&mut self, id: SlotId, token: FencingToken, error: Error) {
        let State::Claiming { id: grant, sent_at, for_caller } = self.slots.get(id).state else {
            return;
        };
        if for_caller {
            self.fail_caller(id, error);
        }
        let active = ActiveGrant { id: grant, token, counted_from: sent_at, is_evicted: false };
        self.start_clean_up(id, Target::Leftover(active), None);
    }

    fn offer(&mut self, id: SlotId, active: ActiveGrant, now: Moment) {
        let deadline = self.timeouts.heartbeat_timeout().deadline(active.counted_from);
        let slot = self.slots.get(id);
        if now >= deadline {
            self.decline_late(id, active);
        } else if slot.is_wanted() {
            slot.state = State::Offered(active);
            self.set_timer(id, Some(deadline));
            self.events.push_back(Event::Settled { slot: id, freed: false });
            self.events.push_back(Event::Answered(id));
        } else {
            self.start_clean_up(id, Target::Leftover(active), None);
        }
    }

    pub(super) fn decline_late(&mut self, id: SlotId, active: ActiveGrant) {
        self.fail_caller(id, Error::Timeout("the grant arrived after its own deadline".into()));
        self.start_clean_up(id, Target::Leftover(active), None);
    }

    /// Passes a refusal on, unless `reclaim` says that the holder is this owner's earlier process:
    /// then the next claim replaces exactly that grant.
    fn refuse(&mut self, id: SlotId, holder: Box<Holder>) {
        let slot = self.slots.get(id);
        let may_replace = holder.owner == slot.owner
            && !slot.has_held
            && self.reclaim.allows(&slot.name, &slot.owner);
        match slot.caller.as_mut() {
            Some(Caller::Waiting(pending)) if may_replace => pending.replaces = Some(holder.grant),
            Some(caller) => {
                *caller = Caller::Refused(holder);
                self.events.push_back(Event::Answered(id));
            }
            None => {}
        }
    }

    /// Ends a waiting acquire with `error`, unless it is the first transient one.
    pub(super) fn fail_caller(&mut self, id: SlotId, error: Error) {
        let Some(caller) = self.slots.get(id).caller.as_mut() else { return };
        match caller {
            Caller::Waiting(pending) if error.is_in_doubt() && !pending.has_failed => {
                pending.has_failed = true
            }
            Caller::Waiting(_) => {
                *caller = Caller::Failed(error);
                self.events.push_back(Event::Answered(id));
            }
            Caller::Refused(_) | Caller::Failed(_) => {}
        }
    }
}
