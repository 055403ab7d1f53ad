//! On the in-memory store, with a paused clock.

#![allow(clippy::unwrap_used)]

mod fixture;
mod healing;
mod moves;
mod upgrades;
