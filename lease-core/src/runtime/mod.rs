//! Runs the engine on Tokio: tasks, time limits, waiting, callbacks and metrics.

mod backlog;
pub(crate) mod client;
pub(crate) mod contender;
pub(crate) mod context;
mod custom;
mod data_loss;
pub(crate) mod driver;
pub(crate) mod guard_state;
mod handover;
pub(crate) mod instance;
mod managed;
pub(crate) mod open_store;
mod outage;
mod registry;
mod seen_holders;
pub(crate) mod send;
pub(crate) mod sweeping;
mod telemetry;
pub(crate) mod wait;
pub(crate) mod waiting;
mod watcher;
