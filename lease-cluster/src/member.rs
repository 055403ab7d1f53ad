//! A live node, as the others see it.

use std::collections::HashSet;

use lease_core::{Holder, OwnerName};

use crate::metadata::{NodeMetadata, parse_note};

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
}

impl Member {
    /// Describes the node that holds a lease.
    pub(crate) fn from_holder(holder: &Holder) -> Self {
        let metadata = parse_note(holder).unwrap_or_else(|| NodeMetadata::new(None));
        Self { id: holder.owner.clone(), address: metadata.address, roles: metadata.roles }
    }

    /// Lists the nodes that hold member leases, longest-standing first.
    pub(crate) fn from_holders(mut holders: Vec<Holder>) -> Vec<Self> {
        holders.sort_by_key(|holder| holder.token);
        // A node that has lost its lease and taken a new one may have two records.
        let mut seen = HashSet::new();
        holders.iter().filter(|holder| seen.insert(&holder.owner)).map(Self::from_holder).collect()
    }
}
