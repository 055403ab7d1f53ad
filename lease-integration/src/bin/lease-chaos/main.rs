//! `lease-chaos`: the testkit's chaos command, for every store of the family.

#![allow(clippy::unwrap_used, reason = "a failed step is a failed run")]

mod broken;
mod stores;

use lease_testkit::chaos::Chaos;
use lease_testkit::servers::Topology;

fn main() -> std::process::ExitCode {
    Chaos::new(|config| leasehold::provider(config).register("broken", broken::Factory))
        .store("etcd", |_| stores::etcd())
        .store("zookeeper", |_| stores::zookeeper())
        .store("redis-sentinel", |ttl| stores::redis(Topology::Sentinel, ttl))
        .store("redis-cluster", |ttl| stores::redis(Topology::Cluster, ttl))
        .store("kubernetes", |_| stores::kubernetes())
        .store("postgres", |_| stores::postgres())
        .store("sqlite", |_| stores::sqlite("sqlite"))
        .store("broken", |_| stores::sqlite("broken"))
        .main()
}
