//! One connection at a time, to whichever endpoint answers.
//!
//! Client libraries tend to balance calls over dead endpoints, or to wait on a silent connection for
//! minutes. So a backend gives its library one endpoint, and this replaces the client when need be.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::types::error::{Error, Result};

/// How long one endpoint is tried alone before the next is tried as well.
const ATTEMPT_DELAY: Duration = Duration::from_millis(100);

/// How a backend connects.
#[async_trait]
pub trait Dial: Send + Sync + 'static {
    /// A connection. Dropping it closes it.
    type Client: Send + Sync + 'static;

    /// Returns how many endpoints there are to choose from.
    fn endpoints(&self) -> usize {
        1
    }

    /// Connects to one of them, and makes sure that it serves.
    async fn dial(&self, endpoint: usize) -> Result<Self::Client>;
}

/// A lazily made connection that is replaced after an error or an unanswered request.
pub struct Failover<D: Dial> {
    dial: D,
    connection: Mutex<Arc<Connection<D::Client>>>,
}

/// One attempt to be connected, shared by all calls until it fails one of them.
struct Connection<C> {
    made: Instant,
    first_choice: usize,
    /// The client, and the index of its endpoint.
    client: OnceCell<Result<(Arc<C>, usize)>>,
    retired: CancellationToken,
}

impl<C> Connection<C> {
    fn new(first_choice: usize) -> Arc<Self> {
        let retired = CancellationToken::new();
        Arc::new(Self { made: Instant::now(), first_choice, client: OnceCell::new(), retired })
    }
}

impl<D: Dial> Failover<D> {
    /// Wraps `dial`. It connects at the first call.
    pub fn new(dial: D) -> Self {
        Self { dial, connection: Mutex::new(Connection::new(0)) }
    }

    /// Returns the wrapped [`Dial`].
    pub fn dialer(&self) -> &D {
        &self.dial
    }

    /// Makes one request, and never repeats it: only the engine knows whether that is safe.
    ///
    /// Any error gives later calls a new connection, so return the store's ordinary answers as `Ok`.
    pub async fn call<T, F>(&self, request: impl FnOnce(Arc<D::Client>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.call_on(&self.connection(), request).await
    }

    /// Returns a test of whether the present connection has been replaced since this call.
    ///
    /// The new one may lead to a server that knows less than a late answer from the old one shows.
    pub fn is_replaced(&self) -> impl Fn() -> bool + use<D> {
        let retired = self.connection().retired.clone();
        move || retired.is_cancelled()
    }

    /// Runs a watch until it ends or its connection is replaced. On a connection that has gone
    /// silent it would never end by itself.
    pub async fn follow<F>(&self, watch: impl FnOnce(Arc<D::Client>) -> F) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        let connection = self.connection();
        connection
            .retired
            .run_until_cancelled(self.call_on(&connection, watch))
            .await
            .unwrap_or(Ok(()))
    }

    /// Notes that a request has gone unanswered. See
    /// [`LeaseStore::unanswered`](crate::backend::LeaseStore::unanswered).
    pub fn unanswered(&self, waited: Duration) {
        let connection = self.connection();
        if connection.made.elapsed() >= waited {
            self.retire(&connection);
        }
    }

    fn connection(&self) -> Arc<Connection<D::Client>> {
        Arc::clone(&self.connection.lock())
    }

    async fn call_on<T, F>(
        &self,
        connection: &Arc<Connection<D::Client>>,
        request: impl FnOnce(Arc<D::Client>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let result =
            match connection.client.get_or_init(|| self.connect(connection.first_choice)).await {
                Ok((client, _)) => request(Arc::clone(client)).await,
                Err(error) => Err(error.clone()),
            };
        result.inspect_err(|_| self.retire(connection))
    }

    /// Gives later calls a new connection. Those under way keep this one, and may yet be answered.
    fn retire(&self, connection: &Arc<Connection<D::Client>>) {
        let mut current = self.connection.lock();
        if Arc::ptr_eq(&current, connection) {
            let used = connection.client.get().and_then(|client| client.as_ref().ok());
            *current =
                Connection::new(used.map_or(connection.first_choice, |(_, index)| *index) + 1);
            connection.retired.cancel();
        }
    }

    async fn connect(&self, first_choice: usize) -> Result<(Arc<D::Client>, usize)> {
        let count = self.dial.endpoints();
        let mut untried = (0..count).map(|step| (first_choice + step) % count);
        let mut attempts = FuturesUnordered::new();
        let mut refusal = None;
        let mut failure = None;
        loop {
            if let Some(index) = untried.next() {
                attempts.push(async move { (self.dial.dial(index).await, index) });
            }
            match timeout(ATTEMPT_DELAY, attempts.next()).await {
                Ok(Some((Ok(client), index))) => return Ok((Arc::new(client), index)),
                Ok(Some((Err(error), _))) if error.is_transient() => failure = Some(error),
                // It may be one server's own certificate, so the others get their chance.
                Ok(Some((Err(error), _))) => refusal = Some(error),
                Ok(None) => break,
                Err(_) => {}
            }
        }
        Err(refusal.or(failure).unwrap_or_else(|| Error::Config("there is no endpoint".into())))
    }
}
