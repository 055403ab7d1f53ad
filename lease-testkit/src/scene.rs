//! What a case works with: one store, and as many clients as it needs.

use std::sync::Arc;
use std::time::Duration;

use lease_core::backend::LeaseStore;
use lease_core::{
    Config, HeartbeatTimeout, Inspector, LeaseGuard, LeaseHandle, LeaseProvider, Leases, LossCause,
};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::wait::{eventually, soon};
use crate::{Access, Fixture, Link};

pub(crate) const BLOCK: &str = "under-test";

/// The name of the lease that [`Node::lease`] contends for.
pub(crate) const NAME: &str = "job";

/// A store under test. A backend's own tests can use it too.
pub struct Scene {
    pub(crate) fixture: Arc<dyn Fixture>,
    /// The fixture's usual TTL, which is its `heartbeat-timeout`.
    pub ttl: Duration,
}

/// One client of the store, as a process of its own would be.
pub struct Node {
    /// Its path to the store.
    pub link: Link,
    /// Its provider.
    pub provider: LeaseProvider,
    /// Its instance of the lease `job`, which all nodes contend for.
    pub lease: LeaseHandle,
}

impl Scene {
    /// Makes a scene on `fixture`.
    pub fn new(fixture: Arc<dyn Fixture>) -> Self {
        Self { ttl: fixture.timeout(), fixture }
    }

    /// Makes a new client with the usual TTL. Its calls have time to outlast a busy machine.
    pub async fn node(&self, owner: &str) -> Node {
        self.node_with(owner, &[]).await
    }

    /// Makes a new client with another TTL.
    pub async fn node_with_ttl(&self, owner: &str, ttl: Duration) -> Node {
        self.node_with(owner, &[("heartbeat-timeout", &text(ttl))]).await
    }

    /// Makes a new client with some keys of its block set differently.
    pub async fn node_with(&self, owner: &str, keys: &[(&str, &str)]) -> Node {
        let link = Link::new();
        let access = self.fixture.access(&link).await;
        let provider = LeaseProvider::new(self.config(&access, keys)).register(BLOCK, access);
        let lease = provider.get_lease(NAME, BLOCK, owner).expect("the fixture's block is valid");
        Node { link, provider, lease }
    }

    /// Opens the store itself, with no engine before it. Its leases cannot expire while a case runs.
    pub(crate) async fn store(&self, link: &Link) -> Arc<dyn LeaseStore> {
        let mut access = self.fixture.access(link).await;
        let opened = access.keep_opened();
        let config = self.config(&access, &[("heartbeat-timeout", &text(LONG_TTL))]);
        LeaseProvider::new(config).register(BLOCK, access).inspect(BLOCK).unwrap();
        Arc::clone(opened.get().expect("a backend that can be inspected has a store"))
    }

    fn config(&self, access: &Access, keys: &[(&str, &str)]) -> Config {
        let ttl = text(self.ttl);
        let operation_timeout = text(self.ttl.max(LONG_OPERATION_TIMEOUT));
        let common = [
            ("lease-class", BLOCK),
            ("heartbeat-timeout", &ttl),
            ("lease-operation-timeout", &operation_timeout),
        ];
        let own = access.keys.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let all = common.into_iter().chain(own).chain(keys.iter().copied());
        all.fold(Config::new(), |config, (key, value)| config.with(BLOCK, key, value))
    }

    /// Makes a new client whose leases cannot expire while a case runs, so that whatever frees one
    /// is the behaviour under test. Its heartbeats are as frequent as usual.
    pub async fn lasting_node(&self, owner: &str) -> Node {
        self.lasting_node_with(owner, &[]).await
    }

    /// Makes a [lasting](Self::lasting_node) client with some keys of its block set differently.
    pub async fn lasting_node_with(&self, owner: &str, keys: &[(&str, &str)]) -> Node {
        let lasting =
            [("heartbeat-timeout", &*text(LONG_TTL)), ("heartbeat-interval", &text(self.ttl / 10))];
        self.node_with(owner, &[&lasting, keys].concat()).await
    }

    /// Makes a [lasting](Self::lasting_node) client with `reclaim = true`.
    pub async fn reclaiming_node(&self, owner: &str) -> Node {
        self.lasting_node_with(owner, &[("reclaim", "true")]).await
    }

    /// Makes a client with a short operation timeout, for a case that waits that out.
    pub(crate) async fn impatient_node(&self, owner: &str, ttl: HeartbeatTimeout) -> Node {
        let ttl = ttl.to_string();
        let limit = text(self.ttl);
        let keys = [("heartbeat-timeout", &*ttl), ("lease-operation-timeout", &limit)];
        self.lasting_node_with(owner, &keys).await
    }

    /// Makes a client whose leases never expire.
    pub(crate) async fn infinite_node(&self, owner: &str) -> Node {
        self.lasting_node_with(owner, &[("heartbeat-timeout", "infinite")]).await
    }

    /// Lets time pass, and fails as soon as `condition` is false.
    pub async fn throughout(
        &self,
        span: Duration,
        what: &str,
        mut condition: impl AsyncFnMut() -> bool,
    ) {
        let end = tokio::time::Instant::now() + span;
        loop {
            assert!(condition().await, "it did not stay true that {what}");
            if tokio::time::Instant::now() >= end {
                return;
            }
            sleep(self.ttl / 50).await;
        }
    }
}

/// Far beyond [`WAIT_LIMIT`](crate::WAIT_LIMIT), and within what every store accepts by default.
pub(crate) const LONG_TTL: Duration = Duration::from_secs(120);

/// Two of these fit into [`WAIT_LIMIT`](crate::WAIT_LIMIT).
const LONG_OPERATION_TIMEOUT: Duration = Duration::from_secs(12);

pub(crate) fn text(duration: Duration) -> String {
    format!("{}ms", duration.as_millis())
}

impl Node {
    /// Returns a handle for another lease or owner on this client.
    pub fn get(&self, name: &str, owner: &str) -> LeaseHandle {
        self.provider.get_lease(name, BLOCK, owner).unwrap()
    }

    /// Returns this client's leases, whose owner names start with `label` and `@`.
    pub fn leases(&self, label: &str) -> Leases {
        self.provider.leases(BLOCK).unwrap().with_owner_label(label)
    }

    /// Returns this client's view of the store.
    pub fn inspector(&self) -> Inspector {
        self.provider.inspect(BLOCK).unwrap()
    }

    /// Acquires the lease, which must be free, and records its losses.
    pub async fn acquire(&self) -> Losses {
        let losses = Losses::default();
        let acquired = self.lease.acquire_with_callback(losses.callback()).await;
        assert!(acquired.expect("the store answers"), "a free lease was refused");
        losses
    }

    /// Holds the lease, which must be free.
    pub(crate) async fn hold(&self) -> LeaseGuard {
        soon("a free lease is held", self.lease.hold()).await.unwrap()
    }

    /// Calls plain `acquire` until it succeeds.
    pub async fn acquire_eventually(&self, what: &str) {
        eventually(what, async || self.lease.acquire().await.unwrap_or(false)).await;
    }

    /// Tries to acquire, and returns whether the store says that another owner has the lease.
    pub async fn is_refused(&self) -> bool {
        !self.lease.acquire().await.expect("the store answers")
    }

    /// Leaves the client connected and the lease free, so that the next request is the claim itself.
    pub(crate) async fn warm_up(&self) {
        self.acquire().await;
        assert!(self.lease.release().await.unwrap(), "the holder's release freed nothing");
    }
}

/// Every call of the loss callbacks made from it.
#[derive(Clone, Default)]
pub struct Losses(Arc<Mutex<Vec<LossCause>>>);

impl Losses {
    /// Returns a callback that records its call here.
    pub fn callback(&self) -> impl FnOnce(LossCause) + Send + use<> {
        let calls = Arc::clone(&self.0);
        move |cause| calls.lock().push(cause)
    }

    /// Returns the calls so far.
    pub fn so_far(&self) -> Vec<LossCause> {
        self.0.lock().clone()
    }

    /// Waits for the first call.
    pub async fn first(&self) -> LossCause {
        soon("the holder is told of its loss", async {
            loop {
                match self.so_far().first() {
                    Some(cause) => return *cause,
                    None => sleep(Duration::from_millis(5)).await,
                }
            }
        })
        .await
    }
}
