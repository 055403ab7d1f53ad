//! Which shards a node asks for. It does no I/O.
//!
//! While all nodes have one `app-version`, that is the plain placement. While versions differ, a shard
//! moves only to a node of the newest:
//!
//! - If the plain placement gives it to such a node, it goes there.
//! - Otherwise it stays with its holder.
//! - If it has no holder among the nodes, it is placed among the newest alone.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use lease_cluster::AppVersion;
use lease_core::OwnerName;

use crate::placement::place;
use crate::shard::Shard;

/// The nodes of a group, each with its `app-version`.
pub(crate) type Nodes = BTreeMap<OwnerName, Option<AppVersion>>;

/// The holder of each shard that has one, by the shard's number.
pub(crate) type ShardHolders<'a> = HashMap<u32, &'a OwnerName>;

/// What follows from one set of nodes.
#[derive(Default)]
pub(crate) struct Assignment {
    nodes: Nodes,
    newest: BTreeSet<OwnerName>,
    /// The node of each shard, in a placement among all nodes.
    among_all: Vec<OwnerName>,
    /// The same among the newest. It is empty if those are all.
    among_newest: Vec<OwnerName>,
}

impl Assignment {
    pub(crate) fn new(nodes: Nodes, shards: u32) -> Self {
        let highest = nodes.values().max();
        let newest = nodes.iter().filter(|(_, version)| Some(*version) == highest);
        let newest: BTreeSet<_> = newest.map(|(node, _)| node.clone()).collect();
        let all: BTreeSet<_> = nodes.keys().cloned().collect();
        let place_among = |nodes| place(nodes, shards).into_iter().cloned().collect();
        let among_all = place_among(&all);
        let among_newest = if newest == all { Vec::new() } else { place_among(&newest) };
        Self { nodes, newest, among_all, among_newest }
    }

    pub(crate) fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    /// Leaves in `live` the nodes that count for the next assignment. Those are the `settled` ones.
    /// But if the last of the newest version has left, a newcomer of that version counts at once.
    pub(crate) fn retain_counted(&self, live: &mut Nodes, settled: &BTreeSet<OwnerName>) {
        let newest = self.nodes.values().max();
        let settled_versions = live.iter().filter(|(node, _)| settled.contains(*node));
        let has_lost_newest = settled_versions.map(|(_, version)| version).max() < newest;
        live.retain(|node, version| {
            settled.contains(node) || (has_lost_newest && Some(&*version) >= newest)
        });
    }

    /// Says whether the shards' holders matter to [`shards_of`](Self::shards_of).
    pub(crate) fn versions_differ(&self) -> bool {
        !self.among_newest.is_empty()
    }

    /// Returns the shards that `node` should have.
    pub(crate) fn shards_of(&self, node: &OwnerName, holders: &ShardHolders) -> BTreeSet<Shard> {
        let count = self.among_all.len() as u32;
        let own = (0..count).filter(|id| self.node_of(*id, holders) == node);
        own.map(|id| Shard { id, count }).collect()
    }

    fn node_of<'a>(&'a self, shard: u32, holders: &ShardHolders<'a>) -> &'a OwnerName {
        let placed = &self.among_all[shard as usize];
        if self.newest.contains(placed) {
            return placed;
        }
        let holder = holders.get(&shard).filter(|holder| self.nodes.contains_key(**holder));
        holder.copied().unwrap_or(&self.among_newest[shard as usize])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHARDS: u32 = 64;

    /// Returns each shard's node, once all have moved from `before`.
    fn settle(nodes: &Nodes, before: &[OwnerName]) -> Vec<OwnerName> {
        let assignment = Assignment::new(nodes.clone(), SHARDS);
        let holders = (0..).zip(before).collect();
        (0..SHARDS).map(|shard| assignment.node_of(shard, &holders).clone()).collect()
    }

    #[test]
    fn no_shard_moves_to_a_node_that_is_not_the_newest() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut nodes = Nodes::new();
        let mut owners = Vec::new();
        for step in 0..300 {
            if nodes.len() < 2 || (nodes.len() < 6 && rng.bool()) {
                let version = rng.choice([None, Some("1.9"), Some("1.10")]).unwrap();
                nodes.insert(
                    step.to_string().parse().unwrap(),
                    version.map(|it| it.parse().unwrap()),
                );
            } else {
                let leaver = rng.choice(nodes.keys().cloned()).unwrap();
                nodes.remove(&leaver);
            }
            let next = settle(&nodes, &owners);
            for (_, to) in owners.iter().zip(&next).filter(|(from, to)| from != to) {
                assert_eq!(Some(&nodes[to]), nodes.values().max(), "step {step}");
            }
            assert_eq!(settle(&nodes, &next), next, "it moves again at step {step}");
            owners = next;
        }
    }

    #[test]
    fn first_node_of_a_new_version_gets_only_its_share() {
        let mut nodes: Nodes = ["a", "b", "c"].map(|name| (name.parse().unwrap(), None)).into();
        let before = settle(&nodes, &[]);
        nodes.insert("new".parse().unwrap(), Some("2".parse().unwrap()));
        let share = settle(&nodes, &before).iter().filter(|node| node.as_str() == "new").count();
        assert!((15..=17).contains(&share), "{share}");
    }
}
