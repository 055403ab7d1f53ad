//! The conformance suite against real Redis servers in each topology, and what is particular to Redis.

#![allow(clippy::unwrap_used)]

mod certificates;
mod clock;
mod config;
mod connections;
mod forgetting;
mod hosted;
mod security;
mod sweeping;

use std::sync::Arc;

use lease_core::async_trait;
use lease_redis::RedisFactory;
use lease_testkit::servers::{Redis, RedisBuilder, Topology, unique_name};
use lease_testkit::{
    Access, Fixture, Link, Scene, assert_data_loss_is_waited_out, assert_newer_format_is_held,
    conformance,
};

#[derive(Clone)]
struct OnRedis {
    server: Arc<Redis>,
    prefix: String,
}

impl OnRedis {
    async fn shared(topology: Topology) -> Self {
        Self { server: Redis::shared(topology).await, prefix: unique_name() }
    }

    async fn alone(builder: RedisBuilder) -> Self {
        Self { server: Arc::new(builder.start().await), prefix: "leasehold".to_owned() }
    }

    async fn persistent(topology: Topology) -> Self {
        Self::alone(Redis::builder(topology).line("appendonly yes")).await
    }

    fn scene(&self) -> Scene {
        Scene::new(Arc::new(self.clone()))
    }

    fn key(&self) -> String {
        format!("{{{}}}:leases", self.prefix)
    }
}

#[async_trait]
impl Fixture for OnRedis {
    /// Opens the store with no restart wait, since the suite's TTLs go up to infinite, which only a
    /// server that persists can have. The wait is tested in `forgetting`.
    async fn access(&self, link: &Link) -> Access {
        let mut reached = Vec::new();
        for address in self.server.addresses() {
            reached.push(link.proxy(address).await);
        }
        let access =
            Access::new(RedisFactory).with("prefix", &self.prefix).with("restart-wait", "off");
        self.server
            .keys(&reached)
            .into_iter()
            .fold(access, |access, (key, value)| access.with(key, value))
    }

    async fn restart(&self) {
        self.server.restart().await;
    }

    async fn wipe(&self) {
        self.server.wipe().await;
    }

    async fn delete_record(&self, name: &str) {
        assert!(self.server.cli(0, &["hdel", &self.key(), name]).await.ends_with('1'));
    }

    async fn damage_record(&self, name: &str) {
        self.server.cli(0, &["hset", &self.key(), name, "{\"format\":1"]).await;
    }

    async fn damage_last_tick(&self, name: &str) {
        let records = format!("{{{}}}:side:{name}", self.prefix);
        self.server.cli(0, &["hset", &records, "tick", "torn"]).await;
    }
}

conformance!(standalone, OnRedis::shared(Topology::Standalone).await, alone: OnRedis::persistent(Topology::Standalone).await, has: [Queue, SideRecords]);
conformance!(sentinel, OnRedis::shared(Topology::Sentinel).await, alone: OnRedis::persistent(Topology::Sentinel).await, has: [Queue, SideRecords]);
conformance!(cluster, OnRedis::shared(Topology::Cluster).await, alone: OnRedis::persistent(Topology::Cluster).await, has: [Queue, SideRecords]);

#[tokio::test]
async fn record_of_a_newer_format_is_held() {
    let redis = OnRedis::shared(Topology::Standalone).await;
    let upgrade = ["hset", &redis.key(), "job", r#"{"format":2,"free":"maybe"}"#];
    let upgrade = async || {
        redis.server.cli(0, &upgrade).await;
    };
    assert_newer_format_is_held(&redis.scene(), upgrade).await;
}

#[tokio::test]
async fn flush_is_waited_out_even_with_no_restart_wait() {
    let redis = OnRedis::alone(Redis::builder(Topology::Standalone)).await;
    let flush = async || {
        redis.server.cli(0, &["flushall"]).await;
    };
    assert_data_loss_is_waited_out(&redis.scene(), flush).await;
}

#[tokio::test]
async fn damaged_record_fails_no_listing() {
    lease_testkit::assert_damage_spares_listings(
        &OnRedis::shared(Topology::Standalone).await.scene(),
    )
    .await;
}
