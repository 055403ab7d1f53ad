//! Which node should have which shard, from the member list alone.
//!
//! It is rendezvous hashing with bounded loads. Every pair of a node and a shard has a score, and the
//! pairs are matched best first while the node has room. A join or a leave changes no other pair's
//! score, so it moves little more than that node's share.

use std::collections::BTreeSet;

use lease_core::OwnerName;
use twox_hash::XxHash64;

/// Returns the node of each shard, or nothing if there is no node.
pub(crate) fn place(nodes: &BTreeSet<OwnerName>, shards: u32) -> Vec<&OwnerName> {
    if nodes.is_empty() {
        return Vec::new();
    }
    let nodes = Vec::from_iter(nodes);
    let mut loads = Loads::new(nodes.len(), shards as usize);
    let mut owners = vec![None; shards as usize];
    for Pair { shard, node, .. } in pairs_best_first(&nodes, shards) {
        let owner = &mut owners[shard as usize];
        if owner.is_none() && loads.try_add(node as usize) {
            *owner = Some(nodes[node as usize]);
        }
    }
    // A shard that every node had refused would mean that there was less room than there are shards.
    owners.into_iter().map(|owner| owner.expect("there is room for every shard")).collect()
}

/// A shard on a node. Pairs sort by their fields in this order, and the lowest score is the best.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Pair {
    score: u64,
    shard: u32,
    node: u32,
}

fn pairs_best_first(nodes: &[&OwnerName], shards: u32) -> Vec<Pair> {
    let mut pairs = Vec::with_capacity(nodes.len() * shards as usize);
    for (node, name) in (0..).zip(nodes) {
        let seed = XxHash64::oneshot(0, name.as_str().as_bytes());
        for shard in 0..shards {
            let score = XxHash64::oneshot(seed, &shard.to_le_bytes());
            pairs.push(Pair { score, shard, node });
        }
    }
    pairs.sort_unstable();
    pairs
}

/// How many shards each node has. In the end that is `usual`, or one less, or one more.
struct Loads {
    by_node: Vec<usize>,
    usual: usize,
    /// How many more shards may take a node to `usual` or above.
    left_above_least: usize,
    /// How many more shards may take a node above `usual`.
    left_above_usual: usize,
}

impl Loads {
    fn new(nodes: usize, shards: usize) -> Self {
        let usual = ((shards + nodes / 2) / nodes).max(1);
        // The slack keeps a change from setting off long chains of moves. It shrinks to nothing where
        // `usual` steps, so that the step moves nothing.
        let slack = (nodes / 2).saturating_sub(shards.abs_diff(usual * nodes)) * 2 / 3;
        Self {
            by_node: vec![0; nodes],
            usual,
            left_above_least: shards - (usual - 1) * nodes,
            left_above_usual: shards.saturating_sub(usual * nodes) + slack,
        }
    }

    /// Gives `node` one more shard if it has room, and says whether it had.
    fn try_add(&mut self, node: usize) -> bool {
        let load = self.by_node[node] + 1;
        let is_above_least = load >= self.usual;
        let is_above_usual = load > self.usual;
        let is_full = load > self.usual + 1
            || (is_above_least && self.left_above_least == 0)
            || (is_above_usual && self.left_above_usual == 0);
        if is_full {
            return false;
        }
        self.left_above_least -= usize::from(is_above_least);
        self.left_above_usual -= usize::from(is_above_usual);
        self.by_node[node] = load;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nodes(count: usize, rng: &mut fastrand::Rng) -> BTreeSet<OwnerName> {
        (0..count).map(|_| format!("host:{}", rng.u64(..)).parse().unwrap()).collect()
    }

    /// With each of the larger sizes at which the usual load of 256 shards steps.
    const SIZES: [usize; 20] =
        [1, 2, 3, 4, 5, 7, 10, 17, 30, 39, 46, 56, 64, 73, 102, 128, 170, 255, 256, 500];

    #[test]
    fn every_shard_has_a_node_and_loads_differ_by_two_at_most() {
        let mut rng = fastrand::Rng::with_seed(1);
        for count in SIZES {
            for shards in [1, 256, rng.u32(2..600)] {
                let nodes = nodes(count, &mut rng);
                let owners = place(&nodes, shards);
                let loads =
                    nodes.iter().map(|node| owners.iter().filter(|it| **it == node).count());
                let least = loads.clone().min().unwrap();
                let most = loads.max().unwrap();
                assert!(owners.len() == shards as usize && most - least <= 2, "{count} {shards}");
            }
        }
    }

    /// A leave is the same change backwards.
    #[test]
    fn join_moves_little_more_than_its_share() {
        let mut rng = fastrand::Rng::with_seed(2);
        for count in SIZES {
            let tries = if count > 30 { 4 } else { 20 };
            let extras = (0..tries).map(|_| {
                let before = nodes(count, &mut rng);
                let after = &before | &nodes(1, &mut rng);
                let pairs = place(&before, 256).into_iter().zip(place(&after, 256));
                pairs.filter(|(from, to)| from != to).count().saturating_sub(256 / (count + 1))
            });
            let extras: Vec<_> = extras.collect();
            let mean = extras.iter().sum::<usize>() / tries;

            assert!(mean <= 13 && extras.iter().all(|it| *it <= 20), "{count} nodes: {extras:?}");
        }
    }

    /// Nodes of two releases that placed differently could leave a shard with no owner.
    #[test]
    fn placement_is_the_same_in_every_release() {
        let nodes = ["a", "b", "c"].map(|name| name.parse().unwrap()).into();
        let owners: String = place(&nodes, 16).into_iter().map(OwnerName::as_str).collect();
        assert_eq!(owners, "babccacccbbabbaa");
    }
}
