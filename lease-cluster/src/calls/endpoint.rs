//! Calls to a given member.

use std::future::pending;
use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::{FutureExt, TryFutureExt};
use lease_core::Result;
use tokio::time::Instant;

use super::dispatcher::LONGEST_TIMEOUT;
use super::limit::CallLimit;
use super::running::StartedCall;
use crate::cluster::{Cluster, node_of};
use crate::member::Member;
use crate::settings::CallSettings;
use crate::transport::{CallError, Message, Peer, Registration, Transport, route};

/// A named call from one member to another, with messages `M` and replies `R`.
///
/// ```
/// use lease_cluster::{CallSettings, Cluster, Endpoint};
///
/// #[tokio::main(flavor = "current_thread")]
/// async fn main() -> Result<(), Box<dyn std::error::Error>> {
///     let leases = lease_core::MemoryStore::new().leases();
///     let cluster = Cluster::listen(&leases, "shop").await?;
///     let mut length = Endpoint::new(&cluster, "length", CallSettings::default())?;
///     length.serve(|text: String| async move { text.len() })?;
///     for member in cluster.members().await? {
///         assert_eq!(length.call(&member, &"four".to_owned()).await?, 4);
///     }
///     Ok(leases.shutdown().await?)
/// }
/// ```
pub struct Endpoint<M, R> {
    transport: Arc<Transport>,
    route: hyper::Uri,
    settings: CallSettings,
    sending: CallLimit,
    registration: Option<Registration>,
    types: PhantomData<fn(M) -> R>,
}

impl<M: Message, R: Message> Endpoint<M, R> {
    /// Opens the endpoint with this name.
    ///
    /// # Errors
    ///
    /// [`Config`](lease_core::Error::Config) if the node does not [listen](Cluster::listen), and
    /// [`InvalidInput`](lease_core::Error::InvalidInput) unless the name has 1 to 64 bytes.
    pub fn new(cluster: &Cluster, name: &str, settings: CallSettings) -> Result<Self> {
        let node = node_of(cluster);
        Ok(Self {
            transport: Arc::clone(node.transport()?),
            route: route(node.namespace().child("endpoints")?.child(name)?.prefix()),
            sending: CallLimit::sending(&settings),
            settings,
            registration: None,
            types: PhantomData,
        })
    }

    /// Answers the endpoint's calls on this node, until it is dropped.
    ///
    /// # Errors
    ///
    /// [`Config`](lease_core::Error::Config) if this node serves that name already.
    pub fn serve<F>(&mut self, handler: impl Fn(M) -> F + Send + Sync + 'static) -> Result<()>
    where
        F: Future<Output = R> + Send + 'static,
    {
        let handler = Arc::new(handler);
        let running = CallLimit::running(&self.settings);
        let start = move |message| {
            let permit = running.try_acquire()?;
            let handler = Arc::clone(&handler);
            let work = async move {
                let _permit = permit;
                handler(message).await
            };
            let call = AssertUnwindSafe(work).catch_unwind().map_err(|_| CallError::panicked());
            Ok(StartedCall::new(call.boxed()).reply())
        };
        self.registration = Some(self.transport.register(&self.route, start)?);
        Ok(())
    }

    /// Calls `member` once.
    ///
    /// # Errors
    ///
    /// A [`CallError`], which says whether the call [may have run](CallError::may_have_run).
    pub async fn call(&self, member: &Member, message: &M) -> Result<R, CallError> {
        let _permit = self.sending.try_acquire()?;
        let deadline = Instant::now() + self.settings.call_timeout.min(LONGEST_TIMEOUT);
        let body = self.transport.encode(message)?;
        self.transport.send(Peer::of(member), &self.route, body, deadline, pending()).await
    }
}
