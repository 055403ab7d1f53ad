//! A slot's place in a lease's queue.
//!
//! A wait is a run of acquires. They all send one claim id, which names the waiter's entry and in
//! the end its grant. Between two of them the slot is [`State::Queued`].

use super::Engine;
use super::messages::Event;
use super::slot::{Caller, Entry, SentClaim, SlotId, State, Target};
use crate::backend::claim::Queued;

impl Engine {
    /// Sends the slot's acquires through the lease's queue, until [`end_wait`](Self::end_wait).
    pub(crate) fn start_wait(&mut self, id: SlotId) {
        self.slots.get(id).is_waiter = true;
    }

    /// Takes the slot out of the queue, if it is still there.
    pub(crate) fn end_wait(&mut self, id: SlotId) {
        let slot = self.slots.get(id);
        slot.is_waiter = false;
        if let State::Queued(entry) = slot.state {
            self.leave(id, entry);
        }
    }

    pub(super) fn handle_queued(&mut self, id: SlotId, sent: SentClaim, queued: Box<Queued>) {
        let entry = self.entry_of(sent, &queued);
        let replaces = queued.holder.as_ref().filter(|holder| self.may_replace(id, holder));
        let slot = self.slots.get(id);
        if sent.for_caller
            && let Some(Caller::Waiting(pending)) = &mut slot.caller
        {
            if let Some(holder) = replaces {
                // It does not wait its turn behind its own earlier process.
                pending.replaces = Some(holder.grant);
                return self.leave(id, entry);
            }
            slot.caller = Some(Caller::Queued(sent.id, queued));
            self.events.push_back(Event::Answered(id));
        }
        self.keep_place(id, entry);
    }

    pub(super) fn entry_of(&self, sent: SentClaim, queued: &Queued) -> Entry {
        let expires = queued.renewed_at.min(sent.sent_at) + self.timeouts.entry_timeout();
        Entry { id: sent.id, expires, has_stray_claim: sent.has_stray_claim() }
    }

    /// Keeps the entry for the wait's next acquire. If none comes before it expires, it is removed:
    /// on some stores the client's other waiters would keep it alive.
    pub(super) fn keep_place(&mut self, id: SlotId, entry: Entry) {
        let slot = self.slots.get(id);
        if !slot.is_waiter {
            return self.leave(id, entry);
        }
        slot.state = State::Queued(entry);
        self.set_timer(id, Some(entry.expires));
        self.events.push_back(Event::Settled { slot: id, freed: false });
        self.advance(id);
    }

    pub(super) fn leave(&mut self, id: SlotId, entry: Entry) {
        let target = match entry.has_stray_claim {
            true => Target::InDoubt(entry.id),
            false => Target::Entry(entry.id),
        };
        self.start_clean_up(id, target, None);
    }
}
