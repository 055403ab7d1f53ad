//! What the nodes that host actors must agree on.
//!
//! Each publishes it with member leases in the cluster's own store. So a node that disagrees is
//! refused, and a client can find the shards of a type.

use std::collections::HashMap;
use std::fmt;

use lease_cluster::Cluster;
use lease_cluster::internal::{
    Membership, Mismatch, Namespace, NodeMetadata, SharedConfig, node_of,
};
use lease_core::Result;
use lease_sharding::ShardingSettings;
use serde::{Deserialize, Serialize};

/// So many names fit in the note of one lease. A node with more types takes more leases.
pub(crate) const TYPES_PER_LEASE: usize = 32;

/// Some of the actor types of one node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ActorsConfig {
    /// The [identity](crate::state::StateStore::identity) of the state store.
    pub(crate) state_store: String,
    pub(crate) layout: Layout,
    pub(crate) types: Vec<String>,
}

impl SharedConfig for ActorsConfig {
    fn mismatch(&self, theirs: &Self) -> Option<Mismatch> {
        self.layout_mismatch(theirs).or_else(|| {
            Mismatch::between("the state store", &self.state_store, &theirs.state_store)
        })
    }
}

impl ActorsConfig {
    /// Checks that a type which both nodes have has one layout.
    fn layout_mismatch(&self, theirs: &Self) -> Option<Mismatch> {
        let common = self.types.iter().find(|name| theirs.types.contains(name))?;
        Mismatch::between(format_args!("the type {common}"), &self.layout, &theirs.layout)
    }

    /// Opens the member list of the nodes that host actors, for joining it with this configuration.
    pub(crate) fn membership(self, cluster: &Cluster) -> Result<Membership<Self>> {
        Membership::new(&namespace(cluster)?.with_config(self))
    }
}

/// A type's number of shards, and their lease block. Tokens are comparable only within one layout.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Layout {
    shards: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    use_lease: Option<String>,
}

impl Layout {
    pub(crate) fn of(group: &ShardingSettings) -> Self {
        Self { shards: group.shards, use_lease: group.use_lease.clone() }
    }

    /// Returns the text that the state store keeps with each fence. It must never change.
    ///
    /// Release 0.1 took its tokens from other leases, and its text has three items.
    pub(crate) fn to_stored(&self) -> String {
        serde_json::json!([self.shards, self.use_lease]).to_string()
    }

    pub(crate) fn to_settings(&self, actor_type: &str) -> ShardingSettings {
        let mut group = ShardingSettings::new(actor_type).for_actor_type(actor_type);
        group.shards = self.shards;
        group.use_lease.clone_from(&self.use_lease);
        group
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "in {} shards", self.shards)?;
        match &self.use_lease {
            Some(block) => write!(f, " of the block {block}"),
            None => Ok(()),
        }
    }
}

/// Asks the store for the types that live nodes have, each with its layout.
pub(crate) async fn list_types(cluster: &Cluster) -> Result<HashMap<String, Layout>> {
    let mut members = Membership::new(&namespace(cluster)?)?.list().await?;
    // After a change of layout, a dead node's record may still be there. The latest counts.
    members.sort_by_key(|holder| holder.token);
    let mut layouts = HashMap::new();
    for config in members.iter().filter_map(NodeMetadata::<ActorsConfig>::shared_config_of) {
        layouts.extend(config.types.into_iter().map(|name| (name, config.layout.clone())));
    }
    Ok(layouts)
}

fn namespace(cluster: &Cluster) -> Result<Namespace> {
    node_of(cluster).namespace().child("actors")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_pinned_and_opens_with_fields_from_a_later_release() {
        let pinned =
            r#"{"state_store":"SQLite 1","layout":{"shards":8,"use_lease":"b"},"types":["cart"]}"#;
        let config: ActorsConfig =
            serde_json::from_str(&pinned.replace('{', r#"{"later":1,"#)).unwrap();
        assert_eq!(serde_json::to_string(&config).unwrap(), pinned);
    }

    #[test]
    fn stored_layout_is_pinned() {
        let mut group = ShardingSettings::new("carts");
        assert_eq!(Layout::of(&group).to_stored(), "[256,null]");
        group.use_lease = Some("b".to_owned());
        assert_eq!(Layout::of(&group).to_stored(), r#"[256,"b"]"#);
    }
}
