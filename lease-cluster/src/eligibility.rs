//! Whether this node should host a singleton, or the shards of a group.
//!
//! The nodes that are willing to host are the *candidates*, and each holds a lease in a member list
//! of that singleton or group. A node decides only for itself, by taking or releasing its lease. So
//! all nodes still compute one placement from one list.
//!
//! An unhealthy node withdraws only while a candidate with fewer problems is there, and only after a
//! TTL of that. When something fails or recovers for all nodes, they notice within less than a TTL of
//! each other, and so nothing moves. For the same reason it comes back only when it is the better host.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use lease_core::Result;
use tokio::time::{Instant, timeout};

use crate::health::{HealthState, Hosting};
use crate::member::Member;
use crate::membership::Membership;
use crate::metadata::{NodeStatus, SharedConfig};
use crate::node::Node;

/// Why a node stops being a candidate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Withdrawal {
    /// It has been told to drain.
    Draining,
    /// Another candidate is healthier.
    Unhealthy,
}

impl fmt::Display for Withdrawal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Draining => "it is draining",
            Self::Unhealthy => "another node is healthier",
        })
    }
}

/// Tells a node when to be a candidate for one singleton or group.
#[derive(Debug)]
pub struct Eligibility<C> {
    state: Arc<HealthState>,
    ttl: Duration,
    /// The cluster's members and the candidates. A lease class that cannot list has neither.
    lists: Option<(Membership, Membership<C>)>,
}

impl<C: SharedConfig> Eligibility<C> {
    /// Compares `node` with the nodes in `candidates`.
    pub fn new(node: &Node, candidates: Option<Membership<C>>) -> Self {
        let members = Membership::new(node.namespace()).ok();
        Self { state: Arc::clone(&node.health), ttl: node.ttl, lists: members.zip(candidates) }
    }

    /// Counts the node as hosting, if it should be a candidate now.
    pub async fn try_gain(&self) -> Option<Hosting> {
        let is_eligible =
            !self.status().draining && matches!(self.compare().await, Ok(Ordering::Less));
        is_eligible.then(|| self.state.start_hosting())
    }

    /// Waits until the node should be a candidate, and counts it as hosting.
    pub async fn gain(&self) -> Hosting {
        let mut health = self.state.subscribe();
        loop {
            if let Some(hosting) = self.try_gain().await {
                return hosting;
            }
            let _ = timeout(self.recheck_interval(), health.changed()).await;
        }
    }

    /// Resolves when the node should withdraw. If it is draining, the first poll says so.
    pub async fn lost(&self) -> Withdrawal {
        let mut health = self.state.subscribe();
        let is_draining = async {
            if health.wait_for(|health| health.is_draining).await.is_err() {
                pending().await
            }
        };
        tokio::select! {
            biased;
            () = is_draining => Withdrawal::Draining,
            () = self.less_healthy_for_a_ttl() => Withdrawal::Unhealthy,
        }
    }

    async fn less_healthy_for_a_ttl(&self) {
        let mut health = self.state.subscribe();
        let mut since = None;
        loop {
            match self.compare().await {
                Ok(Ordering::Greater) => {
                    if since.get_or_insert_with(Instant::now).elapsed() >= self.ttl {
                        return;
                    }
                }
                Ok(Ordering::Less | Ordering::Equal) => since = None,
                Err(_) => {}
            }
            if self.status().problems.is_empty() {
                let _ = health.changed().await;
            } else {
                let _ = timeout(self.recheck_interval(), health.changed()).await;
            }
        }
    }

    /// Compares the number of this node's problems with that of the best other candidate. It is
    /// `Less` if this node has none, which takes no request, or if there is no other candidate.
    async fn compare(&self) -> Result<Ordering> {
        let own_problems = self.status().problems.len();
        if own_problems == 0 {
            return Ok(Ordering::Less);
        }
        let fewest = self.fewest_problems_of_others().await?;
        Ok(fewest.map_or(Ordering::Less, |fewest| own_problems.cmp(&fewest)))
    }

    async fn fewest_problems_of_others(&self) -> Result<Option<usize>> {
        let Some((members, candidates)) = &self.lists else { return Ok(None) };
        let mut others: HashSet<_> =
            candidates.list_again().await?.into_iter().map(|holder| holder.owner).collect();
        others.remove(members.node_id());
        let members = Member::from_holders(members.list_again().await?);
        let others = members.iter().filter(|member| others.contains(&member.id));
        Ok(others.map(|member| member.problems.len()).min())
    }

    fn status(&self) -> NodeStatus {
        NodeStatus::of(&self.state.subscribe().borrow())
    }

    fn recheck_interval(&self) -> Duration {
        self.ttl / 4
    }
}
