//! A cluster as its leases show it to someone outside.

use std::collections::BTreeMap;

use lease_core::{Holder, Inspector, OwnerName, Result};
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use crate::member::Member;
use crate::metadata::{is_node, parse_note};
use crate::namespace::{active_holders, prefix_of};

/// The members of a cluster, and what each hosts. Reading it does not join the cluster.
///
/// It lacks the singletons and groups that keep their leases in another store.
///
/// ```
/// use lease_cluster::{Cluster, Overview};
///
/// #[tokio::main(flavor = "current_thread")]
/// async fn main() -> lease_core::Result<()> {
///     let leases = lease_core::MemoryStore::new().leases();
///     let _cluster = Cluster::join(&leases, "shop").await?;
///     let overview = Overview::read(&leases.inspect()?, "shop").await?;
///     assert_eq!(overview.members.len(), 1);
///     leases.shutdown().await
/// }
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Overview {
    /// The live nodes, longest-standing first.
    pub members: Vec<Member>,
    /// The holder of each singleton, by name, or `None` while it runs nowhere.
    pub singletons: BTreeMap<String, Option<OwnerName>>,
    /// The shard groups, by name.
    pub groups: BTreeMap<String, ShardHosts>,
    /// The shards of each actor type, by the type's name.
    pub actor_types: BTreeMap<String, ShardHosts>,
}

/// Who holds the shards of one group or actor type.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ShardHosts {
    /// How many shards there should be.
    pub shards: u32,
    /// The numbers of the shards that each holder has, in order.
    pub by_holder: BTreeMap<OwnerName, Vec<u32>>,
}

impl Overview {
    /// Reads the leases of the cluster `name`, in one listing.
    ///
    /// # Errors
    ///
    /// The store's error, or [`InvalidInput`](lease_core::Error::InvalidInput) unless the name has 1 to
    /// 64 bytes.
    pub async fn read(inspector: &Inspector, name: &str) -> Result<Self> {
        let prefix = prefix_of(name)?;
        let mut holders = active_holders(inspector.list(&prefix).await?);
        // One listing cannot prove that such a holder is dead, but it most likely is.
        holders.retain(|holder| !holder.looks_abandoned);
        let mut overview = Self::default();
        let mut members = Vec::new();
        for holder in &holders {
            let path = holder.name.as_str().strip_prefix(&prefix).unwrap_or_default();
            match path.split('/').collect::<Vec<_>>()[..] {
                ["members", _] => members.push(holder.clone()),
                ["singletons", name, "lease"] => {
                    overview.singletons.insert(decode(name), Some(holder.owner.clone()));
                }
                ["singletons", name, "members", _] => {
                    overview.singletons.entry(decode(name)).or_default();
                }
                ["shards", name, lease, ..] => {
                    overview.groups.entry(decode(name)).or_default().add(lease, holder);
                }
                ["actor-shards", name, lease, ..] => {
                    overview.actor_types.entry(decode(name)).or_default().add(lease, holder);
                }
                _ => {}
            }
        }
        overview.members = Member::from_holders(members);
        Ok(overview)
    }
}

impl ShardHosts {
    /// Returns how many shards are held.
    pub fn held(&self) -> usize {
        self.by_holder.values().map(Vec::len).sum()
    }

    fn add(&mut self, lease: &str, holder: &Holder) {
        #[derive(Deserialize)]
        struct Note {
            shared_config: GroupConfig,
        }
        #[derive(Deserialize)]
        struct GroupConfig {
            shards: u32,
        }
        if let Some(note) = parse_note::<Note>(holder).filter(|_| is_node(holder)) {
            self.shards = note.shared_config.shards;
        }
        if let Ok(shard) = lease.parse() {
            let shards = self.by_holder.entry(holder.owner.clone()).or_default();
            shards.insert(shards.partition_point(|other| *other < shard), shard);
        }
    }
}

fn decode(name: &str) -> String {
    percent_decode_str(name).decode_utf8_lossy().into_owned()
}
