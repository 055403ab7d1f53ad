use std::fmt;
use std::sync::Arc;

use lease_cluster::layer::{Holders, Switchboard, Venue};
use lease_cluster::{CallError, Calls, Cluster, Job, JobResult, Message};
use lease_core::Result;

use crate::singleton::LEASE;
use crate::{Singleton, SingletonSettings};

/// Calls a singleton wherever it runs, with messages `M` and replies `R`. Clones share one buffer.
pub struct Proxy<M, R>(Arc<Switchboard<M, R>>);

impl<M: Message, R: Message> Proxy<M, R> {
    /// A proxy for a node that never runs the singleton. The node must [listen](Cluster::listen).
    pub fn new(cluster: &Cluster, settings: &SingletonSettings) -> Result<Self> {
        let venue = settings.venue(cluster)?;
        Self::on(cluster, settings, &venue, venue.follow()?)
    }

    fn on(
        cluster: &Cluster,
        settings: &SingletonSettings,
        venue: &Venue,
        holders: Holders,
    ) -> Result<Self> {
        let number = |name: &str| (name == LEASE).then_some(0);
        Switchboard::new(cluster, venue, holders, (1, number), settings.calls).map(Self)
    }

    /// Makes one call, which runs at most once. During a handover it waits for the next host.
    ///
    /// Calls that are under way together may run in any order.
    pub async fn call(&self, message: M) -> Result<R, CallError> {
        self.0.call(0, message).await
    }
}

impl Singleton {
    /// [`start`](Self::start) for a job that takes calls. The node must [listen](Cluster::listen).
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # use {lease_cluster::*, lease_singleton::*};
    /// # let provider = lease_core::MemoryStore::new().provider("jobs");
    /// let cluster = Cluster::listen(&provider, ClusterSettings::new("shop", "jobs")).await?;
    /// let settings = SingletonSettings::new("doubler");
    /// let (_singleton, proxy) = Singleton::start_with_calls(&cluster, settings, async |_job, calls| {
    ///     calls.serve(async |number: u32| number * 2).await;
    ///     Ok(())
    /// })?;
    /// assert_eq!(proxy.call(21).await?, 42);
    /// # Ok(()) }
    /// ```
    pub fn start_with_calls<M: Message, R: Message, F>(
        cluster: &Cluster,
        settings: SingletonSettings,
        job: impl Fn(Job, Calls<M, R>) -> F + Send + Sync + 'static,
    ) -> Result<(Self, Proxy<M, R>)>
    where
        F: Future<Output = JobResult> + Send + 'static,
    {
        let venue = settings.venue(cluster)?;
        let holders = venue.follow()?;
        let proxy = Proxy::on(cluster, &settings, &venue, holders.clone())?;
        let line = proxy.0.open()?;
        let job = move |run: Job| job(run.clone(), line.calls(0, &run));
        Ok((Self::launch(cluster, settings, &venue, Some(holders), job)?, proxy))
    }
}

impl<M, R> Clone for Proxy<M, R> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<M, R> fmt::Debug for Proxy<M, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proxy").finish_non_exhaustive()
    }
}
