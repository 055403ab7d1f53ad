//! The program `lease-sidecar`, beside applications that the tests play, and beside Dapr's Python SDK.

#![allow(clippy::unwrap_used)]

mod app;
mod calls;
#[cfg(all(feature = "test-python", feature = "postgres"))]
mod chaos;
mod command;
mod fencing;
mod hosting;
mod process;
#[cfg(feature = "test-python")]
mod python;
mod schedules;
mod sidecar;
