//! Who is in a cluster, and calls between its nodes. The lease store is the only arbiter.
//!
//! # Join
//!
//! A node is a member for as long as it holds a lease of its own.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> lease_core::Result<()> {
//! # let provider = lease_core::MemoryStore::new().provider("jobs");
//! use lease_cluster::{Cluster, ClusterSettings};
//!
//! let cluster = Cluster::join(&provider, ClusterSettings::new("shop", "jobs")).await?;
//! assert_eq!(cluster.members().await?[0].id, *cluster.id());
//! cluster.leave().await;
//! # Ok(()) }
//! ```
//!
//! A singleton (`lease-singleton`) or a shard group (`lease-sharding`) is started on a [`Cluster`],
//! and its work is given a [`Job`].
//!
//! # Call another node
//!
//! With the feature `transport`, `Cluster::listen` joins with a port, and an `Endpoint` is a typed
//! call from one member to another.

#[cfg(feature = "transport")]
mod calls;
mod card;
mod cluster;
mod job;
mod roll;
mod settings;
#[cfg(feature = "transport")]
mod transport;
mod venue;

/// For those who build on a cluster, as the singleton and sharding do.
pub mod layer {
    #[cfg(feature = "transport")]
    pub use crate::calls::{Errands, Opening, Switchboard, wait_in_queue};
    pub use crate::card::Card;
    pub use crate::job::{Backoff, Ending, supervise};
    pub use crate::roll::{Roll, Seat};
    pub use crate::settings::CALL_KEYS;
    pub use crate::venue::{Holders, Venue};
}

#[cfg(feature = "transport")]
pub use self::calls::{CallError, Calls, Endpoint, Message};
pub use self::cluster::{Cluster, Member};
pub use self::job::{Job, JobResult};
pub use self::settings::{CallSettings, ClusterSettings, TransportSettings};
