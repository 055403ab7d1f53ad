//! Gives each shard of a group exactly one owner among the nodes of a cluster.
//!
//! Every node computes the same placement from the group's members. That is only a wish: a shard
//! runs while its node holds its lease.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> lease_core::Result<()> {
//! # let provider = lease_core::MemoryStore::new().provider("jobs");
//! use lease_cluster::{Cluster, ClusterSettings};
//! use lease_sharding::{Sharding, ShardingSettings};
//!
//! let cluster = Cluster::join(&provider, ClusterSettings::new("shop", "jobs")).await?;
//! let _orders = Sharding::start(&cluster, ShardingSettings::new("orders"), async |shard, job| {
//!     println!("consuming partition {shard} with token {}", job.token()?);
//!     job.stopping().await;
//!     Ok(())
//! })
//! .await?;
//! // At the end, hand over:
//! cluster.leave().await;
//! # Ok(()) }
//! ```
//!
//! With the feature `transport`, `Sharding::start_with_calls` also gives a `Router`, which sends a
//! message to an entity from any node.

mod host;
mod placement;
#[cfg(feature = "transport")]
mod router;
mod settings;
mod settling;
mod shard;
mod sharding;

#[cfg(feature = "transport")]
pub use self::router::Router;
pub use self::settings::ShardingSettings;
pub use self::shard::{Shard, entity_hash};
pub use self::sharding::Sharding;
