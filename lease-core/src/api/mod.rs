//! What applications call.

pub(crate) mod cron;
mod follower;
pub(crate) mod guard;
pub(crate) mod handle;
pub(crate) mod inspector;
pub(crate) mod leases;
pub(crate) mod provider;
pub(crate) mod set;
pub(crate) mod set_guard;
pub(crate) mod shutdown_hooks;
pub(crate) mod tick_guard;
mod tick_lookups;
