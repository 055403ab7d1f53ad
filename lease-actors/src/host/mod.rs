//! The actors of one shard, for one grant of its lease. None has a task of its own.
//!
//! Why no acknowledged write is lost: the store takes a commit only with the shard's highest token,
//! and only on the version of the actor that the turn read. A new host raises that token before it
//! reads anything.

mod activation;
mod cell;
mod changes;
mod cleanup;
mod commit;
mod context;
mod delete;
mod expiry;
mod external;
mod idle;
mod mailbox;
mod observe;
mod reads;
mod registry;
mod reminders;
mod requests;
mod shard;
mod state;
mod telemetry;
mod timer_queue;
mod timers;
mod turns;

pub(crate) use self::context::{Group, Services};
pub(crate) use self::shard::run_shard;
