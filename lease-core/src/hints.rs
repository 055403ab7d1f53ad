//! Wakes those who wait on a lease when the store says that it changed.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, watch};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::runtime::Client;
use crate::{Backoff, Error, LeaseName, TimeoutSettings};

/// How long the store's watch may outlive the last waiter, so that a run of waits shares one.
const LINGER: Duration = Duration::from_secs(5);

/// Where a store reports changes. A hint only makes a waiter ask sooner: it never decides who holds,
/// and it does no harm if it is missing, late or repeated.
#[derive(Clone)]
pub struct Hints(Arc<Shared>);

struct Shared {
    client: Arc<Client>,
    timeouts: TimeoutSettings,
    flowing: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    names: HashMap<LeaseName, (watch::Sender<Counts>, Front)>,
    /// There are few of these.
    prefixes: HashMap<String, watch::Sender<Counts>>,
    task: Option<JoinHandle<()>>,
}

impl State {
    fn topics<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a watch::Sender<Counts>> {
        let prefixes = self.prefixes.iter().filter(move |(prefix, _)| name.starts_with(*prefix));
        self.names
            .get(name)
            .map(|(topic, _)| topic)
            .into_iter()
            .chain(prefixes.map(|(_, topic)| topic))
    }
}

/// What a subscriber wants to hear of.
#[derive(Clone)]
pub(crate) enum Topic {
    Name(LeaseName),
    Prefix(String),
}

/// Of a block's waiters on one name, only the one who has this lock answers hints. In it is the number
/// of `freed` hints that a claim has answered.
type Front = Arc<tokio::sync::Mutex<u64>>;

/// How many hints a name has had.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Counts {
    freed: u64,
    taken: u64,
}

impl Hints {
    /// This lease may be free now.
    pub fn freed(&self, name: &str) {
        for topic in self.0.state.lock().topics(name) {
            topic.send_modify(|counts| counts.freed += 1);
        }
    }

    /// This lease may have a new holder. Holder streams look again; waiters sleep on.
    pub fn taken(&self, name: &str) {
        for topic in self.0.state.lock().topics(name) {
            topic.send_modify(|counts| counts.taken += 1);
        }
    }

    /// Any lease may have changed, and hints flow from now on.
    pub fn anything_changed(&self) {
        self.0.flowing.store(true, Relaxed);
        self.wake_all();
    }

    pub(crate) fn new(client: Arc<Client>, timeouts: TimeoutSettings) -> Self {
        Self(Arc::new(Shared { client, timeouts, flowing: false.into(), state: Mutex::default() }))
    }

    /// This block has freed the lease. That is news only if the store will not say so itself.
    pub(crate) fn freed_here(&self, name: &LeaseName) {
        if !self.are_flowing() {
            self.freed(name.as_str());
        }
    }

    pub(crate) fn is_wanted(&self, name: &LeaseName) -> bool {
        self.0.state.lock().topics(name.as_str()).next().is_some()
    }

    pub(crate) fn are_flowing(&self) -> bool {
        self.0.flowing.load(Relaxed)
    }

    /// Counts hints from now on. It costs the store nothing until the subscriber waits.
    pub(crate) fn subscribe(&self, topic: Topic) -> Subscription {
        let mut state = self.0.state.lock();
        let (counts, queue) = match topic.clone() {
            Topic::Name(name) => {
                let (counts, front) = state.names.entry(name).or_default();
                (counts.subscribe(), Some(Arc::clone(front)))
            }
            Topic::Prefix(prefix) => (state.prefixes.entry(prefix).or_default().subscribe(), None),
        };
        let seen = *counts.borrow();
        Subscription { hints: self.clone(), topic, counts: Some(counts), seen, queue, front: None }
    }

    pub(crate) fn stop(&self) {
        if let Some(task) = self.0.state.lock().task.take() {
            task.abort();
        }
    }

    pub(crate) fn wake_prefixes(&self) {
        for topic in self.0.state.lock().prefixes.values() {
            topic.send_modify(|counts| counts.taken += 1);
        }
    }

    fn wake_all(&self) {
        self.wake_prefixes();
        for (topic, _) in self.0.state.lock().names.values() {
            topic.send_modify(|counts| counts.freed += 1);
        }
    }

    fn start(&self) {
        let mut state = self.0.state.lock();
        if state.task.as_ref().is_none_or(JoinHandle::is_finished) {
            self.0.flowing.store(false, Relaxed);
            let hints = self.clone();
            state.task = Some(tokio::spawn(async move {
                tokio::select! {
                    () = hints.keep_watching() => {}
                    () = hints.nobody_waits() => {}
                }
            }));
        }
    }

    async fn keep_watching(&self) {
        let mut backoff =
            Backoff::new(Duration::from_millis(40), self.0.timeouts.operation_timeout());
        loop {
            match self.0.client.store.watch(self).await {
                Err(Error::Unsupported(_)) => return std::future::pending().await,
                Err(error) => tracing::debug!("change hints broke off: {error}"),
                Ok(()) => {}
            }
            if self.0.flowing.swap(false, Relaxed) {
                backoff.reset();
            }
            sleep(backoff.next_delay()).await;
        }
    }

    async fn nobody_waits(&self) {
        loop {
            sleep(LINGER).await;
            let mut state = self.0.state.lock();
            if state.names.is_empty() && state.prefixes.is_empty() {
                // Under the lock, so that the next waiter starts a new task.
                self.0.flowing.store(false, Relaxed);
                state.task = None;
                return;
            }
        }
    }
}

impl std::fmt::Debug for Hints {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Hints").finish_non_exhaustive()
    }
}

pub(crate) struct Subscription {
    hints: Hints,
    topic: Topic,
    /// Taken when the subscription is dropped.
    counts: Option<watch::Receiver<Counts>>,
    seen: Counts,
    queue: Option<Front>,
    front: Option<OwnedMutexGuard<u64>>,
}

impl Subscription {
    /// Call before asking the store, whose answer covers every hint so far.
    pub(crate) fn catch_up(&mut self) {
        if let Some(counts) = &self.counts {
            self.seen = *counts.borrow();
        }
    }

    /// Call once the store has answered, so that the next in line does not ask for the same hints.
    pub(crate) fn answered(&mut self) {
        if let Some(front) = &mut self.front {
            **front = self.seen.freed;
        }
    }

    pub(crate) async fn freed(&mut self) {
        if let (None, Some(queue)) = (&self.front, &self.queue) {
            self.hints.start();
            let front = self.front.insert(Arc::clone(queue).lock_owned().await);
            self.seen.freed = self.seen.freed.max(**front);
        }
        self.wait(|seen, now| seen.freed != now.freed).await;
    }

    pub(crate) async fn changed(&mut self) {
        self.wait(|seen, now| seen != now).await;
    }

    async fn wait(&mut self, is_news: fn(Counts, Counts) -> bool) {
        self.hints.start();
        if let Some(counts) = &mut self.counts {
            // The sender lives as long as any receiver.
            let _ = counts.wait_for(|now| is_news(self.seen, *now)).await;
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut state = self.hints.0.state.lock();
        self.counts = None;
        match &self.topic {
            Topic::Name(name)
                if state.names.get(name).is_some_and(|(topic, _)| topic.is_closed()) =>
            {
                state.names.remove(name);
            }
            Topic::Name(_) => {}
            Topic::Prefix(_) => state.prefixes.retain(|_, topic| !topic.is_closed()),
        }
    }
}
