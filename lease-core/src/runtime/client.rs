//! A store, with a time limit on every call and `token-offset` on every token.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use humantime::format_duration;
use tokio::sync::Semaphore;

use super::backlog::BacklogProgress;
use super::data_loss::DataLossCheck;
use crate::backend::modes::protocol::Modes;
use crate::backend::store::LeaseStore;
use crate::engine::messages::{Reply, Request};
use crate::types::clock::Clock;
use crate::types::error::{Error, Result};
use crate::types::grant::{FencingToken, GrantId};
use crate::types::holder::Holder;
use crate::types::names::LeaseName;
use crate::types::settings::TimeoutSettings;

/// How many operation timeouts a long call may take.
const MAX_TIMEOUTS: usize = 120;

pub(crate) struct Client {
    pub(crate) store: Arc<dyn LeaseStore>,
    pub(crate) modes: Arc<Modes>,
    pub(crate) clock: Clock,
    timeout: Duration,
    token_offset: u64,
    lookups: Semaphore,
    pub(super) backlog: BacklogProgress,
    data_loss: DataLossCheck,
}

impl Client {
    pub(super) fn new(
        store: Arc<dyn LeaseStore>,
        timeouts: TimeoutSettings,
        token_offset: u64,
    ) -> Self {
        let modes = Arc::new(Modes::new(Arc::clone(&store), timeouts, GrantId::random));
        Self {
            lookups: Semaphore::new(store.pace().requests.get().min(Semaphore::MAX_PERMITS)),
            clock: store.clock(),
            data_loss: DataLossCheck::new(Arc::clone(&modes)),
            store,
            modes,
            timeout: timeouts.operation_timeout(),
            token_offset,
            backlog: BacklogProgress::default(),
        }
    }

    /// Runs one call of the store, which then always ends in time and never unwinds.
    pub(crate) async fn call<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::time::timeout(self.timeout, self.catching_panics(call)).await.unwrap_or_else(|_| {
            self.store.unanswered(self.timeout);
            Err(self.timed_out())
        })
    }

    /// Runs a call whose time grows with the store's contents. It may take many operation timeouts,
    /// if after each the store answers a look-up.
    pub(super) async fn long_call<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let probe = LeaseName::new("leasehold-probe")?;
        let probes = async {
            for _ in 0..MAX_TIMEOUTS {
                tokio::time::sleep(self.timeout).await;
                self.call(self.store.lookup(&probe)).await?;
            }
            Err(self.timed_out())
        };
        tokio::select! {
            result = self.catching_panics(call) => result,
            failure = probes => failure,
        }
    }

    async fn catching_panics<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        AssertUnwindSafe(call).catch_unwind().await.unwrap_or_else(|_| {
            let store = self.store.describe();
            Err(Error::Unavailable(format!("the client for {store} panicked").into()))
        })
    }

    /// Applies the operation timeout to something that may have to queue.
    pub(super) async fn in_time<T>(&self, call: impl Future<Output = T>) -> Result<T> {
        self.backlog.within(self.timeout, call).await.ok_or_else(|| self.timed_out())
    }

    fn timed_out(&self) -> Error {
        let store = self.store.describe();
        let limit = format_duration(self.timeout);
        Error::Timeout(format!("{store} did not answer within {limit}").into())
    }

    pub(super) async fn perform(&self, request: &Request) -> Reply {
        let reply = self.call(self.data_loss.send(request).map(Ok)).await;
        for request in request.parts() {
            if let Request::Release(_, grant) = request {
                self.data_loss.ended(grant);
            }
        }
        reply.unwrap_or_else(|error| request.failed(error))
    }

    /// Returns the holders of a lease, the earliest first.
    pub(crate) async fn lookup(&self, name: &LeaseName) -> Result<Vec<Holder>> {
        let _permit = self.in_time(self.lookups.acquire()).await?;
        let holder = self.call(self.data_loss.lookup(name)).await?;
        if self.lookups.available_permits() == 0 {
            self.backlog.advanced();
        }
        self.holders_behind(holder).await
    }

    pub(crate) async fn list(&self, prefix: &str) -> Result<Vec<Holder>> {
        self.listed(self.store.list(prefix)).await
    }

    /// See [`LeaseStore::list_again`].
    pub(crate) async fn list_again(&self, prefix: &str) -> Result<Vec<Holder>> {
        self.listed(self.store.list_again(prefix)).await
    }

    async fn listed(
        &self,
        listing: impl Future<Output = Result<Vec<Holder>>>,
    ) -> Result<Vec<Holder>> {
        self.holders_behind(self.call(self.data_loss.list(listing)).await?).await
    }

    /// Returns the holders that these records stand for, as users see them.
    async fn holders_behind(
        &self,
        records: impl IntoIterator<Item = Holder>,
    ) -> Result<Vec<Holder>> {
        let mut holders = Vec::new();
        for recorded in records {
            match recorded.grant.is_marker() {
                true => holders.extend(self.call(self.modes.holders(recorded)).await?),
                false => holders.push(recorded),
            }
        }
        Ok(holders.into_iter().map(|holder| self.shown(holder)).collect())
    }

    pub(super) fn offset(&self, token: FencingToken) -> FencingToken {
        FencingToken::new(token.get().saturating_add(self.token_offset))
    }

    /// Returns a holder as users see it, with `token-offset` added.
    pub(super) fn shown(&self, holder: Holder) -> Holder {
        Holder { token: self.offset(holder.token), ..holder }
    }

    /// Returns a [shown](Self::shown) holder as the store knows it.
    pub(crate) fn stored(&self, holder: &Holder) -> Holder {
        let token = FencingToken::new(holder.token.get().saturating_sub(self.token_offset));
        Holder { token, ..holder.clone() }
    }
}
