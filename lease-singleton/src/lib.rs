//! Runs an async job on exactly one node of a cluster.
//!
//! Every node calls [`Singleton::start`], and the one that holds the singleton's lease runs the job.
//!
//! With the feature `transport`, `Singleton::start_with_calls` also gives a `Proxy`, which calls the
//! job from any node.

mod contender;
#[cfg(feature = "transport")]
mod proxy;
mod settings;
mod singleton;
mod state;
mod telemetry;

#[cfg(feature = "transport")]
pub use lease_cluster::{CallError, Calls};
pub use lease_cluster::{Job, JobResult};

#[cfg(feature = "transport")]
pub use self::proxy::Proxy;
pub use self::settings::SingletonSettings;
pub use self::singleton::Singleton;
pub use self::state::{Phase, State};
