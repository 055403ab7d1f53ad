//! The `Lease` level: a lease with its own deadline and heartbeats, and switches that break it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use lease_core::backend::{
    Backend, Block, Claim, Claimed, Grant, LeaseFactory, LeaseStore, Renewal,
};
use lease_core::{
    Error, FencingToken, GrantId, Lease, LeaseName, LeaseSettings, LossCallback, LossCause,
    MemoryStore, Moment, OwnerName, Result, async_trait,
};
use lease_testkit::{Access, Fixture, Link, conformance};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    FlagForACheck,
    DeadlineFromTheReply,
    NoSafetyMargin,
    MissingCallback,
    CountedReentry,
    ErrorAsRefusal,
    AlwaysReclaims,
    FightsBack,
    GivesUpAtOnce,
    NoCleanUp,
}

/// It reaches its store through `LeaseStore` only because that is the client at hand.
#[derive(Clone)]
struct HandWritten {
    settings: LeaseSettings,
    store: Arc<dyn LeaseStore>,
    flaw: Option<Flaw>,
    state: Arc<Mutex<State>>,
    /// Shared by the provider's instances.
    have_held: Arc<Mutex<HashSet<(LeaseName, OwnerName)>>>,
    /// Free while no claim or release of this instance is unsettled.
    turn: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
struct State {
    held: Option<(Grant, Moment)>,
    callback: Option<LossCallback>,
    entries: u32,
}

/// Frees a grant, or voids a claim, when dropped; and keeps the turn until that has worked.
struct Unsettled(Option<(HandWritten, GrantId, tokio::sync::OwnedMutexGuard<()>)>);

impl Drop for Unsettled {
    fn drop(&mut self) {
        let Some((lease, id, turn)) = self.0.take().filter(|it| !it.0.has(Flaw::NoCleanUp)) else {
            return;
        };
        tokio::spawn(async move {
            while lease.ask(lease.store.abandon(&lease.settings.name, id)).await.is_err() {
                sleep(lease.interval()).await;
            }
            drop(turn);
        });
    }
}

impl HandWritten {
    fn has(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }

    fn now(&self) -> Moment {
        self.store.clock().now()
    }

    fn interval(&self) -> Duration {
        self.settings.timeouts.heartbeat_interval()
    }

    fn deadline(&self, sent_at: Moment) -> Moment {
        let start = if self.has(Flaw::DeadlineFromTheReply) { self.now() } else { sent_at };
        let tenths = if self.has(Flaw::NoSafetyMargin) { 10 } else { 9 };
        let ttl = self.settings.timeouts.heartbeat_timeout().finite();
        ttl.map_or(Moment::NEVER, |ttl| start + ttl * tenths / 10)
    }

    async fn ask<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.ask_within(self.settings.timeouts.operation_timeout(), call).await
    }

    async fn ask_within<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        timeout(limit, call).await.unwrap_or_else(|_| {
            self.store.unanswered(limit);
            Err(Error::Timeout("no answer".into()))
        })
    }

    async fn claim(&self) -> Result<bool> {
        let turn = Arc::clone(&self.turn).lock_owned().await;
        let LeaseSettings { name, owner, timeouts, .. } = self.settings.clone();
        let key = (name.clone(), owner.clone());
        let mut claim = Claim::new(name, owner, timeouts.heartbeat_timeout(), self.now());
        let id = claim.id;
        let mut unsettled = Unsettled(Some((self.clone(), id, turn)));
        let is_new = self.has(Flaw::FightsBack) || !self.have_held.lock().contains(&key);
        let reclaims = is_new && (self.settings.reclaim || self.has(Flaw::AlwaysReclaims));
        let token = loop {
            match self.ask(self.store.claim(&claim)).await? {
                Claimed::Granted { token, .. } => break token,
                Claimed::Taken(it) if it.owner == claim.owner && reclaims => {
                    claim.replaces = Some(it.grant)
                }
                Claimed::Taken(it) if it.owner == claim.owner && it.timeout.finite().is_none() => {
                    return Err(Error::Config("the holder has this name; see `reclaim`".into()));
                }
                _ => return Ok(unsettled.0.take().is_none()),
            }
        };
        let grant = Grant { name: claim.name, id, token };
        let deadline = self.deadline(claim.sent_at);
        if self.now() >= deadline {
            return Err(Error::Timeout("the grant came too late".into()));
        }
        unsettled.0 = None;
        self.have_held.lock().insert(key);
        *self.state.lock() = State { held: Some((grant.clone(), deadline)), ..State::default() };
        tokio::spawn(self.clone().keep(grant));
        Ok(true)
    }

    async fn keep(self, grant: Grant) {
        let is_ours = |held: &(Grant, Moment)| held.0 == grant;
        let cause = loop {
            let Some((_, deadline)) = self.state.lock().held.clone().filter(is_ours) else {
                return;
            };
            let beat = async {
                sleep(self.interval()).await;
                let sent_at = self.now();
                let grants = [grant.clone()];
                (
                    sent_at,
                    self.ask_within(self.interval() * 2, self.store.renew(&grants, sent_at)).await,
                )
            };
            let Ok((sent_at, renewals)) = timeout(deadline - self.now(), beat).await else {
                break LossCause::Expired;
            };
            match renewals.as_deref() {
                Ok([Renewal::Gone { successor }])
                    if successor.as_ref() == Some(&self.settings.owner) =>
                {
                    break LossCause::Superseded;
                }
                Ok([Renewal::Gone { .. }]) => break LossCause::Removed,
                Ok(_) if self.now() < deadline => {
                    if let Some(held) = &mut self.state.lock().held
                        && is_ours(held)
                    {
                        held.1 = self.deadline(sent_at);
                    }
                }
                Err(_) if self.has(Flaw::GivesUpAtOnce) => break LossCause::Expired,
                _ => {}
            }
        };
        let callback = {
            let mut state = self.state.lock();
            state.held.take_if(|it| is_ours(it)).and_then(|_| state.callback.take())
        };
        if let Some(callback) = callback
            && !self.has(Flaw::MissingCallback)
        {
            callback(cause);
        }
    }
}

#[async_trait]
impl Lease for HandWritten {
    fn settings(&self) -> &LeaseSettings {
        &self.settings
    }

    async fn acquire(&self) -> Result<bool> {
        let acquired = if self.check_lease() { Ok(true) } else { self.claim().await };
        let acquired = acquired
            .or_else(|e| if self.has(Flaw::ErrorAsRefusal) { Ok(false) } else { Err(e) })?;
        self.state.lock().entries += u32::from(acquired);
        Ok(acquired)
    }

    async fn acquire_with_callback(&self, callback: LossCallback) -> Result<bool> {
        let acquired = self.acquire().await?;
        if acquired {
            self.state.lock().callback = Some(callback);
        }
        Ok(acquired)
    }

    async fn release(&self) -> Result<bool> {
        let held = {
            let mut state = self.state.lock();
            if self.has(Flaw::CountedReentry) && state.entries > 1 {
                state.entries -= 1;
                return Ok(true);
            }
            std::mem::take(&mut *state).held
        };
        let turn = Arc::clone(&self.turn).lock_owned().await;
        let Some((grant, _)) = held else { return Ok(false) };
        let mut unsettled = Unsettled(Some((self.clone(), grant.id, turn)));
        self.ask(self.store.release(&grant)).await.inspect(|_| unsettled.0 = None)
    }

    fn check_lease(&self) -> bool {
        let state = self.state.lock();
        state
            .held
            .as_ref()
            .is_some_and(|(_, deadline)| self.has(Flaw::FlagForACheck) || self.now() < *deadline)
    }

    fn token(&self) -> Result<FencingToken> {
        self.state.lock().held.as_ref().map(|(grant, _)| grant.token).ok_or(Error::NotHeld)
    }
}

pub(crate) struct OwnLease {
    pub(crate) defect: Option<Flaw>,
    pub(crate) store: MemoryStore,
}

#[async_trait]
impl Fixture for OwnLease {
    async fn access(&self, link: &Link) -> Access {
        let flaw = self.defect;
        let client = link.wrap(self.store.clone());
        Access::new(move |block: &Block| {
            let Backend::Store(store) = client.open(block)? else { unreachable!() };
            let have_held = Arc::default();
            Ok(Backend::leases(move |settings| {
                let store = Arc::clone(&store);
                let have_held = Arc::clone(&have_held);
                Ok(HandWritten {
                    settings,
                    store,
                    flaw,
                    have_held,
                    state: Arc::default(),
                    turn: Arc::default(),
                })
            }))
        })
    }

    fn follows_paused_clock(&self) -> bool {
        true
    }

    async fn wipe(&self) {
        assert!(self.store.lose("job"));
    }

    async fn delete_record(&self, name: &str) {
        assert!(self.store.lose(name));
    }
}

conformance!(suite, OwnLease { defect: None, store: MemoryStore::new() }, lacks: [
    Inspection = "a hand-written lease has no look-ups",
    Hints = "a hand-written lease is polled",
    Restart = "the store lives in the test's own process",
    Damage = "its records are never serialized",
]);
