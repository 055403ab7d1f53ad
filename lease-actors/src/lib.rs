//! Virtual actors inside your own process: Dapr's actor model, placed by shard leases.
//!
//! An actor is addressed by its type and its id. Its first call activates it on the node that has
//! its shard, and it takes one turn at a time. Its state and its reminders outlive it.
//!
//! ```no_run
//! use lease_actors::{ActorType, Actors, Method, state};
//! use lease_cluster::Cluster;
//! use lease_sharding::ShardingSettings;
//!
//! const ADD: Method<u64, u64> = Method::new("counter", "add");
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let counter = ActorType::new("counter", |_id| ()).method(ADD, async |_actor, turn, more| {
//!         let value = turn.get("value")?.unwrap_or(0) + more;
//!         turn.set("value", &value)?;
//!         Ok(value)
//!     });
//!
//!     let leases = lease_core::MemoryStore::new().leases();
//!     let cluster = Cluster::listen(&leases, "shop").await?;
//!     let group = ShardingSettings::new("counters");
//!     let state = state::open("sqlite:state.db")?;
//!     let actors = Actors::start(&cluster, group, state, [counter.into()]).await?;
//!     println!("{} visits", actors.client().call(ADD, "visits", &1).await?);
//!     Ok(leases.shutdown().await?)
//! }
//! ```
//!
//! To test an actor with no port and no file, use [`Actors::in_memory`].
//!
//! The features `http` and `grpc` add Dapr's APIs, and `postgres` a state store for several hosts.

mod actor_type;
mod actors;
mod application_error;
mod client;
mod clock;
mod directory;
mod duration;
mod error;
#[cfg(feature = "grpc")]
pub mod grpc;
mod handler;
mod host;
#[cfg(feature = "http")]
pub mod http;
mod method;
mod reminder;
mod request;
mod rust_handler;
mod schedule;
mod shared_config;
#[cfg(feature = "sidecar")]
#[doc(hidden)]
pub mod sidecar;
pub mod state;
mod trace;
mod turn;
mod value;

pub use self::actor_type::{ActorType, HostedType, TypeSettings};
pub use self::actors::Actors;
pub use self::application_error::{ApplicationError, MethodError, NoError};
pub use self::client::{ActorClient, Location};
pub use self::error::{ActorError, TurnResult};
pub use self::method::Method;
pub use self::reminder::Reminder;
pub use self::schedule::Schedule;
pub use self::turn::Turn;
