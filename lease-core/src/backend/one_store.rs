//! Proof that a block's endpoints are one store. Two stores would each grant the same lease.
//!
//! Their own ids prove nothing: two default installs, or two copies of one backup, share them. So
//! before an endpoint is first used, a fresh key is written through it and read through the others.

use std::collections::BTreeSet;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::failover::Dial;
use crate::types::endpoint::EndpointHealth;
use crate::types::error::{Error, Result};

/// How a backend with several endpoints writes and reads the key that [`OneStore`] needs.
#[async_trait]
pub trait Probe: Dial {
    /// What it takes to find that key again.
    type Key: Send + Sync + 'static;

    /// Names an endpoint in messages.
    fn describe(&self, endpoint: usize) -> String;

    /// Writes a key that no store has yet. `None` if this client may only read.
    async fn write_key(&self, client: &Self::Client) -> Result<Option<Self::Key>>;

    /// Says whether the client's store has a key that was just written. The read must not lag.
    async fn has_key(&self, client: &Self::Client, key: &Self::Key) -> Result<bool>;

    /// Says whether the client's store is the one to which a key was written, however long ago.
    async fn had_key(&self, client: &Self::Client, key: &Self::Key) -> Result<bool>;
}

/// A [`Dial`] that connects only to endpoints of one store.
pub struct OneStore<D: Probe> {
    dial: D,
    operation_timeout: Duration,
    /// The endpoints that have had a key in common.
    proven: Mutex<BTreeSet<usize>>,
    /// The latest such key. It is locked for the whole of a proof.
    last_key: tokio::sync::Mutex<Option<D::Key>>,
}

impl<D: Probe> OneStore<D> {
    /// Wraps `dial`. An endpoint counts as down after a fifth of `operation_timeout`, and is then
    /// proven when it is first needed.
    pub fn new(dial: D, operation_timeout: Duration) -> Self {
        Self { dial, operation_timeout, proven: Mutex::default(), last_key: Default::default() }
    }

    /// Returns the wrapped [`Dial`].
    pub fn inner(&self) -> &D {
        &self.dial
    }

    /// Tries each endpoint. See
    /// [`LeaseStore::check_endpoints`](crate::backend::LeaseStore::check_endpoints).
    pub async fn check_endpoints(&self, limit: Duration) -> Vec<EndpointHealth> {
        let check =
            |endpoint| EndpointHealth::of(self.dial.describe(endpoint), limit, self.dial(endpoint));
        join_all((0..self.endpoints()).map(check)).await
    }

    /// Tries every endpoint, and fails if one of them belongs to another store.
    pub async fn audit(&self) -> Result<()> {
        for health in self.check_endpoints(self.operation_timeout / 2).await {
            if let Err(error @ Error::Unsafe(_)) = health.result {
                return Err(error);
            }
        }
        Ok(())
    }

    fn is_proven(&self, endpoint: usize) -> bool {
        self.endpoints() == 1 || self.proven.lock().contains(&endpoint)
    }

    async fn prove(&self, endpoint: usize, client: &D::Client) -> Result<()> {
        let mut last_key = self.last_key.lock().await;
        if self.is_proven(endpoint) {
            return Ok(());
        }
        // A client that cannot write grants nothing.
        let Some(key) = self.dial.write_key(client).await? else { return Ok(()) };
        let same_store = self.endpoints_with(&key, endpoint).await?;

        // With all the proven endpoints down, only what was written through them can vouch for it.
        let is_linked = !self.proven.lock().is_disjoint(&same_store);
        if let Some(old_key) = last_key.as_ref().filter(|_| !is_linked)
            && !self.dial.had_key(client, old_key).await?
        {
            let problem = format!(
                "{} does not have what was written through the other `endpoints`, which are down",
                self.dial.describe(endpoint)
            );
            return Err(Error::Unsafe(problem.into()));
        }
        self.proven.lock().extend(same_store);
        *last_key = Some(key);
        Ok(())
    }

    /// Returns the endpoints that show a key written through `writer`. It fails if one answers
    /// without it.
    async fn endpoints_with(&self, key: &D::Key, writer: usize) -> Result<BTreeSet<usize>> {
        let ask = |other| async move {
            let read = async { self.dial.has_key(&self.dial.dial(other).await?, key).await };
            (other, timeout(self.operation_timeout / 5, read).await)
        };
        let others = (0..self.endpoints()).filter(|other| *other != writer);
        let mut same_store = BTreeSet::from([writer]);
        for (other, answer) in join_all(others.map(ask)).await {
            match answer {
                Ok(Ok(true)) => {
                    same_store.insert(other);
                }
                Ok(Ok(false)) => {
                    let problem = format!(
                        "{} and {} are separate stores, and would each grant the same lease; \
                         `endpoints` must list the members of one",
                        self.dial.describe(writer),
                        self.dial.describe(other)
                    );
                    return Err(Error::Unsafe(problem.into()));
                }
                // One that is down must not block the others.
                Ok(Err(_)) | Err(_) => {}
            }
        }
        Ok(same_store)
    }
}

#[async_trait]
impl<D: Probe> Dial for OneStore<D> {
    type Client = D::Client;

    fn endpoints(&self) -> usize {
        self.dial.endpoints()
    }

    async fn dial(&self, endpoint: usize) -> Result<D::Client> {
        let client = self.dial.dial(endpoint).await?;
        if !self.is_proven(endpoint) {
            self.prove(endpoint, &client).await?;
        }
        Ok(client)
    }
}
