//! Every decision about the leases of one block, as a state machine that does no I/O.
//!
//! Time is an argument. Inputs are the callers' methods and `handle_*`; after any of them, drain
//! [`Engine::poll_event`], [`Engine::poll_request`] and [`Engine::poll_batch`], and wake up at
//! [`Engine::next_wake`].
//!
//! ```text
//!          claim sent           granted            collected
//!   Idle ------------> Claiming -------> Offered ------------> Held
//!    ^ ^     refused     |  | no answer     | dropped, or late  | released, or lost
//!    | +-----------------+  v               v                   |
//!    +------------------- Freeing <---------+-------------------+
//! ```
//!
//! A waiter also goes back and forth between `Claiming` and `Queued`, and from there to `Freeing` if
//! it gives up.
//!
//! Why two owners' checks are never true at once: the store lets nobody in until one TTL after
//! `counted_from`, which is no later than the request was made. The holder's deadline is 0.9 TTL after
//! that same instant, and only a reply that comes before the deadline moves it. Whatever frees the
//! record earlier is sent only after the deadline has been cleared, and names the grant by its id.

mod acquiring;
mod backlog;
mod batching;
pub(crate) mod deadline;
mod freeing;
mod heartbeats;
mod holding;
pub(crate) mod messages;
mod reclaim;
pub(crate) mod slot;
#[cfg(test)]
mod tests;
mod waiting;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use self::backlog::{Backlog, Claimant};
use self::deadline::Deadline;
use self::heartbeats::Heartbeats;
use self::messages::{Event, Reply, Request};
use self::reclaim::Reclaim;
use self::slot::SlotId;
use self::slot::{Slot, State};
use crate::backend::store::Pace;
use crate::types::clock::Moment;
use crate::types::grant::GrantId;
use crate::types::mode::Mode;
use crate::types::names::{LeaseName, OwnerName};
use crate::types::settings::TimeoutSettings;

/// See [`LeaseStore::heartbeat_interval`](crate::backend::LeaseStore::heartbeat_interval).
type IntervalLimit = dyn Fn(&LeaseName) -> Option<Duration> + Send;

pub(crate) struct Engine {
    timeouts: TimeoutSettings,
    new_id: Box<dyn FnMut() -> GrantId + Send>,
    interval_limit: Box<IntervalLimit>,
    slots: Slots,
    timers: BTreeSet<(Moment, SlotId)>,
    heartbeats: Heartbeats,
    backlog: Backlog,
    reclaim: Reclaim,
    events: VecDeque<Event>,
    stopped: bool,
}

#[derive(Default)]
struct Slots {
    by_id: HashMap<SlotId, Slot>,
    opened: u64,
}

impl Slots {
    fn get(&mut self, id: SlotId) -> &mut Slot {
        self.by_id.get_mut(&id).expect("a slot is closed only when it is idle and has no handle")
    }
}

impl Engine {
    pub(crate) fn new(
        timeouts: TimeoutSettings,
        pace: Pace,
        reclaim: bool,
        new_id: impl FnMut() -> GrantId + Send + 'static,
    ) -> Self {
        Self {
            timeouts,
            new_id: Box::new(new_id),
            interval_limit: Box::new(|_| None),
            slots: Slots::default(),
            timers: BTreeSet::new(),
            heartbeats: Heartbeats::new(&timeouts, pace.batch.get()),
            backlog: Backlog::new(pace.requests.get()),
            reclaim: Reclaim::new(reclaim),
            events: VecDeque::new(),
            stopped: false,
        }
    }

    /// Lets the store ask for more frequent heartbeats of single leases.
    pub(crate) fn with_interval_limit(
        self,
        limit: impl Fn(&LeaseName) -> Option<Duration> + Send + 'static,
    ) -> Self {
        Self { interval_limit: Box::new(limit), ..self }
    }

    /// Puts up to `size` claims and releases in one request.
    pub(crate) fn with_batches_of(mut self, size: NonZeroUsize) -> Self {
        self.backlog.max_batch = size.get();
        self
    }

    pub(crate) fn open(
        &mut self,
        name: LeaseName,
        owner: OwnerName,
        mode: Mode,
    ) -> (SlotId, Arc<Deadline>) {
        self.slots.opened += 1;
        let id = SlotId(self.slots.opened);
        let deadline = Arc::new(Deadline::default());
        let slot = Slot {
            name,
            owner,
            mode,
            deadline: Arc::clone(&deadline),
            state: State::Idle,
            caller: None,
            is_waiter: false,
            timer: None,
            has_held: false,
        };
        self.slots.by_id.insert(id, slot);
        (id, deadline)
    }

    /// Forgets an [idle](Event::Idle) slot.
    pub(crate) fn close(&mut self, id: SlotId) {
        self.slots.by_id.remove(&id);
    }

    /// Sends no more heartbeats and repeats no clean-up. Grants end at their deadlines.
    pub(crate) fn stop(&mut self) {
        self.stopped = true;
    }

    pub(crate) fn handle_reply(&mut self, reply: Reply, now: Moment) {
        match reply {
            Reply::Renew(..) => {}
            Reply::Batch(_) => self.backlog.batched.in_flight -= 1,
            _ => self.backlog.single.in_flight -= 1,
        }
        self.apply_reply(reply, now);
    }

    fn apply_reply(&mut self, reply: Reply, now: Moment) {
        match reply {
            Reply::Claim(id, result) => self.handle_claimed(id, result, now),
            Reply::Unusable(id, claimed, error) => self.give_back(id, claimed, error),
            Reply::CleanUp(id, result) => self.handle_cleaned(id, result, now),
            Reply::Renew(beat, result) => self.handle_renewed(beat, result, now),
            Reply::Batch(replies) => {
                for reply in replies {
                    self.apply_reply(reply, now);
                }
            }
        }
    }

    /// Does what has fallen due. It may be called at any time.
    pub(crate) fn handle_time(&mut self, now: Moment) {
        while let Some(&(at, id)) = self.timers.first()
            && at <= now
        {
            self.set_timer(id, None);
            match self.slots.get(id).state {
                State::Held(_) => self.watch_deadline(id, now),
                State::Offered(active) => self.decline_late(id, active),
                State::Freeing(_) => self.queue_clean_up(id),
                State::Queued(entry) => self.leave(id, entry),
                State::Idle | State::Claiming(_) => {}
            }
        }
        self.resend_overdue(now);
    }

    pub(crate) fn poll_request(&mut self, now: Moment) -> Option<Request> {
        if let Some(heartbeat) = self.next_heartbeat(now) {
            return Some(heartbeat);
        }
        if !self.backlog.has_room_for_a_single() {
            return None;
        }
        let request = self.next_single(now)?;
        self.backlog.single.in_flight += 1;
        Some(request)
    }

    fn next_single(&mut self, now: Moment) -> Option<Request> {
        if let Some(id) = self.backlog.single.clean_ups.pop_front() {
            return Some(self.send_clean_up(id));
        }
        loop {
            let claimant = self.backlog.single.claims.pop_front()?;
            if let Some(request) = self.send_claim(claimant, now) {
                return Some(request);
            }
        }
    }

    /// Says whether claims or clean-ups are waiting for room at the store.
    pub(crate) fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    pub(crate) fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    pub(crate) fn next_wake(&self) -> Option<Moment> {
        let heartbeat = self.heartbeats.next_wake().filter(|_| !self.stopped);
        self.timers.first().map(|(at, _)| *at).into_iter().chain(heartbeat).min()
    }

    fn set_timer(&mut self, id: SlotId, at: Option<Moment>) {
        let at = at.filter(|at| *at != Moment::NEVER);
        if let Some(old) = std::mem::replace(&mut self.slots.get(id).timer, at) {
            self.timers.remove(&(old, id));
        }
        self.timers.extend(at.map(|at| (at, id)));
    }

    /// Moves a slot with no request under way on: to its caller's claim, or out of play.
    fn advance(&mut self, id: SlotId) {
        let slot = self.slots.get(id);
        let claimant = Claimant { slot: id, joins: None };
        match slot.state {
            State::Idle if slot.caller.is_none() => self.events.push_back(Event::Idle(id)),
            _ if !slot.is_wanted() => {}
            State::Idle if slot.is_waiter => self.backlog.add_joiner(&slot.name, id),
            State::Idle => self.backlog.usual_lane().claims.push_back(claimant),
            State::Queued(_) => self.backlog.single.claims.push_back(claimant),
            _ => {}
        }
    }
}
