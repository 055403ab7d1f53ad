//! A fourth node joins a group of 256 shards.

use std::time::{Duration, Instant};

use leasehold::cluster::{Cluster, ClusterSettings};
use leasehold::sharding::{Sharding, ShardingSettings};

use crate::report::{Report, shown};
use crate::server::{BLOCK, Server, provider};

async fn until_balanced(nodes: &[(Cluster, Sharding)]) {
    let loads = || nodes.iter().map(|(_, sharding)| sharding.running().borrow().len());
    while loads().sum::<usize>() < 256 || loads().max().unwrap() - loads().min().unwrap() > 2 {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

pub(super) async fn run(server: &Server, report: &mut Report) {
    let settings = ShardingSettings::new("group");
    let node = async || {
        let cluster =
            Cluster::join(&provider(server.url(120)), ClusterSettings::new("bench", BLOCK))
                .await
                .unwrap();
        let sharding = Sharding::start(&cluster, settings.clone(), async |_, job| {
            job.stopping().await;
            Ok(())
        });
        (cluster.clone(), sharding.await.unwrap())
    };
    let mut nodes = vec![node().await, node().await, node().await];
    until_balanced(&nodes).await;
    let start = Instant::now();
    nodes.push(node().await);
    until_balanced(&nodes).await;
    let time = start.elapsed() - settings.settle;
    for (cluster, _) in &nodes {
        cluster.leave().await;
    }
    let measured = format!("balanced {} after the settle delay", shown(time));
    report.add(
        "etcd: a fourth node joins 256 shards",
        measured,
        "2s",
        time <= Duration::from_secs(2),
    );
}
