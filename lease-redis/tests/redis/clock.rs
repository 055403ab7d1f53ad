//! Steps of the server's wall clock. To the scripts, a step forward is the same as moving every
//! stored time back, which the tests do.

use std::time::Duration;

use lease_core::Error;
use lease_testkit::servers::{Redis, Topology};
use lease_testkit::soon;

use crate::OnRedis;

const HOUR: i64 = 3_600_000;

async fn step_clock(redis: &OnRedis, millis: i64) {
    let script = "
        local text = redis.call('HGET', KEYS[1], 'job')
        if text then
          local record = cjson.decode(text)
          record.heartbeat_unix_ms = record.heartbeat_unix_ms - ARGV[1]
          redis.call('HSET', KEYS[1], 'job', cjson.encode(record))
        end
        redis.call('HINCRBY', KEYS[2], 'wait_from_unix_ms', 0 - ARGV[1])";
    let state = format!("{{{}}}:state", redis.prefix);
    redis.server.cli(0, &["eval", script, "2", &redis.key(), &state, &millis.to_string()]).await;
}

#[tokio::test]
async fn step_forward_frees_no_live_lease() {
    let redis = OnRedis::shared(Topology::Standalone).await;
    let scene = redis.scene();
    let a =
        scene.node_with("a", &[("heartbeat-timeout", "100s"), ("heartbeat-interval", "45s")]).await;
    let b = scene.node("b").await;
    a.acquire().await;
    step_clock(&redis, HOUR).await;

    b.inspector().sweep("").await.unwrap();
    assert!(b.is_refused().await, "a step of the clock gave the lease a second holder");
    assert!(b.lease.holder().await.unwrap().unwrap().looks_abandoned);
    assert!(a.lease.release().await.unwrap());
}

#[tokio::test]
async fn step_back_delays_no_takeover() {
    let redis = OnRedis::shared(Topology::Standalone).await;
    let scene = redis.scene();
    let a = scene.node("a").await;
    a.acquire().await;
    a.link.cut();
    step_clock(&redis, -HOUR).await;
    let b = scene.node("b").await;
    let guard = soon("the one-shot caller is answered", b.lease.hold_unless_taken()).await.unwrap();
    assert!(guard.is_some() && !a.lease.check_lease());
}

#[tokio::test]
async fn step_forward_does_not_end_a_restart_wait() {
    let redis = OnRedis::alone(Redis::builder(Topology::Standalone)).await;
    let a = redis.scene().node_with("a", &[("restart-wait", "10m")]).await;
    assert!(matches!(a.lease.acquire().await, Err(Error::NotYet { .. })));
    step_clock(&redis, HOUR).await;
    let result = a.lease.acquire().await;
    let five_minutes = Duration::from_secs(300);
    assert!(matches!(result, Err(Error::NotYet { ready_in, .. }) if ready_in > five_minutes));
}
