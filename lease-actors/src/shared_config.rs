//! What the nodes that host actors must agree on.
//!
//! Each publishes it with a member lease. So a node that disagrees is refused, and a client can find
//! the group of a type.

use std::fmt;

use lease_cluster::Cluster;
use lease_cluster::internal::{
    Membership, Mismatch, Namespace, NodeMetadata, SharedConfig, node_of,
};
use lease_core::Result;
use lease_sharding::ShardingSettings;
use serde::{Deserialize, Serialize};

/// One set of actor types on one node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ActorsConfig {
    /// The [identity](crate::state::StateStore::identity) of the state store.
    pub(crate) state_store: String,
    pub(crate) group: Layout,
    /// The names of the types, sorted.
    pub(crate) types: Vec<String>,
}

impl SharedConfig for ActorsConfig {
    fn mismatch(&self, theirs: &Self) -> Option<Mismatch> {
        self.group_mismatch(theirs).or_else(|| self.types_mismatch(theirs)).or_else(|| {
            Mismatch::between("the state store", &self.state_store, &theirs.state_store)
        })
    }
}

impl ActorsConfig {
    /// Checks that a type which both nodes have is in one group.
    fn group_mismatch(&self, theirs: &Self) -> Option<Mismatch> {
        let common = self.types.iter().find(|name| theirs.types.contains(name))?;
        Mismatch::between(format_args!("the group of {common}"), &self.group, &theirs.group)
    }

    /// Checks that a group which both nodes host has one set of types.
    fn types_mismatch(&self, theirs: &Self) -> Option<Mismatch> {
        if self.group.name != theirs.group.name {
            return None;
        }
        let setting = format!("the set of types in {}", self.group.name);
        Mismatch::between(setting, &self.types.join(", "), &theirs.types.join(", "))
    }

    /// Opens the member list of the nodes that host actors, for joining it with this configuration.
    pub(crate) fn membership(self, cluster: &Cluster) -> Result<Membership<Self>> {
        Membership::new(&namespace(cluster)?.with_config(self))
    }
}

/// A group's number of shards, name and lease block. Tokens are comparable only within one layout.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Layout {
    name: String,
    shards: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    use_lease: Option<String>,
}

impl Layout {
    pub(crate) fn of(group: &ShardingSettings) -> Self {
        Self { name: group.name.clone(), shards: group.shards, use_lease: group.use_lease.clone() }
    }

    fn into_settings(self) -> ShardingSettings {
        let mut group = ShardingSettings::new(self.name);
        group.shards = self.shards;
        group.use_lease = self.use_lease;
        group
    }
}

/// Writes the text that the state store keeps with each fence. It must never change.
impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        serde_json::json!([self.shards, self.name, self.use_lease]).fmt(f)
    }
}

/// Asks the store for the group in which a live node hosts `actor_type`.
pub(crate) async fn find_group(
    cluster: &Cluster,
    actor_type: &str,
) -> Result<Option<ShardingSettings>> {
    let members = Membership::new(&namespace(cluster)?)?.list().await?;
    let mut configs = members.iter().filter_map(NodeMetadata::<ActorsConfig>::shared_config_of);
    let config = configs.find(|config| config.types.iter().any(|name| name == actor_type));
    Ok(config.map(|config| config.group.into_settings()))
}

fn namespace(cluster: &Cluster) -> Result<Namespace> {
    node_of(cluster).namespace().child("actors")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_pinned_and_opens_with_fields_from_a_later_release() {
        let pinned = concat!(
            r#"{"state_store":"SQLite 1","group":{"name":"carts","shards":8,"use_lease":"b"},"#,
            r#""types":["cart"]}"#
        );
        let config: ActorsConfig =
            serde_json::from_str(&pinned.replace('{', r#"{"later":1,"#)).unwrap();
        assert_eq!(serde_json::to_string(&config).unwrap(), pinned);
    }

    #[test]
    fn layout_is_stored_as_in_the_first_release() {
        let mut group = ShardingSettings::new("carts");
        assert_eq!(Layout::of(&group).to_string(), r#"[256,"carts",null]"#);
        group.use_lease = Some("b".to_owned());
        assert_eq!(Layout::of(&group).to_string(), r#"[256,"carts","b"]"#);
    }
}
