//! The conformance suite against a real PostgreSQL, and what is particular to it.

#![allow(clippy::unwrap_used)]

mod config;
mod failover;
mod fence;
mod fixture;
mod notifications;
mod pools;
mod tables;

use self::fixture::OnPostgres;

lease_testkit::conformance!(direct, OnPostgres::shared().await, alone: OnPostgres::alone().await, has: [Queue, SideRecords]);
