use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::Arc;

use lease_core::async_trait;

use crate::servers::{Etcd, Host, Postgres, ZooKeeper};

/// A started store, and how to reach it.
pub struct Cluster {
    pub(super) keys: Vec<(String, String)>,
    pub(super) servers: Option<Arc<dyn Servers>>,
    pub(super) balanced: Vec<SocketAddr>,
}

/// The servers of a [`Cluster`], by their numbers on its [`Host`].
#[async_trait]
pub trait Servers: Send + Sync + 'static {
    /// Returns the host that the servers run on.
    fn host(&self) -> &Host;

    /// Returns the server whose loss hurts most, if there is one at present.
    async fn leader(&self) -> Option<usize>;

    /// Returns the servers that the store can spare, one at a time, the leader included. By
    /// default, all.
    fn redundant(&self) -> Vec<usize> {
        (0..self.host().servers()).collect()
    }

    /// Returns the servers whose loss together stops the store. By default, all but the leader.
    fn quorum(&self, leader: usize) -> Vec<usize> {
        (0..self.host().servers()).filter(|server| *server != leader).collect()
    }

    /// Sends a server a signal by its name.
    fn signal(&self, server: usize, name: &str) {
        self.host().signal(server, name);
    }

    /// Starts those that are not running, and waits until the store could spare one again.
    async fn revive(&self);
}

#[async_trait]
impl Servers for Etcd {
    fn host(&self) -> &Host {
        &self.host
    }

    async fn leader(&self) -> Option<usize> {
        self.leader().await
    }

    async fn revive(&self) {
        self.revive().await;
    }
}

#[async_trait]
impl Servers for ZooKeeper {
    fn host(&self) -> &Host {
        &self.host
    }

    async fn leader(&self) -> Option<usize> {
        self.leader().await
    }

    async fn revive(&self) {
        self.revive().await;
    }
}

/// It is one server, with no standby.
#[async_trait]
impl Servers for Postgres {
    fn host(&self) -> &Host {
        &self.host
    }

    async fn leader(&self) -> Option<usize> {
        Some(0)
    }

    fn redundant(&self) -> Vec<usize> {
        Vec::new()
    }

    fn quorum(&self, leader: usize) -> Vec<usize> {
        vec![leader]
    }

    fn signal(&self, server: usize, name: &str) {
        self.host.signal_with_children(server, name);
    }

    async fn revive(&self) {
        self.revive().await;
    }
}

impl Cluster {
    /// Where each contender finds its own balancer. See [`balanced`](Self::balanced).
    pub const BALANCER: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 6443));

    /// Describes a store with no server, by the keys of a block that opens it. The timing is added.
    pub fn new(keys: impl IntoIterator<Item = (impl ToString, impl ToString)>) -> Self {
        let keys = keys.into_iter().map(|(key, value)| (key.to_string(), value.to_string()));
        Self { keys: keys.collect(), servers: None, balanced: Vec::new() }
    }

    /// Adds its servers, for the faults that need them.
    #[must_use]
    pub fn servers(self, servers: impl Servers) -> Self {
        Self { servers: Some(Arc::new(servers)), ..self }
    }

    /// Puts a balancer before these servers, for a client that takes one address.
    /// [`BALANCER`](Self::BALANCER) leads to one of them that answers.
    #[must_use]
    pub fn balanced(self, balanced: Vec<SocketAddr>) -> Self {
        Self { balanced, ..self }
    }
}
