//! A [`Link`] around a store that is in this process.

use std::future::pending;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use lease_core::backend::{
    Applied, Backend, Batch, Block, Claim, Claimed, Grant, Hints, LeaseFactory, LeaseStore, Pace,
    QueueSupport, Renewal, Revocation, SideStore, Sweep, Unused,
};
use lease_core::{
    Clock, EndpointHealth, Error, GrantId, Holder, LeaseName, Moment, Result, Waiter, async_trait,
};
use tokio::time::sleep;

use crate::Link;
use crate::link::{Fault, Wire};

impl Link {
    /// Puts the link between the engine and each [`LeaseStore`] that `factory` opens.
    pub fn wrap<F: LeaseFactory>(&self, factory: F) -> impl LeaseFactory + use<F> {
        WrappedFactory { factory, wire: self.wire.clone() }
    }
}

struct WrappedFactory<F> {
    factory: F,
    wire: Wire,
}

impl<F: LeaseFactory> LeaseFactory for WrappedFactory<F> {
    fn open(&self, block: &Block) -> Result<Backend> {
        match self.factory.open(block)? {
            Backend::Store(store) => Ok(Backend::store(Wrapped::new(store, self.wire.clone()))),
            _ => panic!("a link wraps a store; give a hand-written lease a proxy"),
        }
    }

    fn keys(&self) -> &[&str] {
        self.factory.keys()
    }
}

pub(crate) struct Wrapped<S: ?Sized> {
    pub(crate) store: Arc<S>,
    wire: Wire,
    /// Stands for a connection: it changes when the engine says that a request went unanswered.
    connection: AtomicU64,
}

impl<S: ?Sized> Wrapped<S> {
    pub(crate) fn new(store: Arc<S>, wire: Wire) -> Self {
        Self { store, connection: wire.connect().into(), wire }
    }

    /// Sends a request through the link. As on a network, a request that has been sent goes on even
    /// if its sender gives up.
    pub(crate) async fn send<T: Send + 'static, F>(
        &self,
        request: impl FnOnce(Arc<S>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let cut = || Err(Error::Unavailable("the link is cut".into()));
        let wire = self.wire.clone();
        let connection = self.connection.load(Relaxed);
        let state = wire.state();
        let request = request(Arc::clone(&self.store));
        let held = (connection <= state.held_up_to).then(|| wire.held.token());
        let reply = match state.fault {
            Fault::Cut => return cut(),
            Fault::BlackHole => pending().await,
            Fault::None | Fault::LoseReplies if held.is_none() => request.await,
            fault => {
                let travel = tokio::spawn(async move {
                    if let Fault::Delay { requests, .. } = fault {
                        sleep(requests).await;
                    }
                    wire.until(|state| connection > state.held_up_to).await;
                    let _held = held;
                    request.await
                });
                travel.await.unwrap()
            }
        };
        match self.wire.state().fault {
            Fault::None => {}
            Fault::Cut => return cut(),
            Fault::BlackHole | Fault::LoseReplies => pending().await,
            Fault::Delay { replies, .. } => sleep(replies).await,
        }
        reply
    }

    /// Runs a watch for as long as the link has no fault.
    pub(crate) async fn listen(&self, watch: impl Future<Output = Result<()>>) -> Result<()> {
        tokio::select! {
            biased;
            () = self.wire.until(|state| state.fault != Fault::None) => Ok(()),
            result = watch => result,
        }
    }

    pub(crate) fn reconnect(&self) {
        self.connection.store(self.wire.connect(), Relaxed);
    }
}

#[async_trait]
impl LeaseStore for Wrapped<dyn LeaseStore> {
    fn describe(&self) -> String {
        self.store.describe()
    }

    async fn claim(&self, claim: &Claim) -> Result<Claimed> {
        let claim = claim.clone();
        self.send(|store| async move { store.claim(&claim).await }).await
    }

    async fn renew(&self, grants: &[Grant], sent_at: Moment) -> Result<Vec<Renewal>> {
        let grants = grants.to_vec();
        self.send(|store| async move { store.renew(&grants, sent_at).await }).await
    }

    async fn release(&self, grant: &Grant) -> Result<bool> {
        let grant = grant.clone();
        self.send(|store| async move { store.release(&grant).await }).await
    }

    async fn abandon(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        let name = name.clone();
        self.send(|store| async move { store.abandon(&name, id).await }).await
    }

    async fn lookup(&self, name: &LeaseName) -> Result<Option<Holder>> {
        let name = name.clone();
        self.send(|store| async move { store.lookup(&name).await }).await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Holder>> {
        let prefix = prefix.to_owned();
        self.send(|store| async move { store.list(&prefix).await }).await
    }

    async fn list_again(&self, prefix: &str) -> Result<Vec<Holder>> {
        let prefix = prefix.to_owned();
        self.send(|store| async move { store.list_again(&prefix).await }).await
    }

    fn max_batch(&self) -> NonZeroUsize {
        self.store.max_batch()
    }

    async fn apply(&self, batch: &Batch<'_>) -> Result<Applied> {
        let claims: Vec<_> = batch.claims.iter().copied().cloned().collect();
        let releases: Vec<_> = batch.releases.iter().copied().cloned().collect();
        self.send(|store| async move {
            store.apply(&Batch::new(claims.iter().collect(), releases.iter().collect())).await
        })
        .await
    }

    fn queue_support(&self) -> QueueSupport {
        self.store.queue_support()
    }

    async fn leave(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        let name = name.clone();
        self.send(|store| async move { store.leave(&name, id).await }).await
    }

    async fn leave_as_holder(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        let name = name.clone();
        self.send(|store| async move { store.leave_as_holder(&name, id).await }).await
    }

    async fn waiters(&self, name: &LeaseName) -> Result<Vec<Waiter>> {
        let name = name.clone();
        self.send(|store| async move { store.waiters(&name).await }).await
    }

    fn side_store(&self) -> Option<&dyn SideStore> {
        self.store.side_store().and(Some(self))
    }

    fn grant_id(&self, random: GrantId) -> GrantId {
        self.store.grant_id(random)
    }

    async fn find_unused(&self, sweep: &Sweep) -> Result<Unused> {
        let sweep = sweep.clone();
        self.send(|store| async move { store.find_unused(&sweep).await }).await
    }

    async fn remove_unused(&self, sweep: &Sweep, names: &[LeaseName]) -> Result<usize> {
        let sweep = sweep.clone();
        let names = names.to_vec();
        self.send(|store| async move { store.remove_unused(&sweep, &names).await }).await
    }

    fn is_watched(&self, name: &LeaseName) -> bool {
        self.store.is_watched(name)
    }

    async fn revoke(&self, revocation: &Revocation) -> Result<bool> {
        let revocation = revocation.clone();
        self.send(|store| async move { store.revoke(&revocation).await }).await
    }

    async fn evict(&self, grant: &Grant) -> Result<bool> {
        let grant = grant.clone();
        self.send(|store| async move { store.evict(&grant).await }).await
    }

    async fn sweep(&self, prefix: &str) -> Result<()> {
        let prefix = prefix.to_owned();
        self.send(|store| async move { store.sweep(&prefix).await }).await
    }

    async fn watch(&self, hints: &Hints) -> Result<()> {
        self.listen(self.store.watch(hints)).await
    }

    fn unanswered(&self, waited: Duration) {
        self.reconnect();
        self.store.unanswered(waited);
    }

    async fn check_endpoints(&self, limit: Duration) -> Vec<EndpointHealth> {
        self.store.check_endpoints(limit).await
    }

    async fn verify_location(&self) -> Result<()> {
        self.send(|store| async move { store.verify_location().await }).await
    }

    async fn audit(&self) -> Result<()> {
        self.send(|store| async move { store.audit().await }).await
    }

    fn heartbeat_interval(&self, name: &LeaseName) -> Option<Duration> {
        self.store.heartbeat_interval(name)
    }

    fn data_loss(&self, name: &LeaseName) -> Option<Moment> {
        self.store.data_loss(name)
    }

    async fn close(&self) -> Result<()> {
        self.send(|store| async move { store.close().await }).await
    }

    fn clock(&self) -> Clock {
        self.store.clock()
    }

    fn pace(&self) -> Pace {
        self.store.pace()
    }
}
