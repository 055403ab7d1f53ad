//! Wakes those who wait on a lease when the store says that it changed.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedMutexGuard, watch};

use super::queue_hints::{QueueHint, QueueHints, QueueSubscription};
use crate::types::grant::GrantId;
use crate::types::mode::Mode;
use crate::types::names::LeaseName;

/// Receives a store's reports of changes.
///
/// A hint only makes a waiter ask sooner. It never decides who holds, and it does no harm if it is
/// missing, late or repeated.
#[derive(Clone)]
pub struct Hints(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// The store's watch stands.
    is_watching: AtomicBool,
    topics: Mutex<Topics>,
    queues: QueueHints,
    subscribed: Notify,
}

#[derive(Default)]
struct Topics {
    names: HashMap<LeaseName, NameTopic>,
    /// There are few of these.
    prefixes: HashMap<String, watch::Sender<HintCounts>>,
}

#[derive(Default)]
struct NameTopic {
    counts: watch::Sender<HintCounts>,
    /// Of the waiters outside the queue, only the one who has this lock answers hints. In it is the
    /// number of `freed` hints that a claim has answered.
    first_waiter: Arc<tokio::sync::Mutex<u64>>,
}

/// How many hints a topic has had.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct HintCounts {
    freed: u64,
    taken: u64,
}

/// What a subscriber wants to hear of.
#[derive(Clone)]
pub(crate) enum Topic {
    Name(LeaseName),
    Prefix(String),
}

impl Topics {
    fn matching<'a>(
        &'a self,
        name: &'a str,
    ) -> impl Iterator<Item = &'a watch::Sender<HintCounts>> {
        let exact = self.names.get(name).map(|topic| &topic.counts);
        let prefixes = self.prefixes.iter().filter(move |(prefix, _)| name.starts_with(*prefix));
        exact.into_iter().chain(prefixes.map(|(_, counts)| counts))
    }
}

impl Hints {
    /// Reports that this lease may be free now.
    pub fn freed(&self, name: &str) {
        self.0.queues.report(name, QueueHint::Freed);
        for counts in self.0.topics.lock().matching(name) {
            counts.send_modify(|counts| counts.freed += 1);
        }
    }

    /// Reports that this lease may have a new holder. Holder streams look again; exclusive waiters
    /// sleep on.
    pub fn taken(&self, name: &str) {
        self.0.queues.report(name, QueueHint::Taken);
        for counts in self.0.topics.lock().matching(name) {
            counts.send_modify(|counts| counts.taken += 1);
        }
    }

    /// Reports that a release has written a grant for the waiter with this id.
    pub fn handed_over(&self, name: &str, id: GrantId) {
        self.0.queues.report(name, QueueHint::HandedOver(id));
    }

    /// Reports that the waiter with this id has got the lease. The one behind it then takes itself
    /// for the first, without asking.
    pub fn waiter_served(&self, name: &str, id: GrantId) {
        self.0.queues.report(name, QueueHint::Served(id));
    }

    /// Reports that the entry with this id is gone. The waiter behind it asks where it stands.
    pub fn waiter_left(&self, name: &str, id: GrantId) {
        self.0.queues.report(name, QueueHint::Left(id));
    }

    /// Says whether this client has a waiter in the lease's queue, or a former one that holds it.
    pub fn has_waiter(&self, name: &str) -> bool {
        self.0.queues.is_wanted(name)
    }

    /// Returns the bytes that start each name which this client follows, or waits for outside its queue.
    /// It is for a store that notifies only on request, and is `None` if there is no such name.
    pub fn wanted_prefix(&self) -> Option<Vec<u8>> {
        let topics = self.0.topics.lock();
        let names = topics.names.keys().map(LeaseName::as_str);
        let texts = names.chain(topics.prefixes.keys().map(String::as_str));
        texts.map(str::as_bytes).reduce(common_prefix).map(<[u8]>::to_vec)
    }

    /// Waits until the [wanted prefix](Self::wanted_prefix) may cover more than after the last call.
    pub async fn more_wanted(&self) {
        self.0.subscribed.notified().await;
    }

    /// Reports that the watch stands, and that any lease may have changed before it did.
    pub fn anything_changed(&self) {
        self.0.is_watching.store(true, Relaxed);
        self.0.queues.wake_all();
        self.wake_prefixes();
        for topic in self.0.topics.lock().names.values() {
            topic.counts.send_modify(|counts| counts.freed += 1);
        }
    }

    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    /// Reports that this client has freed the lease, unless the store will say so itself.
    pub(crate) fn freed_here(&self, name: &LeaseName) {
        if !self.is_watching() {
            self.freed(name.as_str());
        }
    }

    /// Reports that a waiter of this client is gone from its queue, unless the store will say so.
    pub(crate) fn left_here(&self, name: &LeaseName, id: GrantId) {
        if !self.is_watching() {
            self.waiter_left(name.as_str(), id);
        }
    }

    pub(super) fn wake_prefixes(&self) {
        for counts in self.0.topics.lock().prefixes.values() {
            counts.send_modify(|counts| counts.taken += 1);
        }
    }

    /// Says whether anybody follows this lease, or waits for it outside its queue.
    pub(crate) fn is_wanted(&self, name: &LeaseName) -> bool {
        self.0.topics.lock().matching(name.as_str()).next().is_some()
    }

    /// Returns how many prefixes are followed.
    pub(crate) fn count_prefixes(&self) -> usize {
        self.0.topics.lock().prefixes.len()
    }

    pub(crate) fn has_subscribers(&self) -> bool {
        let topics = self.0.topics.lock();
        !topics.names.is_empty() || !topics.prefixes.is_empty() || self.0.queues.has_subscribers()
    }

    pub(crate) fn is_watching(&self) -> bool {
        self.0.is_watching.load(Relaxed)
    }

    /// Notes that the watch has ended, and says whether it had stood.
    pub(crate) fn watch_ended(&self) -> bool {
        self.0.is_watching.swap(false, Relaxed)
    }

    /// Collects the hints for a waiter in a lease's queue from now on.
    pub(crate) fn subscribe_to_queue(&self, name: &LeaseName, mode: Mode) -> QueueSubscription {
        self.0.queues.subscribe(name, mode)
    }

    /// Counts a topic's hints from now on.
    pub(crate) fn subscribe(&self, topic: Topic) -> Subscription {
        let mut topics = self.0.topics.lock();
        let mut first_waiter = None;
        let counts = match topic.clone() {
            Topic::Name(name) => {
                let topic = topics.names.entry(name).or_default();
                first_waiter = Some(Arc::clone(&topic.first_waiter));
                topic.counts.subscribe()
            }
            Topic::Prefix(prefix) => topics.prefixes.entry(prefix).or_default().subscribe(),
        };
        self.0.subscribed.notify_one();
        let seen = *counts.borrow();
        Subscription {
            hints: self.clone(),
            topic,
            counts: Some(counts),
            seen,
            first_waiter,
            as_first: None,
        }
    }
}

fn common_prefix<'a>(one: &'a [u8], other: &'a [u8]) -> &'a [u8] {
    let length = one.iter().zip(other).take_while(|(a, b)| a == b).count();
    &one[..length]
}

impl std::fmt::Debug for Hints {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Hints").finish_non_exhaustive()
    }
}

/// One waiter's, or one holder stream's, interest in a topic.
pub(crate) struct Subscription {
    hints: Hints,
    topic: Topic,
    /// Taken when the subscription is dropped.
    counts: Option<watch::Receiver<HintCounts>>,
    seen: HintCounts,
    first_waiter: Option<Arc<tokio::sync::Mutex<u64>>>,
    /// That lock, once this is the first waiter.
    as_first: Option<OwnedMutexGuard<u64>>,
}

impl Subscription {
    /// Marks every hint so far as seen. Call it before asking the store, whose answer covers them.
    pub(crate) fn catch_up(&mut self) {
        if let Some(counts) = &self.counts {
            self.seen = *counts.borrow();
        }
    }

    /// Notes that the store has answered, so that the next waiter does not ask for the same hints.
    pub(crate) fn answered(&mut self) {
        if let Some(answered) = &mut self.as_first {
            **answered = self.seen.freed;
        }
    }

    /// Waits until this is the first waiter, and the lease may be free.
    pub(crate) async fn freed(&mut self) {
        if let (None, Some(lock)) = (&self.as_first, &self.first_waiter) {
            let answered = self.as_first.insert(Arc::clone(lock).lock_owned().await);
            self.seen.freed = self.seen.freed.max(**answered);
        }
        self.wait(|seen, now| seen.freed != now.freed).await;
    }

    /// Waits for any hint.
    pub(crate) async fn changed(&mut self) {
        self.wait(|seen, now| seen != now).await;
    }

    async fn wait(&mut self, is_new: fn(HintCounts, HintCounts) -> bool) {
        if let Some(counts) = &mut self.counts {
            // The sender lives as long as any receiver.
            let _ = counts.wait_for(|now| is_new(self.seen, *now)).await;
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut topics = self.hints.0.topics.lock();
        self.counts = None;
        match &self.topic {
            Topic::Name(name) => {
                if topics.names.get(name).is_some_and(|topic| topic.counts.is_closed()) {
                    topics.names.remove(name);
                }
            }
            Topic::Prefix(_) => topics.prefixes.retain(|_, counts| !counts.is_closed()),
        }
    }
}
