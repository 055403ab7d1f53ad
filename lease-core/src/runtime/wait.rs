//! How one caller sleeps between its tries: in the lease's queue, or outside it.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::context::BlockContext;
use super::driver::Driver;
use super::guard_state::GuardState;
use super::instance::Instance;
use super::managed::LeaveOnDrop;
use crate::backend::claim::Queued;
use crate::backend::hints::{Subscription, Topic};
use crate::backend::queue::QueueSupport;
use crate::backend::queue_hints::QueueSubscription;
use crate::types::grant::GrantId;
use crate::types::holder::Holder;
use crate::types::mode::Mode;

pub(super) enum Wait<'a> {
    /// For a hand-written lease, which gives no hints.
    Polling,
    Unordered {
        driver: &'a Driver,
        hints: Subscription,
        mode: Mode,
    },
    InQueue {
        driver: &'a Driver,
        hints: QueueSubscription,
        /// The ids of its entry and of the one ahead, once the store has made that entry.
        place: Option<(GrantId, Option<GrantId>)>,
        _leave: LeaveOnDrop<'a>,
    },
}

impl<'a> Wait<'a> {
    /// Starts to collect hints. With `may_queue`, the wait uses the queue if there is one.
    pub(super) fn new(instance: &'a Instance, may_queue: bool) -> Self {
        let Some(managed) = instance.managed() else { return Self::Polling };
        let driver = &*managed.driver;
        let name = &instance.settings.name;
        let mode = instance.settings.mode;
        if may_queue && instance.context.queue && has_queue(driver) {
            let hints = driver.watcher.hints.subscribe_to_queue(name, mode);
            return Self::InQueue { driver, hints, place: None, _leave: managed.start_wait() };
        }
        let hints = driver.watcher.hints.subscribe(Topic::Name(name.clone()));
        Self::Unordered { driver, hints, mode }
    }

    /// Says whether the wait is in a queue that the client has turned out not to have.
    pub(super) fn has_lost_its_queue(&self) -> bool {
        matches!(self, Self::InQueue { driver, .. } if !has_queue(driver))
    }

    /// Marks every hint so far as seen. Call it before a try, whose answer covers them.
    pub(super) fn catch_up(&mut self) {
        match self {
            Self::Polling => {}
            Self::Unordered { hints, .. } => hints.catch_up(),
            Self::InQueue { hints, .. } => hints.catch_up(),
        }
    }

    /// Notes a try that the store has answered, and where it has left the caller in the queue.
    pub(super) fn answered(&mut self, new_place: Option<(GrantId, Option<GrantId>)>) {
        match self {
            Self::Polling => {}
            Self::Unordered { hints, .. } => hints.answered(),
            Self::InQueue { place, .. } => *place = new_place,
        }
    }

    /// Sleeps until a hint comes, or else for `delay`.
    pub(super) async fn sleep(&mut self, delay: Duration) {
        match self {
            Self::Polling => sleep(delay).await,
            Self::Unordered { driver, hints, mode: Mode::Exclusive } => {
                driver.watcher.start();
                let _ = timeout(delay, hints.freed()).await;
            }
            // A new marker may let it in. Only the queue is told of a free permit, so it polls too.
            Self::Unordered { driver, hints, .. } => {
                driver.watcher.start();
                let _ = timeout(delay.min(driver.context.poll), hints.changed()).await;
            }
            Self::InQueue { driver, hints, place, .. } => {
                driver.watcher.start();
                // With no entry, only a free lease is news.
                let (id, behind) = place.unwrap_or((GrantId::from(0), None));
                let _ = timeout(delay, hints.concerned(id, behind)).await;
            }
        }
    }

    /// Ends the wait with a grant. A lease that had one waiter is likely to have more, so on a store
    /// that hands over, an exclusive holder goes on watching the queue.
    pub(super) fn end(self, grant: &GuardState, mode: Mode) {
        if let Self::InQueue { driver, hints, place: Some(_), .. } = self
            && mode == Mode::Exclusive
            && driver.client.store.queue_support() == QueueSupport::Handover
        {
            grant.watch_queue(hints);
        }
    }
}

fn has_queue(driver: &Driver) -> bool {
    driver.client.store.queue_support() != QueueSupport::None
}

/// Says whether the store's watch reports on a topic now.
pub(crate) fn has_hints(driver: &Driver, topic: &Topic) -> bool {
    let is_watched = match topic {
        Topic::Name(name) => driver.client.store.is_watched(name),
        Topic::Prefix(_) => true,
    };
    is_watched && driver.watcher.hints.is_watching()
}

/// Returns the longest time between two looks, in case no hint comes.
pub(crate) fn poll_interval(context: &BlockContext, has_hints: bool) -> Duration {
    if has_hints { context.timeouts.heartbeat_interval() } else { context.poll }
}

/// Returns a delay within the poll `interval`, cut short if the holder's time runs out sooner.
pub(crate) fn until_next_look(interval: Duration, holder: Option<&Holder>) -> Duration {
    // So that waiters do not ask together.
    let poll = interval.mul_f64(0.5 + fastrand::f64() / 2.0);
    let expiry = holder.and_then(|holder| holder.expires_in).unwrap_or(Duration::MAX);
    poll.min(expiry.max(Duration::from_millis(1)))
}

/// Returns the same for a waiter in the queue, which also has an entry to renew.
pub(super) fn until_next_claim(driver: &Driver, has_hints: bool, queued: &Queued) -> Duration {
    let context = &driver.context;
    let renewal = queued.renewed_at + context.timeouts.entry_timeout() / 3;
    let poll = match queued.behind {
        None => until_next_look(poll_interval(context, has_hints), queued.holder.as_ref()),
        // What the holder does is the business of the first waiter.
        Some(_) if has_hints => Duration::MAX,
        Some(_) => until_next_look(context.poll, None),
    };
    let asked_for = queued.retry_in.unwrap_or(Duration::MAX);
    (renewal - driver.client.clock.now()).min(poll).min(asked_for).max(Duration::from_millis(1))
}
