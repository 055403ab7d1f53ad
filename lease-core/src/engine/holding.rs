//! Keeping a grant, and losing it.

use std::sync::Arc;
use std::time::Duration;

use super::heartbeats::{Heartbeat, HeartbeatId};
use super::messages::{Event, Request};
use super::slot::{ActiveGrant, SlotId, State, Target};
use super::{Engine, Slots};
use crate::backend::claim::Renewal;
use crate::types::clock::Moment;
use crate::types::error::{LossCause, Result};
use crate::types::grant::Grant;
use crate::types::mode::Mode;

/// How long a provisional grant goes without a heartbeat. Work that is over sooner saves that write.
const CONFIRM_DELAY: Duration = Duration::from_millis(10);

impl Slots {
    /// Returns the grant that a heartbeat was sent for, if the slot still holds and renews it.
    fn still_holding(&self, id: SlotId, grant: &Grant) -> Option<ActiveGrant> {
        match self.by_id.get(&id)?.state {
            State::Held(active) if active.id == grant.id && !active.is_evicted => Some(active),
            _ => None,
        }
    }
}

impl Engine {
    pub(super) fn start_holding(&mut self, id: SlotId, active: ActiveGrant, now: Moment) {
        let deadline = active.deadline(&self.timeouts);
        let slot = self.slots.get(id);
        slot.state = State::Held(active);
        slot.has_held = true;
        slot.deadline.start(deadline);
        if slot.mode != Mode::Exclusive {
            self.heartbeats.never_batch(id);
        }
        if active.is_provisional {
            return self.set_timer(id, Some(deadline.min(now + CONFIRM_DELAY)));
        }
        let interval = self.interval(id);
        let first = self.heartbeats.first_delay(id, interval);
        self.heartbeats.schedule(id, active.counted_from + first);
    }

    /// Sends the first heartbeat of a provisional grant now, unless it has been sent.
    pub(crate) fn confirm_now(&mut self, id: SlotId, now: Moment) {
        let slot = self.slots.get(id);
        let is_provisional = matches!(slot.state, State::Held(active) if active.is_provisional);
        if is_provisional && slot.timer.is_some_and(|timer| timer <= now + CONFIRM_DELAY) {
            self.set_timer(id, Some(now));
        }
    }

    fn interval(&mut self, id: SlotId) -> Duration {
        let usual = self.timeouts.heartbeat_interval();
        (self.interval_limit)(&self.slots.get(id).name).map_or(usual, |limit| limit.min(usual))
    }

    /// Handles a deadline's timer. A heartbeat leaves the timer where it is; it is moved on here,
    /// when it fires.
    pub(super) fn watch_deadline(&mut self, id: SlotId, now: Moment) {
        let slot = self.slots.get(id);
        let Some(deadline) = slot.deadline.get(|| now) else { return self.end_if_expired(id, now) };
        if !matches!(slot.state, State::Held(active) if active.is_provisional && !active.is_evicted)
        {
            return self.set_timer(id, Some(deadline));
        }
        // The usual retries are timed for the whole TTL, and could come too late.
        let retry_after = self.timeouts.entry_timeout() / 5;
        if self.heartbeats.schedule_alone(id, now) {
            self.events.push_back(Event::Unanswered(retry_after));
        }
        self.set_timer(id, Some(deadline.min(now + retry_after)));
    }

    pub(crate) fn end_if_expired(&mut self, id: SlotId, now: Moment) {
        let slot = self.slots.get(id);
        if let State::Held(active) = slot.state
            && slot.deadline.get(|| now).is_none()
        {
            self.end_grant(id, active, LossCause::Expired);
        }
    }

    pub(super) fn end_grant(&mut self, id: SlotId, active: ActiveGrant, cause: LossCause) {
        self.slots.get(id).deadline.clear();
        self.heartbeats.cancel(id);
        let reported = if active.is_evicted { LossCause::Removed } else { cause };
        self.events.push_back(Event::Ended(id, reported));
        if cause == LossCause::Released {
            return self.start_clean_up(id, Target::Released(active), None);
        }
        self.remember_loss(id);
        // The record may outlast the grant: heartbeats may be landing unanswered, on etcd other
        // leases keep it alive, and an evicted grant has its placeholder. But the last tenth of the TTL
        // is the work's time to stop, so the record stays until then, unless the user shows by a
        // release or an acquire that it has moved on.
        let not_before = active.timeout(&self.timeouts).expiry(active.counted_from);
        let not_before = Some(not_before).filter(|_| cause == LossCause::Expired);
        self.start_clean_up(id, Target::Leftover(active), not_before);
    }

    /// Gives an evicted grant its grace. The placeholder keeps others out for longer than the
    /// deadline that the grant had, so any deadline up to that one is safe.
    fn wind_down_evicted(&mut self, id: SlotId, active: ActiveGrant, now: Moment) {
        let slot = self.slots.get(id);
        slot.state = State::Held(ActiveGrant { is_evicted: true, ..active });
        slot.deadline.shorten(now + self.timeouts.stop_grace());
        self.heartbeats.cancel(id);
        self.remember_loss(id);
        self.events.push_back(Event::Evicted(id));
        self.watch_deadline(id, now);
    }

    /// Ends an [evicted](Event::Evicted) grant without its grace.
    pub(crate) fn skip_grace(&mut self, id: SlotId) {
        if let State::Held(active) = self.slots.get(id).state
            && active.is_evicted
        {
            self.end_grant(id, active, LossCause::Expired);
        }
    }

    pub(super) fn remember_loss(&mut self, id: SlotId) {
        let slot = self.slots.get(id);
        self.reclaim.lost(&slot.name, &slot.owner);
    }

    pub(super) fn next_heartbeat(&mut self, now: Moment) -> Option<Request> {
        if self.stopped {
            return None;
        }
        let slots = self.heartbeats.take_batch(now)?;
        let grants: Arc<[Grant]> = slots
            .iter()
            .map(|id| {
                let slot = self.slots.get(*id);
                match &slot.state {
                    State::Held(active) => slot.grant(active),
                    _ => unreachable!("the end of a grant cancels its heartbeat"),
                }
            })
            .collect();
        let beat =
            self.heartbeats.sent(Heartbeat { sent_at: now, slots, grants: Arc::clone(&grants) });
        Some(Request::Renew(beat, grants, now))
    }

    pub(super) fn resend_overdue(&mut self, now: Moment) {
        while let Some(beat) = self.heartbeats.next_overdue(now) {
            let again = unrenewed(&self.slots, beat);
            if !again.is_empty() {
                self.events.push_back(Event::Unanswered(now - beat.sent_at));
            }
            for id in again {
                self.heartbeats.schedule(id, now);
            }
        }
    }

    pub(super) fn handle_renewed(
        &mut self,
        id: HeartbeatId,
        result: Result<Vec<Renewal>>,
        now: Moment,
    ) {
        let Some((beat, was_awaited)) = self.heartbeats.answered(id) else { return };
        match result {
            Ok(renewals) if renewals.len() == beat.grants.len() => {
                for ((id, grant), renewal) in beat.slots.iter().zip(&*beat.grants).zip(renewals) {
                    if let Some(active) = self.slots.still_holding(*id, grant) {
                        self.apply_renewal(*id, active, renewal, beat.sent_at, now);
                    }
                }
            }
            // No error ends a grant, whatever its kind. Only the deadline does.
            _ if was_awaited => {
                let delay = self.heartbeats.retry_delay().min(self.timeouts.heartbeat_interval());
                for id in unrenewed(&self.slots, &beat) {
                    self.heartbeats.schedule(id, now + delay);
                }
            }
            _ => {}
        }
    }

    fn apply_renewal(
        &mut self,
        id: SlotId,
        mut active: ActiveGrant,
        renewal: Renewal,
        sent_at: Moment,
        now: Moment,
    ) {
        let slot = self.slots.get(id);
        match renewal {
            Renewal::Renewed { counted_from } => {
                let counted_from = counted_from.min(sent_at);
                let deadline = self.timeouts.heartbeat_timeout().deadline(counted_from);
                if !slot.deadline.extend(deadline, now) {
                    return self.end_grant(id, active, LossCause::Expired);
                }
                active.counted_from = active.counted_from.max(counted_from);
                active.is_provisional = false;
                slot.state = State::Held(active);
                self.heartbeats.confirmed(id);
                let last = sent_at.max(active.counted_from);
                let interval = self.interval(id);
                self.heartbeats.schedule(id, last + interval);
                self.events.push_back(Event::Extended(id));
            }
            Renewal::Gone { successor: Some(owner) } if owner == slot.owner.placeholder() => {
                self.wind_down_evicted(id, active, now);
            }
            Renewal::Gone { successor } => {
                let has_same_owner = successor.as_ref() == Some(&slot.owner);
                let cause = if has_same_owner { LossCause::Superseded } else { LossCause::Removed };
                self.end_grant(id, active, cause);
            }
        }
    }
}

/// Returns the slots of a beat that still hold the same grant, and that no later beat has renewed.
fn unrenewed(slots: &Slots, beat: &Heartbeat) -> Vec<SlotId> {
    let needs_one = |id: SlotId, grant| {
        slots.still_holding(id, grant).is_some_and(|active| active.counted_from <= beat.sent_at)
    };
    let sent = beat.slots.iter().zip(&*beat.grants);
    sent.filter(|(id, grant)| needs_one(**id, grant)).map(|(id, _)| *id).collect()
}
