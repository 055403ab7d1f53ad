//! URLs and keys.

use lease_core::{Config, Error, LeaseHandle, LeaseProvider, Result};
use lease_redis::RedisFactory;
use lease_testkit::servers::{Redis, Topology, unique_name};

fn lease(url: &str) -> Result<LeaseHandle> {
    LeaseProvider::new(Config::from_url("jobs", url))
        .register("redis", RedisFactory)
        .get_lease("job", "jobs", "a")
}

#[test]
fn each_mistake_is_named() {
    for (url, named) in [
        ("redis://h?heartbeat-timeout=121s", "must not be above `restart-wait`"),
        ("redis://h?heartbeat-timeout=infinite", "\"off\""),
        ("redis://h?restart-wait=0s", "must not be above"),
        ("redis://h1,h2", "separate servers"),
        ("redis://h/shop", "database number"),
        ("redis+sentinel://h", "master-name"),
        ("redis+cluster://h/1", "only `database` 0"),
        ("redis://h?prefix={a}", "braces"),
        ("redis://app@h", "`user` needs `password`"),
        ("redis://h?address-map=a", "HOST:PORT=HOST:PORT"),
        ("rediss:?endpoints=redis://h", "disagree"),
        ("valkeys:?endpoints=valkey://h", "disagree"),
    ] {
        let error = lease(url).unwrap_err();
        assert!(
            matches!(error, Error::Config(_)) && error.to_string().contains(named),
            "{url}: {error}"
        );
    }
}

#[tokio::test]
async fn each_url_form_reaches_its_topology_and_the_wrong_one_is_named() {
    let query = format!("?restart-wait=off&prefix={}", unique_name());
    let acquire = async |url: String| lease(&(url + &query)).unwrap().acquire().await;
    let single = Redis::shared(Topology::Standalone).await.addresses();
    let watched = Redis::shared(Topology::Sentinel).await.addresses();
    let cluster = Redis::shared(Topology::Cluster).await.addresses();
    let sentinels = format!("{},{},{}", watched[2], watched[3], watched[4]);

    for url in [
        format!("redis://{}/3", single[0]),
        format!("redis+sentinel://{sentinels}/mymaster/2"),
        format!("redis+cluster://{}", cluster[4]),
        format!("valkey://{}/4", single[0]),
        format!("valkey+sentinel://{sentinels}/mymaster/4"),
    ] {
        assert!(acquire(url).await.unwrap());
    }
    for (url, named) in [
        (format!("redis://{}", watched[2]), "use redis+sentinel://"),
        (format!("redis://{}", cluster[0]), "use redis+cluster://"),
        (format!("redis+cluster://{}", single[0]), "cluster support"),
        (format!("redis+sentinel://{sentinels}/other"), "No such master"),
        (format!("redis://{}/99", single[0]), "DB index"),
    ] {
        let error = acquire(url).await.unwrap_err();
        assert!(matches!(error, Error::Config(_)) && error.to_string().contains(named), "{error}");
    }
}
