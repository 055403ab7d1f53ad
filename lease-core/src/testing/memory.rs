//! The lease class `memory`.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{broadcast, watch};

use super::memory_queue::MemoryQueue;
use crate::api::leases::Leases;
use crate::api::provider::LeaseProvider;
use crate::backend::claim::{Claim, Claimed, Queued, Renewal};
use crate::backend::factory::{Backend, LeaseFactory};
use crate::backend::format::Occupant;
use crate::backend::hints::Hints;
use crate::backend::queue::QueueSupport;
use crate::backend::revocation::Revocation;
use crate::backend::side::{SideKey, SideStore};
use crate::backend::store::LeaseStore;
use crate::backend::sweep::{Sweep, Unused};
use crate::config::Config;
use crate::config::block::Block;
use crate::types::clock::{Clock, Moment};
use crate::types::error::{Error, Result};
use crate::types::grant::{FencingToken, Grant, GrantId};
use crate::types::holder::Holder;
use crate::types::names::LeaseName;
use crate::types::waiter::Waiter;

/// A store inside this process, for testing code that uses leases.
///
/// Clones share their leases, so several providers can contend. It follows `tokio::time::pause`.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> lease_core::Result<()> {
/// use lease_core::{LossCause, MemoryStore};
///
/// let store = MemoryStore::new();
/// let guard = store.provider("jobs").get_lease("report", "jobs", "a")?.hold().await?;
/// assert!(!store.provider("jobs").get_lease("report", "jobs", "b")?.acquire().await?);
///
/// store.hang();
/// assert_eq!(guard.lost().await, LossCause::Expired); // 108 s later, on the paused clock
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct MemoryStore {
    shared: Arc<Shared>,
    condition: watch::Sender<Condition>,
}

#[derive(Debug)]
struct Shared {
    clock: Clock,
    leases: Mutex<State>,
    changes: broadcast::Sender<(LeaseName, Change)>,
}

#[derive(Clone, Copy, Debug)]
enum Change {
    Freed,
    Taken,
    WaiterLeft(GrantId),
}

#[derive(Debug, Default)]
struct State {
    records: BTreeMap<LeaseName, Record>,
    queues: BTreeMap<LeaseName, MemoryQueue>,
    side: BTreeMap<LeaseName, BTreeMap<SideKey, Occupant>>,
    last_token: u64,
    abandoned: HashSet<GrantId>,
}

#[derive(Debug)]
struct Record {
    holder: Holder,
    heartbeat: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Condition {
    Working,
    Hanging,
    Failing,
}

impl Record {
    fn live(&self, now: Moment) -> Option<Holder> {
        let expiry = self.holder.timeout.expiry(self.heartbeat);
        let expires_in = self.holder.timeout.finite().map(|_| expiry - now);
        (now < expiry).then(|| Holder { expires_in, ..self.holder.clone() })
    }
}

impl State {
    fn next_token(&mut self) -> FencingToken {
        self.last_token += 1;
        FencingToken::new(self.last_token)
    }

    fn side_record(&self, key: &SideKey) -> Option<&Occupant> {
        self.side.get(key.name())?.get(key)
    }
}

impl MemoryStore {
    /// Returns an empty store.
    pub fn new() -> Self {
        Self::on(Clock::tokio())
    }

    pub(crate) fn on(clock: Clock) -> Self {
        let changes = broadcast::Sender::new(256);
        let shared = Shared { clock, leases: Mutex::default(), changes };
        Self { shared: Arc::new(shared), condition: watch::Sender::new(Condition::Working) }
    }

    /// Returns a provider whose one block uses this store with the default timing. For other
    /// settings, [register](LeaseProvider::register) a clone under the class that the configuration
    /// names.
    pub fn provider(&self, block: &str) -> LeaseProvider {
        LeaseProvider::new(Config::from_url(block, "memory:")).register("memory", self.clone())
    }

    /// Returns leases in this store, as a process of its own would have them.
    pub fn leases(&self) -> Leases {
        self.provider("memory").leases("memory").expect("the block is valid")
    }

    /// Returns a handle on the same leases that hangs, fails and recovers on its own: one node's
    /// link.
    #[must_use]
    pub fn separate_link(&self) -> Self {
        Self { shared: Arc::clone(&self.shared), condition: watch::Sender::new(Condition::Working) }
    }

    /// Deletes a lease's record, and says whether there was one. Its holder is told at its next
    /// heartbeat.
    pub fn lose(&self, name: &str) -> bool {
        self.remove(&mut self.shared.leases.lock(), name, None)
    }

    /// Requests get no answer until [`recover`](Self::recover).
    pub fn hang(&self) {
        self.condition.send_replace(Condition::Hanging);
    }

    /// Requests fail with a transient error until [`recover`](Self::recover).
    pub fn fail(&self) {
        self.condition.send_replace(Condition::Failing);
    }

    /// Requests are answered again.
    pub fn recover(&self) {
        self.condition.send_replace(Condition::Working);
    }

    async fn reach(&self) -> Result<(MutexGuard<'_, State>, Moment)> {
        let mut condition = self.condition.subscribe();
        let answer = condition.wait_for(|now| *now != Condition::Hanging).await.map(|now| *now);
        if !matches!(answer, Ok(Condition::Working)) {
            return Err(Error::Unavailable("the in-memory store has been told to fail".into()));
        }
        Ok((self.shared.leases.lock(), self.shared.clock.now()))
    }

    fn remove(&self, leases: &mut State, name: &str, only: Option<GrantId>) -> bool {
        let is_meant = |record: &&Record| only.is_none_or(|id| id == record.holder.grant);
        let Some(record) = leases.records.get(name).filter(is_meant) else { return false };
        self.announce(&record.holder.name, Change::Freed);
        leases.records.remove(name).is_some()
    }

    fn remove_waiter(&self, leases: &mut State, name: &LeaseName, id: GrantId) {
        let Some(queue) = leases.queues.get_mut(name) else { return };
        if queue.remove(id) {
            self.announce(name, Change::WaiterLeft(id));
        }
        if queue.is_empty() {
            leases.queues.remove(name);
        }
    }

    fn announce(&self, name: &LeaseName, change: Change) {
        // An error only says that nobody is watching.
        let _ = self.shared.changes.send((name.clone(), change));
    }
}

impl LeaseProvider {
    /// Makes a provider that knows only the class `memory`, as a store of its own.
    pub fn new(config: Config) -> Self {
        Self::without_classes(config).register("memory", MemoryStore::new())
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl LeaseFactory for MemoryStore {
    fn open(&self, _: &Block) -> Result<Backend> {
        Ok(Backend::store(self.clone()))
    }
}

#[async_trait]
impl LeaseStore for MemoryStore {
    fn describe(&self) -> String {
        "the in-memory store".to_owned()
    }

    async fn claim(&self, claim: &Claim) -> Result<Claimed> {
        let (mut leases, now) = self.reach().await?;
        if leases.abandoned.contains(&claim.id) {
            return Err(Error::Unavailable("the claim came after it was abandoned".into()));
        }
        let holder = leases.records.get(&claim.name).and_then(|record| record.live(now));
        let is_ours = holder.as_ref().is_some_and(|holder| holder.grant == claim.id);
        let rival = holder.filter(|holder| !is_ours && Some(holder.grant) != claim.replaces);
        if let Some(timeout) = claim.entry_timeout.filter(|_| !is_ours) {
            let queue = leases.queues.entry(claim.name.clone()).or_default();
            let ahead = queue.keep_entry(claim, timeout, now);
            if rival.is_some() || ahead.is_some() {
                let queued = Queued::new(rival, ahead.map(|(id, _)| id), claim.sent_at);
                return Ok(queued.retrying_in(ahead.map(|(_, expires)| expires - now)).into());
            }
            self.remove_waiter(&mut leases, &claim.name, claim.id);
        } else if let Some(holder) = rival {
            return Ok(Claimed::Taken(Box::new(holder)));
        }
        let token = leases.next_token();
        let grant = Grant { name: claim.name.clone(), id: claim.id, token };
        let since = Some(SystemTime::now());
        let holder = Holder::new(grant, claim.owner.clone(), claim.timeout);
        let holder = Holder { note: claim.note.clone(), since, last_heartbeat: since, ..holder };
        leases.records.insert(claim.name.clone(), Record { holder, heartbeat: now });
        self.announce(&claim.name, Change::Taken);
        Ok(Claimed::Granted { token, counted_from: claim.sent_at })
    }

    async fn renew(&self, grants: &[Grant], sent_at: Moment) -> Result<Vec<Renewal>> {
        let (mut leases, now) = self.reach().await?;
        let renew = |grant: &Grant| match leases.records.get_mut(&grant.name) {
            Some(record) if record.holder.grant == grant.id => {
                record.heartbeat = now;
                record.holder.last_heartbeat = Some(SystemTime::now());
                Renewal::Renewed { counted_from: sent_at }
            }
            other => Renewal::Gone { successor: other.map(|record| record.holder.owner.clone()) },
        };
        Ok(grants.iter().map(renew).collect())
    }

    async fn release(&self, grant: &Grant) -> Result<bool> {
        let (mut leases, _) = self.reach().await?;
        Ok(self.remove(&mut leases, grant.name.as_str(), Some(grant.id)))
    }

    async fn revoke(&self, Revocation { grant, placeholder }: &Revocation) -> Result<bool> {
        let (mut leases, _) = self.reach().await?;
        let record = leases.records.get_mut(&grant.name);
        let Some(record) = record.filter(|record| record.holder.grant == grant.id) else {
            return Ok(false);
        };
        record.holder = placeholder.clone().into_holder(&grant.name, grant.token);
        self.announce(&grant.name, Change::Taken);
        Ok(true)
    }

    async fn abandon(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        let (mut leases, _) = self.reach().await?;
        self.remove_waiter(&mut leases, name, id);
        self.remove(&mut leases, name.as_str(), Some(id));
        leases.abandoned.insert(id);
        Ok(())
    }

    fn queue_support(&self) -> QueueSupport {
        QueueSupport::Ordered
    }

    async fn leave(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        let (mut leases, _) = self.reach().await?;
        self.remove_waiter(&mut leases, name, id);
        Ok(())
    }

    async fn waiters(&self, name: &LeaseName) -> Result<Vec<Waiter>> {
        let (leases, now) = self.reach().await?;
        Ok(leases.queues.get(name).map(|queue| queue.waiters(now)).unwrap_or_default())
    }

    fn side_store(&self) -> Option<&dyn SideStore> {
        Some(self)
    }

    async fn lookup(&self, name: &LeaseName) -> Result<Option<Holder>> {
        let (leases, now) = self.reach().await?;
        Ok(leases.records.get(name).and_then(|record| record.live(now)))
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Holder>> {
        let (leases, now) = self.reach().await?;
        let matching = leases.records.iter().filter(|(name, _)| name.as_str().starts_with(prefix));
        Ok(matching.filter_map(|(_, record)| record.live(now)).collect())
    }

    async fn find_unused(&self, sweep: &Sweep) -> Result<Unused> {
        let (mut leases, now) = self.reach().await?;
        leases.queues.retain(|_, queue| {
            queue.remove_expired(now);
            !queue.is_empty()
        });
        let matching =
            leases.records.iter().filter(|(it, _)| it.as_str().starts_with(&sweep.prefix));
        let expired = matching.filter(|(_, record)| record.live(now).is_none());
        Ok(Unused { names: expired.map(|(name, _)| name.clone()).collect(), undecided_for: None })
    }

    async fn remove_unused(&self, _: &Sweep, names: &[LeaseName]) -> Result<usize> {
        let (mut leases, now) = self.reach().await?;
        let before = leases.records.len();
        for name in names {
            if leases.records.get(name).is_some_and(|record| record.live(now).is_none()) {
                leases.records.remove(name);
            }
        }
        Ok(before - leases.records.len())
    }

    async fn watch(&self, hints: &Hints) -> Result<()> {
        let mut changes = self.shared.changes.subscribe();
        hints.anything_changed();
        // A receiver that fell behind ends here, and the engine subscribes again.
        while let Ok((name, change)) = changes.recv().await {
            match change {
                Change::Freed => hints.freed(name.as_str()),
                Change::Taken => hints.taken(name.as_str()),
                Change::WaiterLeft(id) => hints.waiter_left(name.as_str(), id),
            }
        }
        Ok(())
    }

    fn clock(&self) -> Clock {
        self.shared.clock
    }
}

#[async_trait]
impl SideStore for MemoryStore {
    async fn replace_grant(
        &self,
        name: &LeaseName,
        id: GrantId,
        successor: &Occupant,
    ) -> Result<bool> {
        let (mut leases, now) = self.reach().await?;
        let Some(record) = leases.records.get_mut(name).filter(|it| it.holder.grant == id) else {
            return Ok(false);
        };
        let holder = successor.clone().into_holder(name, record.holder.token);
        *record = Record { holder, heartbeat: now };
        self.announce(name, Change::Taken);
        Ok(true)
    }

    async fn first_waiters(&self, name: &LeaseName, most: usize) -> Result<Vec<GrantId>> {
        let (leases, _) = self.reach().await?;
        Ok(leases.queues.get(name).into_iter().flat_map(MemoryQueue::ids).take(most).collect())
    }

    async fn read(&self, key: &SideKey) -> Result<Option<Occupant>> {
        Ok(self.reach().await?.0.side_record(key).cloned())
    }

    async fn write(
        &self,
        key: &SideKey,
        expected: Option<GrantId>,
        occupant: &Occupant,
    ) -> Result<Option<FencingToken>> {
        let (mut leases, _) = self.reach().await?;
        if leases.side_record(key).map(|stored| stored.grant) != expected {
            return Ok(None);
        }
        let token = Some(occupant.token.unwrap_or_else(|| leases.next_token()));
        let records = leases.side.entry(key.name().clone()).or_default();
        records.insert(key.clone(), Occupant { token, ..occupant.clone() });
        Ok(token)
    }

    async fn remove(&self, key: &SideKey, expected: Option<GrantId>) -> Result<bool> {
        let (mut leases, _) = self.reach().await?;
        let Some(records) = leases.side.get_mut(key.name()) else { return Ok(true) };
        if records.get(key).zip(expected).is_some_and(|(stored, id)| stored.grant != id) {
            return Ok(false);
        }
        records.remove(key);
        if records.is_empty() {
            leases.side.remove(key.name());
        }
        Ok(true)
    }

    async fn list(&self, name: Option<&LeaseName>) -> Result<Vec<SideKey>> {
        let (leases, _) = self.reach().await?;
        let records: Vec<_> = match name {
            Some(name) => leases.side.get(name).into_iter().collect(),
            None => leases.side.values().collect(),
        };
        Ok(records.into_iter().flat_map(BTreeMap::keys).cloned().collect())
    }
}
