//! What the nodes that host actors must agree on. Each has a seat that says it, so that a node that
//! disagrees is refused, and a client can find the group of a type.

use lease_cluster::Cluster;
use lease_cluster::layer::{Card, Roll, Venue};
use lease_core::{Holder, Result};
use lease_sharding::ShardingSettings;

pub(crate) fn venue(cluster: &Cluster) -> Result<Venue> {
    cluster.venue().within("actors")
}

fn group_term(actor_type: &str) -> String {
    format!("the group of {actor_type}")
}

/// A group's number of shards, name and lease block. Tokens are comparable only within one.
pub(crate) fn layout(group: &ShardingSettings) -> String {
    serde_json::json!([group.shards, group.name, group.use_lease]).to_string()
}

pub(crate) fn roll(
    cluster: &Cluster,
    group: &ShardingSettings,
    types: &[&str],
    store: String,
) -> Result<Roll> {
    let mut venue = venue(cluster)?;
    let terms = &mut venue.card.terms;
    terms.insert("the state store".to_owned(), store);
    terms.insert(format!("the set of types in {}", group.name), types.join(", "));
    terms.extend(types.iter().map(|name| (group_term(name), layout(group))));
    Roll::new(&venue)
}

/// The group in which this seat's node has `actor_type`.
pub(crate) fn group_of(seat: &Holder, actor_type: &str) -> Option<ShardingSettings> {
    let layout = Card::of(seat)?.terms.remove(&group_term(actor_type))?;
    let (shards, name, use_lease): (_, String, _) = serde_json::from_str(&layout).ok()?;
    let mut group = ShardingSettings::new(name);
    (group.shards, group.use_lease) = (shards, use_lease);
    Some(group)
}
