//! What Leasehold, the peers and the floors have in common.

use leasehold::{LeaseHandle, OwnerName, async_trait};

use crate::server::{BLOCK, Server, provider};

pub(crate) const OURS: &str = "Leasehold";

/// One contender for one name, with a connection of its own.
#[async_trait]
pub(crate) trait Lock: Send {
    /// Waits for its turn.
    async fn wait(&mut self);

    async fn release(&mut self);
}

pub(crate) struct Ours {
    lease: LeaseHandle,
    guard: Option<leasehold::LeaseGuard>,
}

impl Ours {
    pub(crate) fn new(server: &Server, name: &str) -> Self {
        let lease = provider(server.url(120)).get_lease(name, BLOCK, OwnerName::unique()).unwrap();
        Self { lease, guard: None }
    }
}

#[async_trait]
impl Lock for Ours {
    async fn wait(&mut self) {
        self.guard = Some(self.lease.hold().await.unwrap());
    }

    async fn release(&mut self) {
        assert!(self.guard.take().unwrap().release().await.unwrap());
    }
}
