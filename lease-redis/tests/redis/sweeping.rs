//! Nothing piles up.

use lease_testkit::servers::Topology;
use lease_testkit::{assert_sweep_removes_the_unused, assert_unused_records_go_by_themselves};

use crate::OnRedis;

async fn count_fields(redis: &OnRedis) -> usize {
    let mut count = 0;
    for key in [redis.key(), redis.key().replace(":leases", ":queues")] {
        let answer = redis.server.cli(0, &["hlen", &key]).await;
        count += answer.rsplit(' ').next().unwrap().trim().parse::<usize>().unwrap();
    }
    count
}

#[tokio::test]
async fn sweep_removes_the_fields_of_the_dead() {
    let redis = OnRedis::shared(Topology::Standalone).await;
    assert_sweep_removes_the_unused(&redis.scene(), async || count_fields(&redis).await).await;
}

#[tokio::test]
async fn fields_of_the_dead_go_by_themselves() {
    let redis = OnRedis::shared(Topology::Standalone).await;
    assert_unused_records_go_by_themselves(&redis.scene(), async || count_fields(&redis).await)
        .await;
}
