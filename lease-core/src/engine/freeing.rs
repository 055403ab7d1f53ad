//! Releases, and the clean-up of whatever a slot may have left in the store.

use std::time::Duration;

use super::Engine;
use super::messages::{Event, Releasing, Request};
use super::slot::{CleanUp, SlotId, State, Step, Target};
use crate::types::backoff::Backoff;
use crate::types::clock::Moment;
use crate::types::error::{Error, LossCause, Result};
use crate::types::grant::GrantId;
use crate::types::mode::Mode;

const FIRST_RETRY: Duration = Duration::from_millis(10);

impl Engine {
    /// Gives up the slot's grant; with `only`, just if it is that one.
    pub(crate) fn release(&mut self, id: SlotId, only: Option<GrantId>, now: Moment) -> Releasing {
        self.end_if_expired(id, now);
        let is_meant = |grant| only.is_none_or(|only| only == grant);
        let slot = self.slots.get(id);
        let releasing = match &slot.state {
            &State::Held(active) if is_meant(active.id) => {
                self.end_grant(id, active, LossCause::Released);
                Releasing::Pending
            }
            State::Claiming(_) if only.is_none() && slot.caller.is_none() => Releasing::Pending,
            State::Freeing(clean_up) => match clean_up.target {
                Target::Leftover(active) if is_meant(active.id) => Releasing::Leftover,
                Target::Leftover(_) => Releasing::Nothing,
                _ if only.is_none() => Releasing::Pending,
                _ => Releasing::Nothing,
            },
            _ => Releasing::Nothing,
        };
        if releasing != Releasing::Nothing {
            self.queue_clean_up(id);
        }
        releasing
    }

    pub(crate) fn is_releasing(&mut self, id: SlotId) -> bool {
        matches!(&self.slots.get(id).state, State::Freeing(it) if matches!(it.target, Target::Released(_)))
    }

    /// Returns why the slot's clean-up has not succeeded yet.
    pub(crate) fn clean_up_error(&mut self, id: SlotId) -> Option<Error> {
        match &self.slots.get(id).state {
            State::Freeing(clean_up) => clean_up.last_error.clone(),
            _ => None,
        }
    }

    pub(super) fn start_clean_up(
        &mut self,
        id: SlotId,
        target: Target,
        not_before: Option<Moment>,
    ) {
        let longest = self.timeouts.heartbeat_interval().min(self.timeouts.operation_timeout() / 2);
        let backoff = Backoff::without_jitter(FIRST_RETRY, longest);
        let clean_up = CleanUp { target, step: Step::Delayed, backoff, last_error: None };
        self.slots.get(id).state = State::Freeing(Box::new(clean_up));
        self.set_timer(id, not_before);
        if not_before.is_none() {
            self.queue_clean_up(id);
        }
    }

    /// Queues the slot's clean-up now, if it has one that is delayed.
    pub(super) fn queue_clean_up(&mut self, id: SlotId) {
        let slot = self.slots.get(id);
        if let State::Freeing(clean_up) = &mut slot.state
            && clean_up.step == Step::Delayed
        {
            clean_up.step = Step::Queued;
            let lane = match clean_up.target {
                Target::Released(_) | Target::Leftover(_) if slot.mode == Mode::Exclusive => {
                    self.backlog.usual_lane()
                }
                _ => &mut self.backlog.single,
            };
            lane.clean_ups.push_back(id);
            self.set_timer(id, None);
        }
    }

    pub(super) fn send_clean_up(&mut self, id: SlotId) -> Request {
        let slot = self.slots.get(id);
        let State::Freeing(clean_up) = &mut slot.state else {
            unreachable!("only the reply to a clean-up ends it");
        };
        clean_up.step = Step::Sent;
        match clean_up.target {
            Target::Released(active) | Target::Leftover(active) => {
                Request::Release(id, slot.grant(&active))
            }
            Target::InDoubt(grant) | Target::StrayClaim { id: grant, .. } => {
                Request::Abandon(id, slot.name.clone(), grant)
            }
            Target::Entry(entry) => Request::Leave(id, slot.name.clone(), entry),
        }
    }

    pub(super) fn handle_cleaned(&mut self, id: SlotId, result: Result<bool>, now: Moment) {
        let State::Freeing(clean_up) = &mut self.slots.get(id).state else { return };
        match result {
            Ok(found) => {
                let target = clean_up.target;
                let was_released = matches!(target, Target::Released(_));
                // If the grant is gone after a try that went unanswered, that try is what freed it.
                let freed = was_released && (found || clean_up.last_error.is_some());
                if was_released && !found {
                    self.remember_loss(id);
                }
                match target {
                    Target::Released(active) | Target::Leftover(active)
                        if active.has_stray_claim =>
                    {
                        self.start_clean_up(id, Target::StrayClaim { id: active.id, freed }, None);
                    }
                    Target::StrayClaim { freed, .. } => self.settle(id, freed),
                    _ => self.settle(id, freed),
                }
            }
            Err(error) => {
                let delay = clean_up.backoff.next_delay();
                clean_up.step = Step::Delayed;
                let earlier = clean_up.last_error.replace(error.clone());
                if !error.is_transient() && earlier.as_ref().is_none_or(Error::is_transient) {
                    self.events.push_back(Event::CannotFree(id));
                }
                self.fail_caller(id, error);
                if self.slots.get(id).is_wanted() {
                    self.queue_clean_up(id);
                } else if !self.stopped {
                    self.set_timer(id, Some(now + delay));
                }
            }
        }
    }

    pub(super) fn settle(&mut self, id: SlotId, freed: bool) {
        self.slots.get(id).state = State::Idle;
        self.events.push_back(Event::Settled { slot: id, freed });
        self.advance(id);
    }
}
