//! Runs an async job on exactly one node of a cluster.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> lease_core::Result<()> {
//! # let provider = lease_core::MemoryStore::new().provider("jobs");
//! use lease_cluster::{Cluster, ClusterSettings};
//! use lease_singleton::{Singleton, SingletonSettings};
//!
//! let cluster = Cluster::join(&provider, ClusterSettings::new("shop", "jobs")).await?;
//! let _billing = Singleton::start(&cluster, SingletonSettings::new("billing"), async |job| {
//!     println!("billing with token {}", job.token()?);
//!     job.stopping().await;
//!     Ok(())
//! })?;
//! // At the end, hand over:
//! cluster.leave().await;
//! # Ok(()) }
//! ```
//!
//! With the feature `transport`, `Singleton::start_with_calls` also gives a `Proxy`, which calls the
//! job from any node.

mod contender;
#[cfg(feature = "transport")]
mod proxy;
mod settings;
mod singleton;

#[cfg(feature = "transport")]
pub use self::proxy::Proxy;
pub use self::settings::SingletonSettings;
pub use self::singleton::{Phase, Singleton, State};
