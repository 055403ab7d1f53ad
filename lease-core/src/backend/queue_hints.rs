//! Wakes the one waiter in a queue whom a change concerns.
//!
//! The first waiter wakes when the lease is free. Each other one wakes when the entry just ahead of
//! it leaves. A waiter learns which entry that is from the store's answer, and a hint may overtake
//! that answer. So the last few hints are kept.
//!
//! A first waiter that shares or takes a permit also wakes when the lease's record is replaced: there
//! may be room under the new marker.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use crate::types::grant::GrantId;
use crate::types::mode::Mode;
use crate::types::names::LeaseName;

/// How many hints are kept for a name. A waiter who has missed more asks the store.
const KEPT: usize = 64;

#[derive(Clone, Copy)]
pub(super) enum QueueHint {
    Freed,
    Taken,
    HandedOver(GrantId),
    Served(GrantId),
    Left(GrantId),
    Anything,
}

/// The hints for the names that this client has waiters for.
#[derive(Clone, Default)]
pub(super) struct QueueHints(Arc<Mutex<HashMap<LeaseName, QueueTopic>>>);

#[derive(Default)]
struct QueueTopic {
    subscribers: usize,
    /// How many of those are not exclusive.
    sharers: usize,
    /// Gives each subscriber a number of its own.
    subscribed: u64,
    recent: VecDeque<QueueHint>,
    /// How many hints there have been.
    total: u64,
    /// By the entry whose hints wake the subscriber, and by its number. `None` stands for the holder.
    sleepers: BTreeMap<(Option<GrantId>, u64), Waker>,
}

impl QueueTopic {
    fn report(&mut self, hint: QueueHint) {
        if matches!(hint, QueueHint::Taken) && self.sharers == 0 {
            return;
        }
        if self.recent.len() == KEPT {
            self.recent.pop_front();
        }
        self.recent.push_back(hint);
        self.total += 1;
        let subject = match hint {
            QueueHint::Freed | QueueHint::Taken => None,
            QueueHint::HandedOver(id) | QueueHint::Served(id) | QueueHint::Left(id) => Some(id),
            QueueHint::Anything => return self.sleepers.values().for_each(Waker::wake_by_ref),
        };
        for (_, sleeper) in self.sleepers.range((subject, 0)..=(subject, u64::MAX)) {
            sleeper.wake_by_ref();
        }
    }
}

impl QueueHints {
    pub(super) fn report(&self, name: &str, hint: QueueHint) {
        if let Some(topic) = self.0.lock().get_mut(name) {
            topic.report(hint);
        }
    }

    pub(super) fn wake_all(&self) {
        for topic in self.0.lock().values_mut() {
            topic.report(QueueHint::Anything);
        }
    }

    pub(super) fn has_subscribers(&self) -> bool {
        !self.0.lock().is_empty()
    }

    pub(super) fn is_wanted(&self, name: &str) -> bool {
        self.0.lock().contains_key(name)
    }

    pub(super) fn subscribe(&self, name: &LeaseName, mode: Mode) -> QueueSubscription {
        let is_sharer = mode != Mode::Exclusive;
        let mut topics = self.0.lock();
        let topic = topics.entry(name.clone()).or_default();
        topic.subscribers += 1;
        topic.sharers += usize::from(is_sharer);
        topic.subscribed += 1;
        QueueSubscription {
            hints: self.clone(),
            name: name.clone(),
            is_sharer,
            number: topic.subscribed,
            seen: topic.total,
            registered: None,
        }
    }
}

/// One waiter's interest in a lease's queue. The store's watch runs for as long as there is one.
pub(crate) struct QueueSubscription {
    hints: QueueHints,
    name: LeaseName,
    is_sharer: bool,
    number: u64,
    /// How many of the topic's hints have been looked at.
    seen: u64,
    /// What it is among the sleepers for.
    registered: Option<[Option<GrantId>; 2]>,
}

impl QueueSubscription {
    /// Marks every hint so far as seen. Call it before asking the store, whose answer covers them.
    pub(crate) fn catch_up(&mut self) {
        self.with_topic(|this, topic| {
            this.unregister(topic);
            this.seen = topic.total;
        });
    }

    /// Waits until the waiter `id`, which is just `behind` another, should ask the store again.
    pub(crate) async fn concerned(&mut self, id: GrantId, mut behind: Option<GrantId>) {
        poll_fn(|context| {
            self.with_topic(|this, topic| {
                this.unregister(topic);
                if this.has_news(topic, id, &mut behind) {
                    return Poll::Ready(());
                }
                for subject in this.registered.insert([Some(id), behind]).iter() {
                    topic.sleepers.insert((*subject, this.number), context.waker().clone());
                }
                Poll::Pending
            })
        })
        .await;
    }

    /// Looks at the new hints, and says whether one of them calls for a claim.
    fn has_news(&mut self, topic: &QueueTopic, id: GrantId, behind: &mut Option<GrantId>) -> bool {
        let unseen = topic.total - std::mem::replace(&mut self.seen, topic.total);
        let Some(start) = topic.recent.len().checked_sub(unseen as usize) else { return true };
        topic.recent.range(start..).any(|hint| match *hint {
            QueueHint::Freed => behind.is_none(),
            QueueHint::Taken => self.is_sharer && behind.is_none(),
            QueueHint::HandedOver(to) => to == id,
            QueueHint::Left(other) => *behind == Some(other),
            QueueHint::Served(other) => {
                // Only a first waiter is served, so the one behind it is first now.
                behind.take_if(|ahead| *ahead == other);
                false
            }
            QueueHint::Anything => true,
        })
    }

    fn unregister(&mut self, topic: &mut QueueTopic) {
        for subject in self.registered.take().into_iter().flatten() {
            topic.sleepers.remove(&(subject, self.number));
        }
    }

    fn with_topic<T>(&mut self, step: impl FnOnce(&mut Self, &mut QueueTopic) -> T) -> T {
        let hints = self.hints.clone();
        let mut topics = hints.0.lock();
        let topic = topics.get_mut(&self.name).expect("a topic outlives its subscribers");
        step(self, topic)
    }
}

impl Drop for QueueSubscription {
    fn drop(&mut self) {
        let hints = self.hints.clone();
        let mut topics = hints.0.lock();
        let Some(topic) = topics.get_mut(&self.name) else { return };
        self.unregister(topic);
        topic.subscribers -= 1;
        topic.sharers -= usize::from(self.is_sharer);
        if topic.subscribers == 0 {
            topics.remove(&self.name);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::QueueHint::*;
    use super::*;

    /// Says whether these hints, which overtake the store's answer, wake waiter 2 behind waiter 1.
    fn wakes(early: &[QueueHint]) -> bool {
        wakes_in(Mode::Exclusive, early)
    }

    fn wakes_in(mode: Mode, early: &[QueueHint]) -> bool {
        let hints = QueueHints::default();
        let mut subscription = hints.subscribe(&"job".parse().unwrap(), mode);
        for hint in early {
            hints.report("job", *hint);
        }
        subscription.concerned(2.into(), Some(1.into())).now_or_never().is_some()
    }

    #[test]
    fn waiter_wakes_only_for_what_concerns_it() {
        assert!(!wakes(&[Freed, Left(3.into()), HandedOver(1.into())]));
        assert!(!wakes(&[Freed, Served(1.into()), Left(1.into())]));
        assert!(wakes(&[Served(1.into()), Freed]));
        assert!(wakes(&[Left(1.into())]));
        assert!(wakes(&[HandedOver(2.into())]));
    }

    #[test]
    fn first_waiter_that_shares_wakes_for_a_new_marker() {
        assert!(wakes_in(Mode::Shared, &[Served(1.into()), Taken]));
        assert!(!wakes_in(Mode::Shared, &[Taken]));
        assert!(!wakes(&[Served(1.into()), Taken]));
    }

    #[test]
    fn waiter_that_has_missed_hints_asks() {
        assert!(!wakes(&[Freed; KEPT]));
        assert!(wakes(&[Freed; KEPT + 1]));
    }
}
