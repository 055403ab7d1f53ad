//! From the start of an acquire to a grant that its caller has collected.

use super::Engine;
use super::backlog::Claimant;
use super::messages::{Event, Outcome, Request};
use super::slot::{ActiveGrant, Caller, Entry, PendingAcquire, SentClaim, SlotId, State, Target};
use crate::backend::claim::{Claim, Claimed};
use crate::types::clock::Moment;
use crate::types::error::{Error, Result};
use crate::types::holder::Holder;
use crate::types::mode::Mode;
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
        if let State::Offered(active) = self.slots.get(id).state {
            if now < active.deadline(&self.timeouts) {
                self.start_holding(id, active, now);
            } else {
                self.decline_late(id, active);
            }
        }
        let slot = self.slots.get(id);
        let outcome = match (slot.caller.take()?, &slot.state) {
            (Caller::Refused(holder), _) => Outcome::Taken(holder),
            (Caller::Queued(entry, queued), _) => Outcome::Queued(entry, queued),
            (Caller::Failed(error), _) => Outcome::Failed(error),
            (Caller::Waiting(_), State::Held(active)) => {
                Outcome::Held { grant: slot.grant(active), is_provisional: active.is_provisional }
            }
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
            State::Claiming(ref mut sent) => sent.for_caller = false,
            State::Offered(active) => self.start_clean_up(id, Target::Leftover(active), None),
            _ => self.advance(id),
        }
    }

    /// Returns a claimant's claim, unless it no longer wants one.
    pub(super) fn send_claim(&mut self, claimant: Claimant, now: Moment) -> Option<Request> {
        let claim = self.make_claim(claimant.slot, claimant.joins.is_some(), now);
        if let (None, Some(name)) = (&claim, &claimant.joins) {
            self.backlog.joined(name);
        }
        claim.map(|claim| Request::Claim(claimant.slot, claim))
    }

    /// Does the same for a batch, which takes only exclusive claims, and none of a waiter that has an
    /// entry already.
    pub(super) fn send_first_claim(&mut self, claimant: Claimant, now: Moment) -> Option<Request> {
        let slot = self.slots.by_id.get(&claimant.slot);
        if slot.is_some_and(|slot| {
            slot.mode != Mode::Exclusive || matches!(slot.state, State::Queued(_))
        }) {
            self.backlog.single.claims.push_back(claimant);
            return None;
        }
        self.send_claim(claimant, now)
    }

    fn make_claim(&mut self, id: SlotId, is_joining: bool, now: Moment) -> Option<Claim> {
        let slot = self.slots.by_id.get_mut(&id)?;
        let Some(Caller::Waiting(pending)) = &mut slot.caller else { return None };
        let entry = match slot.state {
            State::Idle => None,
            State::Queued(entry) => Some(entry),
            _ => return None,
        };
        let is_waiter = slot.is_waiter && pending.replaces.is_none();
        let claim = Claim {
            name: slot.name.clone(),
            id: entry.map_or_else(|| (self.new_id)().for_claim(slot.mode), |entry| entry.id),
            owner: slot.owner.clone(),
            note: pending.note.clone(),
            timeout: self.timeouts.heartbeat_timeout(),
            replaces: pending.replaces.take(),
            entry_timeout: is_waiter.then(|| self.timeouts.entry_timeout()),
            sent_at: now,
            mode: slot.mode,
            is_repeated: entry.is_some(),
        };
        let sent = SentClaim { id: claim.id, sent_at: now, for_caller: true, entry, is_joining };
        slot.state = State::Claiming(sent);
        self.set_timer(id, None);
        Some(claim)
    }

    /// Returns the claim that has just been answered.
    fn answered_claim(&mut self, id: SlotId) -> Option<SentClaim> {
        let slot = self.slots.get(id);
        let State::Claiming(sent) = slot.state else { return None };
        if sent.is_joining {
            self.backlog.joined(&slot.name);
        }
        Some(sent)
    }

    pub(super) fn handle_claimed(&mut self, id: SlotId, result: Result<Claimed>, now: Moment) {
        let Some(sent) = self.answered_claim(id) else { return };
        match result {
            Ok(Claimed::Granted { token, counted_from }) => {
                self.offer(id, sent.granted(token, counted_from), now);
            }
            Ok(Claimed::HandedOver { token, counted_from }) => {
                let active = sent.granted(token, counted_from);
                self.offer(id, ActiveGrant { is_provisional: true, ..active }, now);
            }
            Ok(Claimed::Queued(queued)) => self.handle_queued(id, sent, queued),
            Ok(Claimed::Taken(holder)) => {
                if sent.for_caller {
                    self.refuse(id, holder);
                }
                self.end_claim(id, sent);
            }
            Err(error) => {
                let in_doubt = error.is_in_doubt();
                if sent.for_caller {
                    self.fail_caller(id, error);
                }
                match sent.entry {
                    _ if !in_doubt => self.end_claim(id, sent),
                    // A lost reply does not cost a waiter its place.
                    Some(entry) => self.keep_place(id, Entry { has_stray_claim: true, ..entry }),
                    None => self.start_clean_up(id, Target::InDoubt(sent.id), None),
                }
            }
        }
    }

    /// Ends a claim that has written nothing.
    fn end_claim(&mut self, id: SlotId, sent: SentClaim) {
        match sent.entry {
            Some(entry) => self.leave(id, entry),
            None => self.settle(id, false),
        }
    }

    /// Undoes what a claim has written, and fails its caller with `error`.
    pub(super) fn give_back(&mut self, id: SlotId, claimed: Claimed, error: Error) {
        let Some(sent) = self.answered_claim(id) else { return };
        if sent.for_caller {
            self.fail_caller(id, error);
        }
        match claimed {
            Claimed::Granted { token, .. } | Claimed::HandedOver { token, .. } => {
                let active = sent.granted(token, sent.sent_at);
                self.start_clean_up(id, Target::Leftover(active), None);
            }
            Claimed::Queued(queued) => self.leave(id, self.entry_of(sent, &queued)),
            Claimed::Taken(_) => self.end_claim(id, sent),
        }
    }

    fn offer(&mut self, id: SlotId, active: ActiveGrant, now: Moment) {
        let deadline = active.deadline(&self.timeouts);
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

    /// Says whether `reclaim` takes the holder for this owner's earlier process.
    pub(super) fn may_replace(&mut self, id: SlotId, holder: &Holder) -> bool {
        let slot = self.slots.get(id);
        holder.owner == slot.owner && !slot.has_held && self.reclaim.allows(&slot.name, &slot.owner)
    }

    /// Passes a refusal on, unless the holder may be replaced: then the next claim replaces exactly
    /// that grant.
    fn refuse(&mut self, id: SlotId, holder: Box<Holder>) {
        let may_replace = self.may_replace(id, &holder);
        let slot = self.slots.get(id);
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
            Caller::Refused(_) | Caller::Queued(..) | Caller::Failed(_) => {}
        }
    }
}
