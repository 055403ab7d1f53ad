//! Leases on any store that can compare and swap one record.

pub(crate) mod changes;
pub(crate) mod observed;
pub(crate) mod protocol;
pub(crate) mod store;
pub(crate) mod versioned;
