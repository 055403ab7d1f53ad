//! The `lease` command, as real processes.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

mod descendants;
#[cfg(feature = "etcd")]
mod etcd;
mod inspect;
mod mistakes;
mod rig;
mod run;
mod terminal;
