//! Distributed leases on Kubernetes, as native `coordination.k8s.io/v1` Lease objects.
//!
//! ```
//! use lease_core::{Config, LeaseProvider};
//! use lease_kubernetes::KubernetesFactory;
//!
//! let config = Config::from_url("jobs", "kubernetes://shop?heartbeat-timeout=15s");
//! let provider = LeaseProvider::new(config).register("kubernetes", KubernetesFactory::new());
//! let leases = provider.leases("jobs")?;
//! let lease = leases.lease("nightly-report")?;
//! # Ok::<(), lease_core::Error>(())
//! ```
//!
//! Objects are written as client-go writes them, so the two can contend for one lease. As with any
//! user of `kube`, the final program must enable one version feature of `k8s-openapi`.

mod auxiliary;
mod auxiliary_record;
mod cache;
mod config;
mod dial;
mod error;
mod https;
mod kubeconfig;
mod labels;
mod listing;
mod names;
mod namespace;
mod plugin;
mod proxy;
mod record;
mod requests;
mod retry_after;
mod store;
mod transport;
mod watch;

/// The client library, for [`KubernetesFactory::with_client`].
pub use kube;

pub use self::config::KubernetesFactory;
