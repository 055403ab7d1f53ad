//! Nodes, their contents and their version numbers.

use std::time::Duration;

use lease_testkit::{Fixture, assert_newer_format_is_held, soon};

use crate::{OnZooKeeper, RARE_POLLS};

#[tokio::test]
async fn write_meant_for_a_deleted_node_frees_nothing_on_its_successor() {
    let zookeeper = OnZooKeeper::shared().await;
    let scene = zookeeper.scene();
    let a = scene.node_with("a", &RARE_POLLS).await;
    let b = scene.node_with("b", &RARE_POLLS).await;
    let c = scene.lasting_node("c").await;
    a.acquire().await;
    zookeeper.delete_record("job").await;
    b.acquire().await;
    // Both nodes are at version 0, so the server accepts this write.
    assert!(!a.lease.release().await.unwrap());
    assert!(b.lease.check_lease() && c.is_refused().await);
}

#[tokio::test]
async fn record_of_a_newer_format_is_held() {
    let zookeeper = OnZooKeeper::shared().await;
    let upgrade = ["set", &zookeeper.path("job"), r#"{"format":2,"free":"maybe"}"#];
    let upgrade = async || {
        zookeeper.server.cli(&upgrade).await.unwrap();
    };
    assert_newer_format_is_held(&zookeeper.scene(), upgrade).await;
}

#[tokio::test]
async fn heartbeat_keeps_unknown_fields() {
    let zookeeper = OnZooKeeper::shared().await;
    let a = zookeeper.scene().lasting_node("a").await;
    let guard = a.lease.hold().await.unwrap();
    let grant = a.lease.holder().await.unwrap().unwrap().grant;
    let later =
        format!(r#"{{"format":1,"grant":"{grant}","owner":"a","timeout_ms":120000,"later":7}}"#);
    zookeeper.server.cli(&["set", &zookeeper.path("job"), &later]).await.unwrap();
    for _ in 0..3 {
        soon("a heartbeat is confirmed", guard.renewed()).await;
    }
    let stored = zookeeper.server.cli(&["get", &zookeeper.path("job")]).await.unwrap();
    assert!(stored.contains(r#""later":7"#) && stored.contains("heartbeat_unix_ms"), "{stored}");
}

/// Makes the lease `job` free, at version -1, by changing that number in the server's log.
async fn wear_out_node(zookeeper: &OnZooKeeper) {
    let a = zookeeper.scene().node_with("a", &RARE_POLLS).await;
    a.acquire().await;
    a.lease.release().await.unwrap();
    zookeeper.server.host.kill(0);

    // After a header of 16 bytes, each entry is a checksum, a length, that many bytes and one more.
    // In a write, the new version follows the data.
    let file = zookeeper.server.host.path("m0/version-2/log.1");
    let mut log = std::fs::read(&file).unwrap();
    let mut start = 16;
    loop {
        let (head, rest) = log[start..].split_at_mut(12);
        let length = u32::from_be_bytes(head[8..].try_into().unwrap()) as usize;
        assert!(length > 0, "the log has no release");
        let entry = &mut rest[..length];
        let find = |text: &[u8]| entry.windows(text.len()).position(|window| window == text);
        if let Some((_, data_end)) = find(br#""free":true"#).zip(find(br#""}"#)) {
            entry[data_end + 2..][..4].copy_from_slice(&(-1_i32).to_be_bytes());
            head[..8].copy_from_slice(&u64::from(adler2::adler32_slice(entry)).to_be_bytes());
            break;
        }
        start += 12 + length + 1;
    }
    std::fs::write(file, log).unwrap();
    zookeeper.server.revive().await;
    let stat = zookeeper.server.cli(&["stat", &zookeeper.path("job")]).await.unwrap();
    assert!(stat.contains("dataVersion = -1"), "{stat}");
}

#[tokio::test]
async fn version_that_matches_any_gives_one_holder() {
    let zookeeper = OnZooKeeper::alone(1).await;
    wear_out_node(&zookeeper).await;
    let scene = zookeeper.scene();
    let a = scene.node_with("a", &RARE_POLLS).await;
    let b = scene.node_with("b", &RARE_POLLS).await;
    let slow = Duration::from_millis(300);
    for node in [&a, &b] {
        // Both have read the free record before either writes.
        assert_eq!(node.lease.holder().await.unwrap(), None);
        node.link.delay(slow, slow);
    }
    let (first, second) = tokio::join!(a.lease.acquire(), b.lease.acquire());
    assert!(!(first.unwrap() && second.unwrap()), "both contenders won");
}

#[tokio::test]
async fn version_that_matches_any_is_passed_by_a_lone_contender() {
    let zookeeper = OnZooKeeper::alone(1).await;
    wear_out_node(&zookeeper).await;
    let a = zookeeper.scene().lasting_node("a").await;
    let guard = a.lease.try_hold().await.unwrap().unwrap();
    soon("a heartbeat is confirmed", guard.renewed()).await;
    assert!(guard.release().await.unwrap());
}
