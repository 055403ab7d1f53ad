//! Leases on any store that can compare and swap one record.

pub(crate) mod auxiliary;
pub(crate) mod changes;
mod claiming;
mod holders;
mod holding;
pub(crate) mod observed;
mod other_sessions;
mod own_session;
pub(crate) mod protocol;
mod queue;
mod queue_roles;
mod records;
pub(crate) mod session_id;
mod side;
pub(crate) mod store;
mod sweeping;
pub(crate) mod versioned;
