//! Calls to a singleton.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use lease_cluster::internal::{Dispatcher, Holders, Listener, Namespace, Targets, node_of};
use lease_cluster::{CallError, Calls, Cluster, Job, JobResult, Message};
use lease_core::Result;

use crate::settings::SingletonSettings;
use crate::singleton::{LEASE, Singleton};

/// The dispatcher's number for the singleton's one lease.
const TARGET: usize = 0;

/// Calls a singleton wherever it runs, with messages `M` and replies `R`. Clones share one buffer.
///
/// [`Singleton::start_with_calls`] has an example.
pub struct Proxy<M, R> {
    dispatcher: Arc<Dispatcher<M, R>>,
    timeout: Duration,
}

impl<M: Message, R: Message> Proxy<M, R> {
    /// Creates a proxy on a node that never runs the singleton.
    ///
    /// # Errors
    ///
    /// [`Config`](lease_core::Error::Config) if the node does not [listen](Cluster::listen), or
    /// `use-lease` names no valid block.
    pub fn new(cluster: &Cluster, settings: &SingletonSettings) -> Result<Self> {
        let namespace = settings.namespace(cluster)?;
        Self::with_holders(cluster, settings, &namespace, namespace.watch_holders()?)
    }

    fn with_holders(
        cluster: &Cluster,
        settings: &SingletonSettings,
        namespace: &Namespace,
        holders: Holders,
    ) -> Result<Self> {
        let node = node_of(cluster);
        let targets = Targets::One(LEASE);
        let dispatcher = Dispatcher::new(node, namespace, holders, targets, settings.calls)?;
        Ok(Self { dispatcher, timeout: settings.calls.call_timeout })
    }

    /// Returns a clone whose calls have `timeout` in place of `call-timeout`.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// Makes one call, which runs at most once. During a handover it waits for the next host.
    ///
    /// Calls that are under way together may run in any order.
    ///
    /// # Errors
    ///
    /// A [`CallError`], which says whether the call [may have run](CallError::may_have_run).
    pub async fn call(&self, message: M) -> Result<R, CallError> {
        self.dispatcher.call(TARGET, message, self.timeout).await
    }
}

impl Singleton {
    /// [Starts](Self::start) a job that takes calls, and returns a proxy for making them.
    ///
    /// ```
    /// use lease_cluster::Cluster;
    /// use lease_singleton::{Singleton, SingletonSettings};
    ///
    /// #[tokio::main(flavor = "current_thread")]
    /// async fn main() -> Result<(), Box<dyn std::error::Error>> {
    ///     let leases = lease_core::MemoryStore::new().leases();
    ///     let cluster = Cluster::listen(&leases, "shop").await?;
    ///     let settings = SingletonSettings::new("doubler");
    ///     let (_doubler, proxy) = Singleton::start_with_calls(&cluster, settings, async |_job, calls| {
    ///         calls.serve(async |number: u32| number * 2).await;
    ///         Ok(())
    ///     })?;
    ///     assert_eq!(proxy.call(21).await?, 42);
    ///     Ok(leases.shutdown().await?)
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`start`](Self::start). Also [`Config`](lease_core::Error::Config) if the node does
    /// not [listen](Cluster::listen), or has started this singleton already.
    pub fn start_with_calls<M: Message, R: Message, F>(
        cluster: &Cluster,
        settings: SingletonSettings,
        job: impl Fn(Job, Calls<M, R>) -> F + Send + Sync + 'static,
    ) -> Result<(Self, Proxy<M, R>)>
    where
        F: Future<Output = JobResult> + Send + 'static,
    {
        let namespace = settings.namespace(cluster)?;
        let holders = namespace.watch_holders()?;
        let proxy = Proxy::with_holders(cluster, &settings, &namespace, holders.clone())?;
        let listener = Listener::new(&proxy.dispatcher)?;
        let job_with_calls = move |run: Job| {
            let calls = listener.calls(TARGET, &run);
            job(run, calls)
        };
        let singleton = Self::launch(cluster, settings, &namespace, Some(holders), job_with_calls)?;
        Ok((singleton, proxy))
    }
}

impl<M, R> Clone for Proxy<M, R> {
    fn clone(&self) -> Self {
        Self { dispatcher: Arc::clone(&self.dispatcher), timeout: self.timeout }
    }
}

impl<M, R> fmt::Debug for Proxy<M, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proxy").finish_non_exhaustive()
    }
}
