//! The public API on the in-memory store. The contract's own rules are in `lease-testkit`.

#![allow(clippy::unwrap_used)]

mod config;
mod crowds;
mod guards;
mod leases;
mod metrics;
mod newer_format;
mod provider;
mod read_block;
mod sets;
mod shutdown;
mod store;
#[cfg(feature = "tls")]
mod tls;
