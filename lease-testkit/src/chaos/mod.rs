//! Faults on a real cluster, while separate processes contend for its leases.
//!
//! A program's `main` names its stores and calls [`Chaos::main`], which is the whole command:
//!
//! ```no_run
//! use lease_core::LeaseProvider;
//! use lease_testkit::chaos::{Chaos, Cluster};
//! # async fn start_my_servers(_: std::time::Duration) -> Cluster { Cluster::new([("", "")]) }
//! # use lease_core::MemoryStore as MyFactory;
//!
//! fn main() -> std::process::ExitCode {
//!     Chaos::new(|config| LeaseProvider::new(config).register("mine", MyFactory::new()))
//!         .store("mine", start_my_servers)
//!         .main()
//! }
//! ```
//!
//! Every server and every contender has a network namespace of its own, and the command routes
//! between them from another. That needs Linux with user namespaces, `ip`, `unshare`, `nsenter`,
//! `setpriv` and `faketime`. Nothing touches the machine's own network.

mod balancer;
mod cluster;
mod command;
mod contender;
mod contenders;
mod faults;
mod lease_command;
mod report;
mod run;

pub use self::cluster::{Cluster, Servers};
pub use self::command::Chaos;
