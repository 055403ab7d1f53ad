use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use lease_core::Result;
use tokio::time::Instant;

use super::{CallError, Limit, Message, run_to_end};
use crate::transport::{Registration, Transport, route};
use crate::{CallSettings, Cluster, Member};

/// A named call from one member to another, with messages `M` and replies `R`.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let provider = lease_core::MemoryStore::new().provider("jobs");
/// use lease_cluster::{CallSettings, Cluster, ClusterSettings, Endpoint};
///
/// let cluster = Cluster::listen(&provider, ClusterSettings::new("shop", "jobs")).await?;
/// let mut length = Endpoint::new(&cluster, "length", CallSettings::default())?;
/// length.serve(|text: String| async move { text.len() })?;
/// for member in cluster.members().await? {
///     assert_eq!(length.call(&member, &"four".to_owned()).await?, 4);
/// }
/// # Ok(()) }
/// ```
pub struct Endpoint<M, R> {
    transport: Arc<Transport>,
    route: hyper::Uri,
    settings: CallSettings,
    sending: Limit,
    serving: Option<Registration>,
    types: PhantomData<fn(M) -> R>,
}

impl<M: Message, R: Message> Endpoint<M, R> {
    /// The endpoint with this name. The node must [listen](Cluster::listen).
    pub fn new(cluster: &Cluster, name: &str, settings: CallSettings) -> Result<Self> {
        Ok(Self {
            transport: Arc::clone(cluster.transport()?),
            route: route(&cluster.venue().within("endpoints")?.within(name)?),
            sending: Limit::new(settings.max_calls, "on their way", "max-calls"),
            settings,
            serving: None,
            types: PhantomData,
        })
    }

    /// Answers its calls on this node, until the endpoint is dropped.
    pub fn serve<F>(&mut self, handler: impl Fn(M) -> F + Send + Sync + 'static) -> Result<()>
    where
        F: Future<Output = R> + Send + 'static,
    {
        let (handler, running) =
            (Arc::new(handler), Limit::new(self.settings.max_calls, "running", "max-calls"));
        let admit = move |message| {
            let (handler, room) = (Arc::clone(&handler), running.enter()?);
            let call =
                AssertUnwindSafe(async move { (handler(message).await, room).0 }).catch_unwind();
            Ok(run_to_end(call.map(|reply| reply.map_err(|_| CallError::panicked())).boxed()))
        };
        self.serving = Some(self.transport.register(&self.route, admit)?);
        Ok(())
    }

    /// Calls `member` once.
    pub async fn call(&self, member: &Member, message: &M) -> Result<R, CallError> {
        let (_room, deadline) =
            (self.sending.enter()?, Instant::now() + self.settings.call_timeout);
        self.transport.send(member, &self.route, self.transport.encode(message)?, deadline).await
    }
}
