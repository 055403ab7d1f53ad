//! Actors in one process, on the in-memory lease store and real state stores.

#![allow(clippy::unwrap_used)]

#[cfg(feature = "http")]
mod connections;
mod deletion;
mod fixture;
mod formats;
#[cfg(feature = "http")]
mod http;
mod in_memory;
mod lifecycle;
mod outcomes;
#[cfg(feature = "postgres")]
mod psql;
mod reminders;
mod sqlite;
mod stores;
mod turns;
mod upgrades;
