//! Virtual actors inside your own process: Dapr's actor model, placed by shard leases.
//!
//! An actor is addressed by its type and its id. Its first call activates it on the node that has
//! its shard, and it takes one turn at a time. Its state and its reminders outlive it.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let provider = lease_core::MemoryStore::new().provider("jobs");
//! # let folder = lease_testkit::servers::Scratch::new();
//! # let url = format!("sqlite://{}", folder.join("state.db").display());
//! use lease_actors::{ActorType, Actors, Method, state};
//! use lease_cluster::{Cluster, ClusterSettings};
//! use lease_sharding::ShardingSettings;
//!
//! const ADD: Method<u64, u64> = Method::new("counter", "add");
//!
//! let counter = ActorType::new("counter", |_id| ()).method(ADD, async |_actor, turn, more| {
//!     let value = turn.get("value")?.unwrap_or(0) + more;
//!     turn.set("value", &value)?;
//!     Ok(value)
//! });
//!
//! let cluster = Cluster::listen(&provider, ClusterSettings::new("shop", "jobs")).await?;
//! let group = ShardingSettings::new("counters");
//! let actors = Actors::start(&cluster, group, state::open(&url)?, [counter.into()]).await?;
//! assert_eq!(actors.client().call(ADD, "visits", &2).await?, 2);
//! cluster.leave().await;
//! # Ok(()) }
//! ```
//!
//! The feature `http` adds Dapr's HTTP API, and `postgres` a state store for several hosts.

mod actor_type;
mod actors;
mod client;
mod error;
mod host;
#[cfg(feature = "http")]
pub mod http;
mod method;
mod request;
mod schedule;
pub mod state;
mod terms;
mod turn;

pub use self::actor_type::{ActorType, HostedType, TypeSettings};
pub use self::actors::Actors;
pub use self::client::ActorClient;
pub use self::error::{ActorError, TurnResult};
pub use self::method::Method;
pub use self::schedule::{Reminder, Schedule};
pub use self::turn::Turn;
