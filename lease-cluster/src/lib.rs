//! Who is in a cluster, and calls between its nodes. The lease store is the only arbiter.
//!
//! # Join
//!
//! A node is a process, and it is a member for as long as it holds a lease of its own.
//! [`Cluster::join`] takes that lease, and a shutdown of the leases leaves the cluster.
//!
//! A singleton (`lease-singleton`) or a shard group (`lease-sharding`) is started on a [`Cluster`],
//! and its work is given a [`Job`].
//!
//! # Stay healthy
//!
//! [`Cluster::health`] says whether the node is ready, and [`Cluster::add_health_check`] adds to what
//! that depends on. An unhealthy node hands its work to healthier ones, and takes it back by itself.
//! [`Cluster::drain`] does so on request.
//!
//! # Call another node
//!
//! With the feature `transport`, `Cluster::listen` joins with a port, and an `Endpoint` is a typed
//! call from one member to another.

mod app_version;
#[cfg(feature = "transport")]
mod calls;
mod cluster;
mod eligibility;
mod health;
mod health_check;
mod job;
mod member;
mod membership;
mod metadata;
mod monitor;
mod namespace;
mod node;
mod overview;
mod presence;
#[cfg(feature = "transport")]
mod reachability;
mod restart;
mod settings;
mod source;
mod supervisor;
#[cfg(feature = "transport")]
mod transport;

/// What the singleton, sharding and actor crates are built on. It may change in any release.
#[doc(hidden)]
pub mod internal {
    #[cfg(feature = "transport")]
    pub use crate::calls::{
        BackgroundTasks, Dispatcher, Listener, Targets, even_during_a_drain, serve_with_background,
        wait_in_queue,
    };
    #[cfg(feature = "transport")]
    pub use crate::cluster::cluster_of_one;
    pub use crate::cluster::node_of;
    pub use crate::eligibility::{Eligibility, Withdrawal};
    pub use crate::health::Hosting;
    pub use crate::member::member_of;
    pub use crate::membership::{MemberLease, Membership};
    pub use crate::metadata::{Mismatch, NoConfig, NodeMetadata, SharedConfig};
    pub use crate::namespace::{Holders, Namespace};
    pub use crate::node::Node;
    pub use crate::restart::RestartDelay;
    pub use crate::supervisor::{JobOutcome, supervise};
}

pub use lease_core::backend::{Address, Secret, Tls};

pub use self::app_version::AppVersion;
#[cfg(feature = "transport")]
pub use self::calls::{Calls, Endpoint};
pub use self::cluster::Cluster;
pub use self::health::Health;
pub use self::health_check::HealthCheck;
pub use self::job::{Job, JobResult};
pub use self::member::Member;
pub use self::overview::{Overview, ShardHosts};
pub use self::settings::{CallSettings, ClusterSettings, TransportSettings};
pub use self::source::LeaseSource;
#[cfg(feature = "transport")]
pub use self::transport::{CallError, Message};
