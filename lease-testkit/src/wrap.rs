//! A [`Link`] around a store that is in this process.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use lease_core::backend::{
    Backend, Block, Changes, Claim, Claimed, Grant, Hints, LeaseFactory, LeaseStore, Occupant,
    Pace, RecordStore, Renewal, Revocation, Versioned,
};
use lease_core::{
    Clock, EndpointHealth, Error, GrantId, Holder, LeaseName, Moment, Result, async_trait,
};
use tokio::time::sleep;

use crate::Link;
use crate::link::{Fault, Wire};

impl Link {
    /// Puts the link between the engine and each [`LeaseStore`] that `factory` opens.
    pub fn wrap<F: LeaseFactory>(&self, factory: F) -> impl LeaseFactory + use<F> {
        WrappedFactory { factory, wire: self.wire.clone() }
    }

    /// Puts the link in front of a [`RecordStore`], so that each read and swap meets the faults.
    pub fn wrap_records<S: RecordStore>(&self, store: S) -> impl RecordStore + use<S> {
        Wrapped::new(Arc::new(store), self.wire.clone())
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

struct Wrapped<S: ?Sized> {
    store: Arc<S>,
    wire: Wire,
    /// Stands for a connection: it changes when the engine says that a request went unanswered.
    connection: AtomicU64,
}

impl<S: ?Sized> Wrapped<S> {
    fn new(store: Arc<S>, wire: Wire) -> Self {
        Self { store, connection: wire.connect().into(), wire }
    }

    /// Sends a request through the link. As on a network, a request that has been sent goes on even
    /// if its sender gives up.
    async fn send<T: Send + 'static, F>(&self, request: impl FnOnce(Arc<S>) -> F) -> Result<T>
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
    async fn listen(&self, watch: impl Future<Output = Result<()>>) -> Result<()> {
        tokio::select! {
            biased;
            () = self.wire.until(|state| state.fault != Fault::None) => Ok(()),
            result = watch => result,
        }
    }

    fn reconnect(&self) {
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

#[async_trait]
impl<S: RecordStore> RecordStore for Wrapped<S> {
    type Version = S::Version;

    fn describe(&self) -> String {
        self.store.describe()
    }

    async fn get(&self, name: &LeaseName) -> Result<Option<Versioned<S::Version>>> {
        let name = name.clone();
        self.send(|store| async move { store.get(&name).await }).await
    }

    async fn swap(
        &self,
        name: &LeaseName,
        expected: Option<&Versioned<S::Version>>,
        occupant: Option<&Occupant>,
    ) -> Result<Option<Versioned<S::Version>>> {
        let name = name.clone();
        let expected = expected.cloned();
        let occupant = occupant.cloned();
        self.send(
            |store| async move { store.swap(&name, expected.as_ref(), occupant.as_ref()).await },
        )
        .await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<(LeaseName, Versioned<S::Version>)>> {
        let prefix = prefix.to_owned();
        self.send(|store| async move { store.list(&prefix).await }).await
    }

    async fn delete(&self, name: &LeaseName, expected: &Versioned<S::Version>) -> Result<()> {
        let name = name.clone();
        let expected = expected.clone();
        self.send(|store| async move { store.delete(&name, &expected).await }).await
    }

    fn heartbeat_interval(&self, record: &Versioned<S::Version>) -> Option<Duration> {
        self.store.heartbeat_interval(record)
    }

    fn is_visible(&self, before: &Occupant, after: &Occupant) -> bool {
        self.store.is_visible(before, after)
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

    async fn watch(&self, changes: Changes<S::Version>) -> Result<()> {
        self.listen(self.store.watch(changes)).await
    }

    fn unanswered(&self, waited: Duration) {
        self.reconnect();
        self.store.unanswered(waited);
    }

    fn clock(&self) -> Clock {
        self.store.clock()
    }

    fn pace(&self) -> Pace {
        self.store.pace()
    }
}
