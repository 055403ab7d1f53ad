use std::time::Duration;

use futures_util::StreamExt;
use lease_cluster::{Cluster, ClusterSettings};
use lease_core::{Config, Error, LeaseGuard, LeaseProvider, MemoryStore};
use tokio::time::{Instant, sleep};

const TTL: Duration = Duration::from_secs(120);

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
    let store = MemoryStore::new();
    let start = Instant::now();
    let a = join(&store, "shop").await;
    let link = store.separate_link();
    let mut sizes = a.watch_members().unwrap().map(|members| members.unwrap().len());
    assert_eq!(sizes.next().await, Some(1));
    let b = join(&link, "shop").await;
    assert_eq!((sizes.next().await, start.elapsed()), (Some(2), Duration::ZERO));

    link.hang();
    assert_eq!(sizes.next().await, Some(1));
    assert!((TTL..TTL + TTL / 100).contains(&start.elapsed()));
    link.recover();
    assert_eq!(sizes.next().await, Some(2));
    drop(b);
    assert_eq!(sizes.next().await, Some(1));
    assert!(start.elapsed() < TTL * 3 / 2);
}

#[tokio::test(start_paused = true)]
async fn member_expires_although_the_blocks_timeout_is_infinite() {
    let store = MemoryStore::new();
    let config = Config::from_url("jobs", "memory:?heartbeat-timeout=infinite");
    let link = store.separate_link();
    let provider = LeaseProvider::new(config).register("memory", link.clone());
    let _crashed = Cluster::join(&provider, ClusterSettings::new("shop", "jobs")).await.unwrap();
    let watcher = join(&store, "shop").await;
    sleep(TTL * 2).await;
    assert_eq!(watcher.members().await.unwrap().len(), 2);
    link.hang();
    sleep(TTL).await;
    assert_eq!(watcher.members().await.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn providers_shutdown_takes_the_node_out() {
    let store = MemoryStore::new();
    let provider = store.provider("jobs");
    let watcher = join(&store, "shop").await;
    let cluster = Cluster::join(&provider, ClusterSettings::new("shop", "jobs")).await.unwrap();
    provider.shutdown().await.unwrap();
    assert_eq!(watcher.members().await.unwrap().len(), 1);
    cluster.leave().await;
}

#[tokio::test(start_paused = true)]
async fn cluster_is_joined_from_leases_by_its_name_alone() {
    let store = MemoryStore::new();
    let watcher = join(&store, "shop").await;
    let leases = store.provider("jobs").leases("jobs").unwrap();
    let _cluster = Cluster::join(&leases, "shop").await.unwrap();
    assert_eq!(watcher.members().await.unwrap().len(), 2);
    leases.shutdown().await.unwrap();
    assert_eq!(watcher.members().await.unwrap().len(), 1);

    let error = Cluster::join(&store.provider("jobs"), "shop").await.unwrap_err();
    assert!(error.to_string().contains("`use-lease` is not set"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn join_fails_if_the_store_has_never_answered_and_waits_if_it_has() {
    let store = MemoryStore::new();
    let leases = store.provider("jobs").leases("jobs").unwrap();
    store.hang();
    let first = tokio::time::timeout(TTL, Cluster::join(&leases, "shop")).await;
    assert!(matches!(first, Ok(Err(Error::Timeout(_)))), "{first:?}");

    store.recover();
    leases.inspect().unwrap().list("").await.unwrap();
    store.hang();
    let recover_later = async {
        sleep(TTL).await;
        store.recover();
    };
    let (second, ()) = tokio::join!(Cluster::join(&leases, "shop"), recover_later);
    second.unwrap();
}

/// Holds a member lease with this note, as a node of another release would.
async fn member_with_note(store: &MemoryStore, note: &str) -> LeaseGuard {
    let lease = store.provider("jobs").get_lease("shop/members/other", "jobs", "other").unwrap();
    lease.set_note(note).unwrap();
    lease.hold().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn member_of_another_format_refuses_a_join_and_one_with_more_fields_does_not() {
    let store = MemoryStore::new();
    let leases = store.provider("jobs").leases("jobs").unwrap();
    for (note, release) in [(r#"{"format":1}"#, "an older"), (r#"{"format":3}"#, "a newer")] {
        let other = member_with_note(&store, note).await;
        let refusal = Cluster::join(&leases, "shop").await.unwrap_err().to_string();
        assert!(refusal.contains(&format!("\"other\" runs {release} release")), "{refusal}");
        assert!(refusal.contains("stop all of those nodes first"), "{refusal}");
        other.release().await.unwrap();
    }
    let _later = member_with_note(&store, r#"{"format":2,"roles":["a"],"zone":"b"}"#).await;
    let cluster = Cluster::join(&leases, "shop").await.unwrap();
    assert_eq!(cluster.members().await.unwrap()[0].roles, ["a"]);
}

#[tokio::test(start_paused = true)]
async fn node_of_the_first_release_does_not_keep_a_running_one_from_returning() {
    let store = MemoryStore::new();
    let link = store.separate_link();
    let node = join(&link, "shop").await;
    let _old = member_with_note(&store, r#"{"format":1}"#).await;
    link.hang();
    sleep(TTL * 2).await;
    link.recover();
    sleep(TTL).await;
    assert!(node.members().await.unwrap().iter().any(|member| member.id == *node.id()));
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
