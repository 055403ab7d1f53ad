//! The `lease` command, as real processes.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

mod cluster;
mod descendants;
#[cfg(feature = "etcd")]
mod etcd;
mod harness;
#[cfg(feature = "kubernetes")]
mod http_mocks;
mod inspect;
#[cfg(feature = "kubernetes")]
mod kubectl;
mod mistakes;
mod modes;
mod nesting;
#[cfg(all(feature = "etcd", feature = "kubernetes", feature = "zookeeper", feature = "redis"))]
mod released;
mod run;
mod several_names;
#[cfg(all(
    feature = "etcd",
    feature = "kubernetes",
    feature = "zookeeper",
    feature = "redis",
    feature = "postgres"
))]
mod stores;
mod terminal;
mod ticks;
