//! A node's regular check of the member list.

use std::sync::Arc;
use std::time::Duration;

use lease_core::Result;
use metrics::gauge;
use tokio::time::sleep;

use crate::health::HealthState;
#[cfg(feature = "transport")]
use crate::health::Problem;
use crate::member::Member;
use crate::membership::Membership;
#[cfg(feature = "transport")]
use crate::reachability::Reachability;

/// Counts the members, and checks that they can call this node.
pub(crate) struct Monitor {
    pub(crate) cluster_name: String,
    pub(crate) membership: Membership,
    pub(crate) health: Arc<HealthState>,
    #[cfg(feature = "transport")]
    pub(crate) reachability: Option<Reachability>,
    #[cfg(feature = "transport")]
    pub(crate) unreachable: Option<Problem>,
}

impl Monitor {
    /// Checks once. A node does so before it joins, so that one which cannot be called takes no work.
    pub(crate) async fn check(&mut self) -> Result<()> {
        let mut holders = self.membership.list_again().await?;
        holders.retain(|holder| !holder.looks_abandoned);
        let members = Member::from_holders(holders);
        let others = members.iter().filter(|member| member.id != *self.membership.node_id());
        let count = others.count() + 1;
        gauge!("lease_cluster_members", "cluster" => self.cluster_name.clone()).set(count as f64);

        #[cfg(feature = "transport")]
        if let Some(reachability) = &self.reachability {
            match reachability.check(&members).await {
                Some(why) if self.unreachable.is_none() => {
                    self.unreachable = Some(self.health.report("calls", why));
                }
                Some(_) => {}
                None => self.unreachable = None,
            }
        }
        Ok(())
    }

    /// Checks four times in each TTL, and keeps the gauge of readiness up to date. It never resolves.
    pub(crate) async fn run(&mut self, ttl: Duration) {
        let mut health = self.health.subscribe();
        let cluster_name = self.cluster_name.clone();
        let report_readiness = async {
            health.mark_changed();
            while health.changed().await.is_ok() {
                set_ready(&cluster_name, health.borrow_and_update().is_ready());
            }
        };
        let keep_checking = async {
            loop {
                sleep(ttl / 4).await;
                if let Err(error) = self.check().await {
                    tracing::debug!("cannot list the members: {error}");
                }
            }
        };
        tokio::join!(report_readiness, keep_checking);
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        set_ready(&self.cluster_name, false);
    }
}

fn set_ready(cluster_name: &str, is_ready: bool) {
    gauge!("lease_cluster_ready", "cluster" => cluster_name.to_owned()).set(u8::from(is_ready));
}
