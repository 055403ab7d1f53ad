//! The values that every other part uses. Each is checked once, when it is made.

pub(crate) mod backoff;
pub(crate) mod clock;
pub(crate) mod endpoint;
pub(crate) mod error;
pub(crate) mod grant;
pub(crate) mod holder;
pub(crate) mod mode;
pub(crate) mod name_cache;
pub(crate) mod names;
pub(crate) mod schedule;
pub(crate) mod settings;
pub(crate) mod tick;
pub(crate) mod waiter;
