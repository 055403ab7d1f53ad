//! A node's lease in the cluster's member list, with its status in the note.
//!
//! A grant's note cannot change. So to publish a new status the node takes a second lease, and then
//! releases the first.

use std::sync::Arc;

use lease_core::Result;

use crate::health::HealthState;
use crate::membership::{MemberLease, Membership};
use crate::metadata::NodeStatus;
use crate::namespace::Namespace;

pub(crate) struct Presence {
    /// The cluster's namespace, with the node's roles.
    namespace: Namespace,
    health: Arc<HealthState>,
    /// There is none after a loss, until the node has joined again.
    lease: Option<MemberLease>,
    published: NodeStatus,
    first_token: Option<u64>,
}

impl Presence {
    /// Takes the node's first member lease.
    pub(crate) async fn join(namespace: Namespace, health: Arc<HealthState>) -> Result<Self> {
        let published = NodeStatus::of(&health.subscribe().borrow());
        let mut presence = Self { namespace, health, lease: None, published, first_token: None };
        let membership = presence.membership(&presence.published)?.checking_members_only();
        presence.set_lease(Some(membership.join().await?));
        Ok(presence)
    }

    /// Takes a new lease after each loss and each change of status, until the provider shuts down.
    pub(crate) async fn keep(&mut self) -> Result<()> {
        loop {
            let replacement = match &self.lease {
                Some(lease) => tokio::select! {
                    biased;
                    () = lease.wind_down() => None,
                    taken = self.take_lease_after_change() => Some(taken?),
                },
                None => Some(self.take_lease().await?),
            };
            let Some((lease, status)) = replacement else {
                self.set_lease(None);
                continue;
            };
            self.published = status;
            if let Some(earlier) = self.set_lease(Some(lease)) {
                earlier.leave().await;
            }
        }
    }

    pub(crate) async fn leave(mut self) {
        if let Some(lease) = self.set_lease(None) {
            lease.leave().await;
        }
    }

    async fn take_lease_after_change(&self) -> Result<(MemberLease, NodeStatus)> {
        let mut health = self.health.subscribe();
        let _ = health.wait_for(|health| NodeStatus::of(health) != self.published).await;
        self.take_lease().await
    }

    async fn take_lease(&self) -> Result<(MemberLease, NodeStatus)> {
        let status = NodeStatus::of(&self.health.subscribe().borrow());
        // Release 0.1 joins without a check. Such a node must not drive out this one.
        let lease = self.membership(&status)?.unchecked().rejoin().await?;
        Ok((lease, status))
    }

    fn membership(&self, status: &NodeStatus) -> Result<Membership> {
        Membership::new(&self.namespace.clone().with_metadata(|metadata| {
            metadata.status = status.clone();
            metadata.first_token = self.first_token;
        }))
    }

    /// Replaces the lease, and returns the earlier one.
    fn set_lease(&mut self, lease: Option<MemberLease>) -> Option<MemberLease> {
        self.first_token = lease.as_ref().and_then(|lease| self.first_token.or(lease.token()));
        self.health.set_member(lease.is_some());
        std::mem::replace(&mut self.lease, lease)
    }
}
