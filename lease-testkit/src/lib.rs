//! Shows that a lease backend keeps the rules of the contract.
//!
//! # Run the suite
//!
//! Implement [`Fixture`], and call [`conformance!`] in a test file. Each case becomes a test of its
//! own, such as `memory::rule_04_release::late_release_leaves_the_next_grant_alone`.
//!
//! ```
//! use lease_core::{MemoryStore, async_trait};
//! use lease_testkit::{Access, Fixture, Link, conformance};
//!
//! struct Memory(MemoryStore);
//!
//! #[async_trait]
//! impl Fixture for Memory {
//!     async fn access(&self, link: &Link) -> Access {
//!         Access::new(link.wrap(self.0.clone()))
//!     }
//!
//!     async fn delete_record(&self, name: &str) {
//!         self.0.lose(name);
//!     }
//! }
//!
//! conformance!(memory, Memory(MemoryStore::new()), has: [Queue, SideRecords], lacks: [
//!     Restart = "it lives in the test's own process",
//!     Wipe = "it lives in the test's own process",
//!     Damage = "its records are not serialized",
//! ]);
//! ```
//!
//! It works at every plug-in level, since a fixture only supplies a
//! [factory](lease_core::backend::LeaseFactory).
//!
//! # Inject faults
//!
//! A [`Link`] stands between one client and its store, as a TCP proxy or around a store in this
//! process. It can be cut, go silent, delay, lose only replies, and hold requests back.
//!
//! # Start a server
//!
//! See [`servers`].
//!
//! # Run chaos
//!
//! With the feature `chaos`, the module of that name kills, stops and cuts off the servers of a real
//! cluster and its clients. [`history`] has the checker that judges such a run.
//!
//! Everything here is for tests, and panics where another library would return an error.

#![allow(clippy::unwrap_used, reason = "a failed step is a failed test")]

#[doc(hidden)]
pub mod cases;
#[cfg(feature = "chaos")]
pub mod chaos;
mod checks;
mod fixture;
pub mod history;
mod http;
mod link;
mod proxy;
mod scene;
pub mod servers;
mod suite;
mod sweep_checks;
mod wait;
mod wall_clock;
mod wrap;
mod wrap_records;
mod wrap_side;

pub use self::checks::{
    assert_damage_spares_listings, assert_data_loss_is_waited_out, assert_newer_format_is_held,
    assert_one_heartbeat_serves_all, assert_release_hands_over, assert_separate_stores_are_refused,
};
pub use self::fixture::{Access, Capability, Fixture};
pub use self::http::http;
pub use self::link::Link;
pub use self::scene::{Losses, Node, Scene};
pub use self::suite::run;
pub use self::sweep_checks::{
    assert_sweep_removes_the_unused, assert_unused_records_go_by_themselves,
};
pub use self::wait::{WAIT_LIMIT, eventually, soon};
pub use self::wall_clock::shift_wall_clock;
