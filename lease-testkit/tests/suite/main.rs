//! The suite's own tests: it passes at each plug-in level, and it catches broken leases.

#![allow(clippy::unwrap_used)]

mod broken;
mod hand_written;
mod history;
mod listing;
mod memory;
mod proxy;
mod queued_records;
mod records;
mod slow_links;
