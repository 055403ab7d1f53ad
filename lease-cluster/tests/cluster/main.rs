//! Membership and calls, on the in-memory store.

#![allow(clippy::unwrap_used)]

#[cfg(feature = "transport")]
mod calls;
#[cfg(feature = "transport")]
mod handshake;
mod health;
mod members;
