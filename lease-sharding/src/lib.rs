//! Gives each shard of a group exactly one owner among the nodes of a cluster.
//!
//! Every node calls [`Sharding::start`], and computes the same placement from the group's members.
//! The placement only tells a node which shard leases to ask for. It runs a shard once it holds that
//! lease.
//!
//! With the feature `transport`, `Sharding::start_with_calls` also gives a `Router`, which sends a
//! message to an entity from any node.

mod assignment;
mod debounce;
mod host;
mod placement;
#[cfg(feature = "transport")]
mod router;
mod runner;
mod settings;
mod shard;
mod sharding;
mod shared_config;
mod telemetry;

#[cfg(feature = "transport")]
pub use lease_cluster::{CallError, Calls};
pub use lease_cluster::{Job, JobResult};

#[cfg(feature = "transport")]
pub use self::router::Router;
pub use self::settings::ShardingSettings;
pub use self::shard::{Shard, entity_hash};
pub use self::sharding::Sharding;
