//! A live node, as the others see it.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::Duration;

use lease_core::{Holder, OwnerName};

use crate::app_version::AppVersion;
use crate::metadata::{Encryption, NodeMetadata, is_node, parse_note};

/// A live node of a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// The node's id, which is new at each join.
    pub id: OwnerName,
    /// Where the node takes calls, if it listens.
    pub address: Option<String>,
    /// The roles that the node has joined with.
    pub roles: Vec<String>,
    /// The version of its application, if it has set one.
    pub app_version: Option<AppVersion>,
    /// Whether it has been told to [drain](crate::Cluster::drain).
    pub is_draining: bool,
    /// Why it is unhealthy, if it is.
    pub problems: Vec<String>,
    pub(crate) encryption: Option<Encryption>,
    pub(crate) ttl: Duration,
    /// The token of the first member lease that it has held without a break.
    first_token: u64,
}

impl Member {
    /// Describes the node that holds a lease. Only a cluster's member lease has the node's status.
    pub(crate) fn from_holder(holder: &Holder) -> Self {
        let metadata: NodeMetadata = parse_note(holder).unwrap_or_default();
        Self {
            id: holder.owner.clone(),
            address: metadata.address,
            roles: metadata.roles,
            app_version: metadata.app_version.and_then(|text| text.parse().ok()),
            is_draining: metadata.status.draining,
            problems: metadata.status.problems,
            encryption: metadata.encryption,
            ttl: holder.timeout.finite_or_default(),
            first_token: metadata.first_token.unwrap_or(holder.token.get()),
        }
    }

    /// Lists the nodes that hold member leases, longest-standing first.
    pub(crate) fn from_holders(mut holders: Vec<Holder>) -> Vec<Self> {
        holders.retain(is_node);
        // A node that has just taken a new lease may have two records. The later one counts.
        holders.sort_by_key(|holder| Reverse(holder.token));
        let mut seen = HashSet::new();
        let latest = holders.iter().filter(|holder| seen.insert(&holder.owner));
        let mut members: Vec<_> = latest.map(Self::from_holder).collect();
        members.sort_by_key(|member| member.first_token);
        members
    }
}

/// Describes the node that holds a lease, or returns `None` if its holder is no node.
pub fn member_of(holder: &Holder) -> Option<Member> {
    is_node(holder).then(|| Member::from_holder(holder))
}
