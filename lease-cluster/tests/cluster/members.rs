use std::time::Duration;

use futures_util::StreamExt;
use lease_cluster::{Cluster, ClusterSettings};
use lease_core::{Config, LeaseProvider, MemoryStore};
use tokio::time::{Instant, sleep};

const T: Duration = Duration::from_secs(120);

async fn join(store: &MemoryStore, name: &str) -> Cluster {
    Cluster::join(&store.provider("jobs"), ClusterSettings::new(name, "jobs")).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn clusters_share_a_store_and_not_their_members() {
    let store = MemoryStore::new();
    let mut settings = ClusterSettings::new("shop", "jobs");
    settings.roles = vec!["worker".to_owned()];
    let shop = Cluster::join(&store.provider("jobs"), settings).await.unwrap();
    let _others = (join(&store, "shop/members").await, join(&store, "shop2").await);
    let members = shop.members().await.unwrap();
    assert_eq!((members.len(), &members[0].id, &members[0].address), (1, shop.id(), &None));
    assert_eq!(members[0].roles, ["worker"]);
}

#[tokio::test(start_paused = true)]
async fn stream_follows_joins_crashes_returns_and_leaves() {
    let (store, start) = (MemoryStore::new(), Instant::now());
    let (a, link) = (join(&store, "shop").await, store.separate_link());
    let mut sizes = a.watch_members().unwrap().map(|members| members.unwrap().len());
    assert_eq!(sizes.next().await, Some(1));
    let b = join(&link, "shop").await;
    assert_eq!((sizes.next().await, start.elapsed()), (Some(2), Duration::ZERO));

    link.hang();
    assert_eq!(sizes.next().await, Some(1));
    assert!((T..T + T / 100).contains(&start.elapsed()));
    link.recover();
    assert_eq!(sizes.next().await, Some(2));
    drop(b);
    assert_eq!(sizes.next().await, Some(1));
    assert!(start.elapsed() < T * 3 / 2);
}

#[tokio::test(start_paused = true)]
async fn member_expires_although_the_blocks_timeout_is_infinite() {
    let store = MemoryStore::new();
    let (config, link) =
        (Config::from_url("jobs", "memory:?heartbeat-timeout=infinite"), store.separate_link());
    let provider = LeaseProvider::new(config).register("memory", link.clone());
    let _crashed = Cluster::join(&provider, ClusterSettings::new("shop", "jobs")).await.unwrap();
    let watcher = join(&store, "shop").await;
    sleep(T * 2).await;
    assert_eq!(watcher.members().await.unwrap().len(), 2);
    link.hang();
    sleep(T).await;
    assert_eq!(watcher.members().await.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn providers_shutdown_takes_the_node_out() {
    let store = MemoryStore::new();
    let (provider, watcher) = (store.provider("jobs"), join(&store, "shop").await);
    let cluster = Cluster::join(&provider, ClusterSettings::new("shop", "jobs")).await.unwrap();
    provider.shutdown().await.unwrap();
    assert_eq!(watcher.members().await.unwrap().len(), 1);
    cluster.leave().await;
}

#[tokio::test]
async fn bad_settings_name_their_cause() {
    let read = |text: &str| {
        let config = Config::from_toml(&format!("[cluster]\nname = 'shop'\n{text}")).unwrap();
        ClusterSettings::from_config(&config, "cluster")
    };
    let good = read("use-lease = 'jobs'\nroles = ['a', 'b']\nadvertise = 'h'\nsecret = 'hunter2'")
        .unwrap();
    assert!(good.roles.len() == 2 && !format!("{good:?}").contains("hunter2"));
    for (text, cause) in [
        ("", "`use-lease` is not set"),
        ("use-lease = 'jobs'\nrole = 'a'", "did you mean `roles`"),
        ("use-lease = 'jobs'\nsecret.file = 'a'", "unknown key \"secret.file\""),
        ("use-lease = 'jobs'\nlisten = '2552'", "`listen`"),
    ] {
        let error = read(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let provider = MemoryStore::new().provider("jobs");
    for (name, block, cause) in [("", "jobs", "1 to 64 bytes"), ("shop", "job", "no block \"job\"")]
    {
        let error = Cluster::join(&provider, ClusterSettings::new(name, block)).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
