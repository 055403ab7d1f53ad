//! The conformance suite on a real file, and what is particular to SQLite.

#![allow(clippy::unwrap_used)]

use std::path::PathBuf;
use std::sync::Arc;

use lease_core::{Error, HeartbeatTimeout, LossCause, async_trait};
use lease_sqlite::SqliteFactory;
use lease_testkit::servers::Scratch;
use lease_testkit::{
    Access, Fixture, Link, Scene, assert_data_loss_is_waited_out, assert_newer_format_is_held,
    conformance, eventually,
};
use rusqlite::Connection;

#[derive(Default)]
struct Sqlite(Scratch);

impl Sqlite {
    fn path(&self) -> PathBuf {
        self.0.join("leases.db")
    }

    fn sql(&self) -> Connection {
        Connection::open(self.path()).unwrap()
    }
}

#[async_trait]
impl Fixture for Sqlite {
    async fn access(&self, link: &Link) -> Access {
        Access::new(link.wrap(SqliteFactory)).with("path", self.path().display())
    }

    /// Puts a copy in the file's place. There is no server, and the nearest thing to a restart is
    /// that every client must open the file afresh and find all that was written.
    async fn restart(&self) {
        let copy = self.0.join("copy.db");
        self.sql().execute("VACUUM INTO ?1", [copy.to_str().unwrap()]).unwrap();
        self.wipe().await;
        std::fs::rename(copy, self.path()).unwrap();
    }

    async fn wipe(&self) {
        for file in ["leases.db-wal", "leases.db-shm", "leases.db"] {
            std::fs::remove_file(self.0.join(file)).unwrap();
        }
    }

    async fn delete_record(&self, name: &str) {
        assert_eq!(
            self.sql().execute("DELETE FROM leasehold_leases WHERE name = ?1", [name]),
            Ok(1)
        );
    }

    async fn damage_record(&self, name: &str) {
        let damage = "UPDATE leasehold_leases SET heartbeat_uptime_ns = 'soon' WHERE name = ?1";
        assert_eq!(self.sql().execute(damage, [name]), Ok(1));
    }

    async fn damage_last_tick(&self, name: &str) {
        let damage = "UPDATE leasehold_side_records SET occupant = 'torn' WHERE name = ?1";
        assert_eq!(self.sql().execute(damage, [name]), Ok(1));
    }
}

conformance!(suite, Sqlite::default(), has: [Queue, SideRecords], lacks: [
    Hints = "SQLite has no notifications, so waiters poll",
    Reordering = "one thread runs a client's requests in order",
]);

fn scene() -> (Arc<Sqlite>, Scene) {
    let sqlite = Arc::new(Sqlite::default());
    (Arc::clone(&sqlite), Scene::new(sqlite))
}

#[tokio::test]
async fn claim_stuck_behind_a_lock_leaves_nothing() {
    let (sqlite, scene) = scene();
    let keys = [("heartbeat-timeout", "infinite"), ("lease-operation-timeout", "1s")];
    let a = scene.node_with("a", &keys).await;
    let b = scene.node("b").await;
    assert_eq!(b.lease.holder().await.unwrap(), None);

    let lock = sqlite.sql();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert!(a.lease.acquire().await.unwrap_err().is_transient());
    lock.execute_batch("COMMIT").unwrap();
    eventually("the clean-up ends", async || a.lease.release().await.is_ok()).await;
    b.acquire().await;
}

#[tokio::test]
async fn holder_does_not_go_on_in_a_deleted_file() {
    let (sqlite, scene) = scene();
    let a = scene.lasting_node("a").await;
    let b = scene.node("b").await;
    let losses = a.acquire().await;
    // As `rm leases.db` does it: the log and the index stay behind.
    std::fs::remove_file(sqlite.path()).unwrap();
    b.acquire_eventually("a newcomer makes a new file").await;
    assert_eq!(losses.first().await, LossCause::Removed);
    assert!(a.is_refused().await);
}

#[tokio::test]
async fn many_clients_can_create_the_file_at_once() {
    let (_sqlite, scene) = scene();
    let mut acquires = tokio::task::JoinSet::new();
    for index in 0..12 {
        let node = scene
            .node_with(
                &format!("n{index}"),
                &[("heartbeat-timeout", "100s"), ("lease-operation-timeout", "30s")],
            )
            .await;
        acquires.spawn(async move { node.lease.acquire().await.unwrap() });
    }
    assert_eq!(acquires.join_all().await.into_iter().filter(|won| *won).count(), 1);
}

#[tokio::test]
async fn file_that_is_no_database_is_named_and_left_alone() {
    let (sqlite, scene) = scene();
    let text = "this is somebody's own text file\n".repeat(50);
    std::fs::write(sqlite.path(), &text).unwrap();
    let error = scene.node("a").await.lease.acquire().await.unwrap_err();
    assert!(
        matches!(error, Error::Damaged(_)) && error.to_string().contains("leases.db"),
        "{error}"
    );
    assert_eq!(std::fs::read_to_string(sqlite.path()).unwrap(), text);
}

#[tokio::test]
async fn missing_folder_is_a_permanent_error() {
    let (sqlite, scene) = scene();
    let path = sqlite.0.join("missing/leases.db");
    let a = scene.node_with("a", &[("path", path.to_str().unwrap())]).await;
    let error = a.lease.hold().await.unwrap_err();
    assert!(matches!(error, Error::Config(_)) && error.to_string().contains("folder"), "{error}");
}

#[tokio::test]
async fn format_1_opens_with_a_column_from_a_later_release() {
    let (sqlite, scene) = scene();
    let stored = "
        CREATE TABLE leasehold_leases (token INTEGER PRIMARY KEY AUTOINCREMENT,
            name TEXT NOT NULL UNIQUE, format INTEGER NOT NULL, grant_id TEXT NOT NULL,
            owner TEXT NOT NULL, note TEXT, timeout_ms INTEGER,
            heartbeat_uptime_ns INTEGER NOT NULL, since_unix_ms INTEGER NOT NULL,
            heartbeat_unix_ms INTEGER NOT NULL, later TEXT);
        INSERT INTO leasehold_leases VALUES
            (41, 'job', 1, '000102030405060708090a0b0c0d0e0f', 'a', 'n', NULL, 5, 1, 2, 'x'),
            (42, 'newer', 2, '', '', NULL, 1, 0, 0, 0, NULL);";
    sqlite.sql().execute_batch(stored).unwrap();

    let a = scene.reclaiming_node("a").await;
    let holder = a.lease.holder().await.unwrap().unwrap();
    assert_eq!((holder.token.get(), holder.timeout), (41, HeartbeatTimeout::Infinite));
    assert_eq!(holder.note.unwrap().as_str(), "n");
    a.acquire().await;
    assert_eq!(a.lease.token().unwrap().get(), 43);

    assert!(!a.get("newer", "a").acquire().await.unwrap());
}

#[tokio::test]
async fn file_with_two_names_is_refused() {
    let (sqlite, scene) = scene();
    scene.lasting_node("a").await.acquire().await;
    let twin = sqlite.0.join("twin.db");
    std::fs::hard_link(sqlite.path(), &twin).unwrap();
    let b = scene.node_with("b", &[("path", twin.to_str().unwrap())]).await;
    assert!(matches!(b.lease.acquire().await, Err(Error::Unsafe(_))));
}

#[tokio::test]
async fn record_of_a_newer_format_is_held() {
    let (sqlite, scene) = scene();
    let upgrade = "UPDATE leasehold_leases SET format = 2, timeout_ms = 1, grant_id = ''";
    assert_newer_format_is_held(&scene, async || sqlite.sql().execute_batch(upgrade).unwrap())
        .await;
}

#[tokio::test]
async fn deleted_file_is_waited_out() {
    let (sqlite, scene) = scene();
    let delete = async || std::fs::remove_file(sqlite.path()).unwrap();
    assert_data_loss_is_waited_out(&scene, delete).await;
}

#[tokio::test]
async fn tokens_grow_across_a_deleted_file() {
    let (sqlite, scene) = scene();
    let a = scene.lasting_node("a").await;
    a.acquire().await;
    a.link.cut();
    sqlite.wipe().await;
    let b = scene.node("b").await;
    b.acquire().await;
    assert!(b.lease.token().unwrap() > a.lease.token().unwrap());
}

/// Newcomers get a log of their own, and never see what the holder writes to the deleted one.
#[tokio::test]
async fn holder_does_not_go_on_in_a_deleted_log() {
    let (sqlite, scene) = scene();
    let a = scene.lasting_node("a").await;
    let guard = a.lease.hold().await.unwrap();
    for file in ["leases.db-wal", "leases.db-shm"] {
        std::fs::remove_file(sqlite.0.join(file)).unwrap();
    }
    let has_noticed = async || !guard.check_lease() || sqlite.0.join("leases.db-wal").exists();
    eventually("the holder leaves the deleted log", has_noticed).await;
}

#[tokio::test]
async fn look_ups_create_and_change_nothing() {
    let (sqlite, scene) = scene();
    let inspector = scene.node("a").await.inspector();
    assert_eq!(inspector.holder("job").await.unwrap(), None);
    assert_eq!(inspector.list("").await.unwrap(), []);
    assert!(matches!(inspector.verify_location().await, Err(Error::Config(_))));
    assert!(!sqlite.path().exists());

    sqlite.sql().execute_batch("CREATE TABLE orders (id)").unwrap();
    let before = std::fs::read(sqlite.path()).unwrap();
    let inspector = scene.node("a").await.inspector();
    assert_eq!(inspector.holder("job").await.unwrap(), None);
    assert!(matches!(inspector.verify_location().await, Err(Error::Config(_))));
    assert_eq!(std::fs::read(sqlite.path()).unwrap(), before);
}

#[tokio::test]
async fn damaged_record_fails_no_listing() {
    lease_testkit::assert_damage_spares_listings(&scene().1).await;
}

fn count_rows(sqlite: &Sqlite) -> usize {
    let count =
        "SELECT (SELECT count(*) FROM leasehold_leases) + (SELECT count(*) FROM leasehold_waiters)";
    sqlite.sql().query_row(count, [], |row| row.get::<_, u32>(0)).unwrap() as usize
}

#[tokio::test]
async fn sweep_removes_the_rows_of_the_dead() {
    let sqlite = Arc::new(Sqlite::default());
    let scene = Scene::new(sqlite.clone());
    lease_testkit::assert_sweep_removes_the_unused(&scene, async || count_rows(&sqlite)).await;
}

#[tokio::test]
async fn rows_of_the_dead_go_by_themselves() {
    let sqlite = Arc::new(Sqlite::default());
    let scene = Scene::new(sqlite.clone());
    lease_testkit::assert_unused_records_go_by_themselves(&scene, async || count_rows(&sqlite))
        .await;
}
