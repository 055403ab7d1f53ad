//! One connection at a time, to whichever endpoint answers.
//!
//! The client library balances calls over its endpoints, dead ones included. So it is given one
//! endpoint, and replaced when that stops answering.

use std::sync::Arc;
use std::time::Duration;

use etcd_client::{Client, ConnectOptions, GetOptions};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use lease_core::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::config::Settings;
use crate::error::convert;

/// The head start that each endpoint has on the next.
const STAGGER: Duration = Duration::from_millis(100);

pub(crate) struct Connection {
    source: Source,
    line: Mutex<Arc<Line>>,
}

enum Source {
    Dial { settings: Box<Settings>, probe: String, timeout: Duration },
    Borrowed(Box<Client>),
}

/// One attempt to be connected, shared by all calls until it fails one of them.
pub(crate) struct Line {
    made: Instant,
    first_choice: usize,
    /// The client, and the index of its endpoint.
    client: OnceCell<Result<(Client, usize)>>,
    pub(crate) retired: CancellationToken,
}

impl Line {
    fn new(first_choice: usize) -> Arc<Self> {
        let retired = CancellationToken::new();
        Arc::new(Self { made: Instant::now(), first_choice, client: OnceCell::new(), retired })
    }
}

impl Connection {
    /// `probe` is a key that the user may read.
    pub(crate) fn new(settings: Settings, probe: String, timeout: Duration) -> Self {
        Self {
            source: Source::Dial { settings: Box::new(settings), probe, timeout },
            line: Mutex::new(Line::new(0)),
        }
    }

    pub(crate) fn borrowed(client: Client) -> Self {
        Self { source: Source::Borrowed(Box::new(client)), line: Mutex::new(Line::new(0)) }
    }

    pub(crate) fn describe(&self) -> String {
        match &self.source {
            Source::Dial { settings, .. } => format!("etcd at {}", settings.endpoints.join(",")),
            Source::Borrowed(_) => "etcd".to_owned(),
        }
    }

    /// Makes one request. It is never repeated here: only the engine knows whether that is safe.
    pub(crate) async fn call<T, F>(&self, request: impl FnOnce(&Client) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        self.call_on(&self.line(), request).await
    }

    pub(crate) fn line(&self) -> Arc<Line> {
        Arc::clone(&self.line.lock())
    }

    pub(crate) async fn call_on<T, F>(
        &self,
        line: &Arc<Line>,
        request: impl FnOnce(&Client) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let result = match line.client.get_or_init(|| self.connect(line.first_choice)).await {
            Ok((client, _)) => {
                request(client).await.map_err(|error| convert(&self.describe(), error))
            }
            Err(error) => Err(error.clone()),
        };
        result.inspect_err(|_| self.retire(line))
    }

    pub(crate) fn unanswered(&self, waited: Duration) {
        let line = self.line();
        if line.made.elapsed() >= waited {
            self.retire(&line);
        }
    }

    /// Later calls get a new line. Those under way keep this one, and may yet be answered.
    pub(crate) fn retire(&self, line: &Arc<Line>) {
        let mut current = self.line.lock();
        if Arc::ptr_eq(&current, line) {
            let used = line.client.get().and_then(|client| client.as_ref().ok());
            *current = Line::new(used.map_or(line.first_choice, |(_, index)| *index) + 1);
            line.retired.cancel();
        }
    }

    async fn connect(&self, first_choice: usize) -> Result<(Client, usize)> {
        let (settings, probe, limit) = match &self.source {
            Source::Dial { settings, probe, timeout } => (settings, probe, *timeout),
            Source::Borrowed(client) => return Ok((Client::clone(client), 0)),
        };
        let options = settings.options()?.with_connect_timeout(limit);
        let count = settings.endpoints.len();
        let mut untried = (0..count).map(|step| (first_choice + step) % count);
        let mut attempts = FuturesUnordered::new();
        let mut refusal: Option<Error> = None;
        let mut failure = None;
        loop {
            if let Some(index) = untried.next() {
                let dialled = dial(&settings.endpoints[index], options.clone(), probe);
                attempts.push(async move { Ok::<_, Error>((dialled.await?, index)) });
            }
            match timeout(STAGGER, attempts.next()).await {
                Ok(Some(Ok(connected))) => return Ok(connected),
                Ok(Some(Err(error))) if error.is_transient() => failure = Some(error),
                // It may be one member's own certificate, so the others get their chance.
                Ok(Some(Err(error))) => refusal = Some(error),
                Ok(None) => break,
                Err(_) => {}
            }
        }
        Err(refusal.or(failure).unwrap_or_else(|| Error::Config("etcd has no endpoints".into())))
    }
}

/// The client connects lazily, so a quorum read shows whether this member can serve at all.
async fn dial(endpoint: &str, options: ConnectOptions, probe: &str) -> Result<Client> {
    let connect = async {
        let mut client = Client::connect([endpoint], Some(options)).await?;
        client.get(probe, Some(GetOptions::new().with_count_only())).await?;
        Ok(client)
    };
    connect.await.map_err(|error| convert(&format!("etcd at {endpoint}"), error))
}
