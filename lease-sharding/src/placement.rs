//! Which node should have which shard, from the member list alone.
//!
//! It is rendezvous hashing with bounded loads. Every pair of a node and a shard has a score, and the
//! pairs are matched best first while the node has room. A join or a leave changes no other pair's
//! score, so it moves little more than that node's share.

use std::collections::BTreeSet;

use lease_core::OwnerName;
use twox_hash::XxHash64;

/// For each shard, its node. It is empty if there is no node.
pub(crate) fn place(nodes: &BTreeSet<OwnerName>, shards: u32) -> Vec<&OwnerName> {
    if nodes.is_empty() {
        return Vec::new();
    }
    let nodes = Vec::from_iter(nodes);
    let mut pairs = Vec::with_capacity(nodes.len() * shards as usize);
    for (index, node) in (0u32..).zip(&nodes) {
        let seed = XxHash64::oneshot(0, node.as_str().as_bytes());
        pairs.extend((0..shards).map(|it| (XxHash64::oneshot(seed, &it.to_le_bytes()), it, index)));
    }
    pairs.sort_unstable();

    // Loads are `usual`, or one less, or one more. The slack keeps a change from setting off long
    // chains of moves. It shrinks to nothing where `usual` steps, so that the step moves nothing.
    let (count, total) = (nodes.len(), shards as usize);
    let usual = ((total + count / 2) / count).max(1);
    let slack = (count / 2).saturating_sub(total.abs_diff(usual * count)) * 2 / 3;
    let mut above_least = total - (usual - 1) * count;
    let mut above_usual = total.saturating_sub(usual * count) + slack;
    let (mut loads, mut owners) = (vec![0; count], vec![None; total]);
    for (_, shard, node) in pairs {
        let (load, owner) = (&mut loads[node as usize], &mut owners[shard as usize]);
        let (is_above_least, is_above_usual) = (*load + 1 >= usual, *load >= usual);
        let is_full = *load > usual
            || (is_above_least && above_least == 0)
            || (is_above_usual && above_usual == 0);
        if owner.is_none() && !is_full {
            above_least -= usize::from(is_above_least);
            above_usual -= usize::from(is_above_usual);
            *load += 1;
            *owner = Some(nodes[node as usize]);
        }
    }
    // A shard that every node had refused would mean that there was less room than there are shards.
    owners.into_iter().map(|owner| owner.expect("there is room for every shard")).collect()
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
                let (least, most) = (loads.clone().min().unwrap(), loads.max().unwrap());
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

    /// Nodes of two releases that wished differently could leave a shard with no owner.
    #[test]
    fn placement_is_the_same_in_every_release() {
        let nodes = ["a", "b", "c"].map(|name| name.parse().unwrap()).into();
        let owners: String = place(&nodes, 16).into_iter().map(OwnerName::as_str).collect();
        assert_eq!(owners, "babccacccbbabbaa");
    }
}
