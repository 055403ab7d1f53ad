//! What every state store must do.

use std::sync::Arc;

use futures_util::future::join_all;
use lease_actors::state::{self, Actor, Commit, Entry, EntryKind, Fence, MemoryState, StateStore};
use lease_core::FencingToken;
use lease_sharding::Shard;
use lease_testkit::servers::Scratch;

const ID: &str = "'; DROP TABLE leasehold_actors; -- 报告 %_\\";

pub(crate) fn fence(layout: &str, token: u64) -> Fence {
    Fence::new("shop", layout, Shard::of(ID, 7), FencingToken::new(token))
}

pub(crate) fn actor(fence: &Fence) -> Actor<'_> {
    Actor { fence, actor_type: "script", id: ID }
}

pub(crate) fn entry(kind: EntryKind, key: &str, value: Option<&str>) -> Entry {
    Entry { kind, key: key.to_owned(), value: value.map(String::from) }
}

async fn keeps_its_promises(url: &str, other_url: &str) {
    let clients = (0..4).map(|_| state::open(url).unwrap()).collect();
    clients_keep_the_promises(clients, &*state::open(other_url).unwrap()).await;
}

async fn clients_keep_the_promises(clients: Vec<Arc<dyn StateStore>>, other: &dyn StateStore) {
    let identities = join_all(clients.iter().map(async |it| it.identity().await.unwrap())).await;
    assert!(identities.iter().all(|it| *it == identities[0]));
    assert_ne!(other.identity().await.unwrap(), identities[0]);

    let store = &clients[0];
    let old = fence("a", 5);
    let new = fence("a", 6);
    let reminder = entry(EntryKind::Reminder { due: Some(9) }, "k", Some("{}"));
    let entries = [reminder.clone(), entry(EntryKind::Value, "k", Some("1e400"))];
    assert_eq!(store.commit(actor(&old), 0, &entries).await.unwrap(), Commit::Fenced);
    assert!(store.raise(&old, "script").await.unwrap());
    // As after a restore from a backup that is older than the actor.
    assert_eq!(store.commit(actor(&old), 3, &entries).await.unwrap(), Commit::Stale);
    assert_eq!(store.load(actor(&old)).await.unwrap(), (0, vec![]));
    let racers =
        join_all(clients.iter().map(async |it| it.commit(actor(&old), 0, &entries).await.unwrap()))
            .await;
    assert_eq!(racers.iter().filter(|it| **it == Commit::Stale).count(), 3);

    // The successor has only raised its fence, so the version alone would let the old host in.
    assert!(
        store.raise(&new, "script").await.unwrap() && !store.raise(&old, "script").await.unwrap()
    );
    let delete = [entry(EntryKind::Value, "k", None)];
    assert_eq!(store.commit(actor(&old), 1, &delete).await.unwrap(), Commit::Fenced);
    assert_eq!(store.commit(actor(&new), 0, &delete).await.unwrap(), Commit::Stale);
    let (version, stored) = store.load(actor(&new)).await.unwrap();
    assert!(version == 1 && stored.len() == 2 && entries.iter().all(|it| stored.contains(it)));
    assert_eq!(store.commit(actor(&new), 1, &delete).await.unwrap(), Commit::Done);
    assert_eq!(store.load(actor(&new)).await.unwrap(), (2, vec![reminder]));

    let resharded = Fence::new("shop", "b", Shard::of(ID, 100), FencingToken::new(1));
    assert!(store.raise(&resharded, "script").await.unwrap());
    assert_eq!(store.commit(actor(&new), 2, &[]).await.unwrap(), Commit::Fenced);
    assert_eq!(
        store.reminders(&resharded, "script").await.unwrap(),
        [(ID.to_owned(), "k".to_owned(), 9)]
    );
    let other_shard = Fence::new("shop", "b", Shard::of("another", 100), FencingToken::new(1));
    let other_cluster = Fence::new("bank", "b", resharded.shard, FencingToken::new(1));
    for other in [&other_shard, &other_cluster] {
        assert_eq!(store.reminders(other, "script").await.unwrap(), []);
    }
    assert_eq!(store.load(actor(&other_cluster)).await.unwrap(), (0, vec![]));

    assert_eq!(store.delete(actor(&new), 2).await.unwrap(), Commit::Fenced);
    for (version, outcome) in [(0, Commit::Stale), (1, Commit::Stale), (2, Commit::Done)] {
        assert_eq!(store.delete(actor(&resharded), version).await.unwrap(), outcome);
    }
    assert_eq!(store.load(actor(&resharded)).await.unwrap(), (0, vec![]));
    assert_eq!(store.reminders(&resharded, "script").await.unwrap(), []);
    assert_eq!(store.delete(actor(&resharded), 0).await.unwrap(), Commit::Done);

    concurrent_commits_have_their_own_outcomes(&**store).await;
}

/// Makes two commits for each of many actors, all at once, in two rounds.
async fn concurrent_commits_have_their_own_outcomes(store: &dyn StateStore) {
    let old = fence("c", 1);
    let new = fence("c", 2);
    store.raise(&new, "script").await.unwrap();
    let value = |key, value| entry(EntryKind::Value, key, value);
    for version in 0..2 {
        let play = async |number: u64| {
            let id = number.to_string();
            let (fence, version, expected) = match number % 3 {
                0 => (&new, version, vec![Commit::Done, Commit::Stale]),
                1 => (&old, version, vec![Commit::Fenced; 2]),
                _ => (&new, 9, vec![Commit::Stale; 2]),
            };
            let actor = Actor { id: &id, ..actor(fence) };
            let (kept, deleted) = if version == 0 { ("a", "b") } else { ("b", "a") };
            let entries = [entry(EntryKind::Value, kept, Some(&id)), value(deleted, None)];
            let commit = async |_| store.commit(actor, version, &entries).await.unwrap();
            let mut outcomes = join_all((0..2).map(commit)).await;
            outcomes.sort_by_key(|outcome| *outcome != Commit::Done);
            assert_eq!(outcomes, expected);

            let stored = if number.is_multiple_of(3) {
                (version + 1, entries[..1].to_vec())
            } else {
                (0, vec![])
            };
            assert_eq!(store.load(actor).await.unwrap(), stored);
        };
        join_all((0..30).map(play)).await;
    }
}

/// Makes a first commit for each of 100 actors at once. The database must refuse the one with id 50.
async fn one_refused_commit_fails_no_other(store: &dyn StateStore) {
    let fence = fence("a", 1);
    let commit =
        async |id: u32| store.commit(Actor { id: &id.to_string(), ..actor(&fence) }, 0, &[]).await;
    let mut outcomes = join_all((0..100).map(commit)).await;
    assert!(matches!(outcomes.remove(50), Err(lease_core::Error::NotYet { .. })));
    assert!(outcomes.into_iter().all(|outcome| outcome.unwrap() == Commit::Done));
}

#[tokio::test]
async fn memory() {
    let store: Arc<dyn StateStore> = Arc::new(MemoryState::new());
    clients_keep_the_promises(vec![store; 4], &MemoryState::new()).await;
}

#[tokio::test]
async fn refused_commit_fails_no_other_in_sqlite() {
    let folder = Scratch::new();
    let store = state::SqliteState::new(folder.join("state.db")).unwrap();
    store.identity().await.unwrap();
    store.raise(&fence("a", 1), "script").await.unwrap();
    let refuse = "CREATE TRIGGER refuse BEFORE INSERT ON leasehold_actors WHEN new.id = '50'
        BEGIN SELECT raise(ABORT, 'refused'); END";
    rusqlite::Connection::open(folder.join("state.db")).unwrap().execute_batch(refuse).unwrap();
    one_refused_commit_fails_no_other(&store).await;
}

#[tokio::test]
async fn sqlite() {
    let folder = Scratch::new();
    let url = |file| format!("sqlite://{}", folder.join(file).display());
    keeps_its_promises(&url("a b.db"), &url("other.db")).await;
    let error = state::open(&url("missing/a.db")).unwrap().identity().await.unwrap_err();
    assert!(error.to_string().contains("missing/a.db"), "{error}");
    assert!(
        ["sqlite:", "sqlite::memory:", "state.db"].into_iter().all(|url| state::open(url).is_err())
    );
}

#[cfg(feature = "postgres")]
mod postgres {
    use std::time::Duration;

    use lease_core::Error;
    use lease_postgres::deadpool_postgres::{Manager, Pool};
    use lease_testkit::servers::{PgBouncer, Postgres, unique_name};
    use lease_testkit::{Link, eventually, soon};

    use super::*;

    #[tokio::test]
    async fn keeps_its_promises() {
        let server = Postgres::shared().await;
        let url = async || Postgres::url(server.host.address(0), &server.database().await);
        super::keeps_its_promises(&url().await, &url().await).await;
    }

    #[tokio::test]
    async fn keeps_its_promises_through_pgbouncer_in_transaction_mode() {
        let server = Postgres::shared().await;
        let pooler = PgBouncer::start(&server).await;
        let url = async || Postgres::url(pooler.host.address(0), &server.database().await);
        let first = url().await;
        assert_eq!(server.psql(&first, &[], "SELECT 1").await.as_deref(), Ok("1\n"));
        super::keeps_its_promises(&first, &url().await).await;
    }

    #[tokio::test]
    async fn keeps_its_promises_in_two_schemas_of_one_database() {
        let server = Postgres::shared().await;
        let url = Postgres::url(server.host.address(0), &server.database().await);
        let first = format!("{url}?schema=One%20%22of%22%20two&heartbeat-timeout=15s");
        super::keeps_its_promises(&first, &format!("{url}?schema=other")).await;
    }

    #[tokio::test]
    async fn applications_pool_reaches_the_same_state() {
        let server = Postgres::shared().await;
        let (database, store) = open(&server, "").await;
        let config = Postgres::url(server.host.address(0), &database).parse().unwrap();
        let pool = Pool::builder(Manager::new(config, tokio_postgres::NoTls)).build().unwrap();
        let on_the_pool = state::PostgresState::with_pool(pool);
        assert_eq!(on_the_pool.identity().await.unwrap(), store.identity().await.unwrap());
        let fence = fence("a", 1);
        on_the_pool.commit(actor(&fence), 0, &[]).await.unwrap();
        assert_eq!(store.load(actor(&fence)).await.unwrap().0, 1);
    }

    /// Opens a store on a new database, with its fence raised.
    async fn open(server: &Postgres, query: &str) -> (String, Arc<dyn StateStore>) {
        let database = server.database().await;
        let store = state::open(&(Postgres::url(server.host.address(0), &database) + query));
        let store = store.unwrap();
        store.identity().await.unwrap();
        store.raise(&fence("a", 1), "script").await.unwrap();
        (database, store)
    }

    async fn connections(server: &Postgres, database: &str) -> usize {
        let count = format!(
            "SELECT count(*) FROM pg_stat_activity
            WHERE datname = '{database}' AND backend_type = 'client backend'"
        );
        server.sql("postgres", &count).await.unwrap().trim().parse().unwrap()
    }

    async fn load_many_at_once(store: &dyn StateStore) {
        let fence = fence("a", 1);
        for loaded in join_all((0..100).map(|_| store.load(actor(&fence)))).await {
            loaded.unwrap();
        }
    }

    #[tokio::test]
    async fn concurrent_commits_share_transactions_and_a_refused_one_fails_no_other() {
        let server = Postgres::shared().await;
        let (database, store) = open(&server, "").await;
        let fence = fence("a", 1);
        let commit = async |id: u32| {
            store.commit(Actor { id: &id.to_string(), ..actor(&fence) }, 0, &[]).await
        };
        join_all((100..200).map(commit)).await;
        let transactions = "SELECT count(*), count(DISTINCT xmin::text) < 10 FROM leasehold_actors";
        assert_eq!(server.sql(&database, transactions).await.unwrap().trim(), "100|t");

        server.sql(&database, "ALTER TABLE leasehold_actors ADD CHECK (id != '50')").await.unwrap();
        one_refused_commit_fails_no_other(&*store).await;
    }

    #[tokio::test]
    async fn pool_is_small_and_closes_idle_connections() {
        let server = Postgres::shared().await;
        let (database, store) = open(&server, "").await;
        load_many_at_once(&*store).await;
        assert!(connections(&server, &database).await <= 8);
        eventually("all are closed", async || {
            tokio::time::sleep(Duration::from_millis(500)).await;
            connections(&server, &database).await == 0
        })
        .await;
        store.identity().await.unwrap();
    }

    #[tokio::test]
    async fn size_of_the_pool_can_be_set() {
        let server = Postgres::shared().await;
        let (database, store) = open(&server, "?max-connections=2&idle-timeout=1h").await;
        load_many_at_once(&*store).await;
        assert_eq!(connections(&server, &database).await, 2);
    }

    #[tokio::test]
    async fn calls_share_the_connections_that_a_full_server_allows() {
        let server = Postgres::shared().await;
        let name = unique_name();
        let role = format!("CREATE ROLE {name} LOGIN PASSWORD 'x' CONNECTION LIMIT 1");
        server.sql("postgres", &role).await.unwrap();
        server.sql("postgres", &format!("CREATE DATABASE {name} OWNER {name}")).await.unwrap();
        let store =
            state::open(&format!("postgres://{name}:x@{}", server.host.address(0))).unwrap();
        store.identity().await.unwrap();
        load_many_at_once(&*store).await;
    }

    #[tokio::test]
    async fn turn_reads_only_the_keys_that_it_changes() {
        const KEYS: usize = 10_000;
        let server = Postgres::shared().await;
        let (database, store) = open(&server, "").await;
        let fence = fence("a", 1);
        let keys = |count, value| -> Vec<_> {
            (0..count).map(|key: usize| entry(EntryKind::Value, &key.to_string(), value)).collect()
        };
        let mut turns = vec![keys(KEYS, Some("1"))];
        for _ in 0..10 {
            turns.extend([keys(1, None), keys(1, Some("2"))]);
        }
        turns.push(keys(KEYS, None));
        for (version, entries) in (0..).zip(&turns) {
            let commit = soon("it commits", store.commit(actor(&fence), version, entries));
            assert_eq!(commit.await.unwrap(), Commit::Done);
        }

        // A connection reports its counts when it closes.
        drop(store);
        let statistic = async |columns: &str| -> usize {
            let table = "pg_stat_user_tables WHERE relname = 'leasehold_actor_entries'";
            let value = server.sql(&database, &format!("SELECT {columns} FROM {table}")).await;
            value.unwrap().trim().parse().unwrap()
        };
        eventually("all are deleted", async || statistic("n_tup_del").await == KEYS + 10).await;
        let rows_read = statistic("seq_tup_read + idx_tup_fetch").await;
        assert!(rows_read < 3 * KEYS, "{rows_read}");
    }

    #[tokio::test]
    async fn mistakes_are_named_and_the_password_is_not() {
        let server = Postgres::shared().await;
        let database = server.database().await;
        let url = Postgres::url(server.host.address(0), &database);
        let failure =
            async |url: &str| async { state::open(url)?.identity().await }.await.unwrap_err();
        assert!(matches!(
            failure(&url.replace("test:", "test:x")).await,
            Error::Unauthenticated(_)
        ));
        for end in ["x", "?sslmode=require", "?hunter2"] {
            assert!(
                !format!("{:?}", failure(&(url.clone() + end)).await).contains(Postgres::PASSWORD)
            );
        }
    }

    #[tokio::test]
    async fn acknowledged_commits_survive_a_crash_without_synchronous_commit() {
        // The server writes its log only when a commit demands it.
        let lazy = ["synchronous_commit=off", "wal_writer_delay=10s", "autovacuum=off"];
        let server = Postgres::start_with(&lazy, &[]).await;
        let store = state::open(&Postgres::url(server.host.address(0), "postgres")).unwrap();
        let fence = fence("a", 1);
        let crash = async || {
            server.crash_and_recover().await;
            eventually("it reconnects", async || store.identity().await.is_ok()).await;
        };

        let identity = store.identity().await.unwrap();
        crash().await;
        assert_eq!(store.identity().await.unwrap(), identity);

        assert!(store.raise(&fence, "script").await.unwrap());
        crash().await;
        for version in 0..5 {
            assert_eq!(store.commit(actor(&fence), version, &[]).await.unwrap(), Commit::Done);
        }
        crash().await;
        assert_eq!(store.load(actor(&fence)).await.unwrap().0, 5);
    }

    #[tokio::test]
    async fn commit_is_in_doubt_only_if_it_was_sent_and_not_refused() {
        let server = Postgres::shared().await;
        let database = server.database().await;
        let link = Link::new();
        let url = Postgres::url(link.proxy(server.host.address(0)).await, &database);
        let store = state::open(&url).unwrap();
        let fence = fence("a", 1);
        store.identity().await.unwrap();
        store.raise(&fence, "script").await.unwrap();

        let refuse = "ALTER TABLE leasehold_actors ADD CHECK (version < 2)";
        server.sql(&database, refuse).await.unwrap();
        assert_eq!(store.commit(actor(&fence), 0, &[]).await.unwrap(), Commit::Done);
        let refused = store.commit(actor(&fence), 1, &[]).await;
        assert!(matches!(refused, Err(Error::NotYet { .. })), "{refused:?}");

        store.identity().await.unwrap();
        link.lose_replies();
        let cut_once_it_has_landed = async {
            let count =
                async || server.sql(&database, "SELECT count(*) FROM leasehold_actors").await;
            eventually("it lands", async || count().await.unwrap().trim() == "2").await;
            link.cut();
        };
        let other = Actor { id: "other", ..actor(&fence) };
        let (sent, ()) = tokio::join!(store.commit(other, 0, &[]), cut_once_it_has_landed);
        assert!(matches!(sent, Err(Error::Unavailable(_))), "{sent:?}");
        let unsent = store.commit(actor(&fence), 1, &[]).await;
        assert!(matches!(unsent, Err(Error::NotYet { .. })), "{unsent:?}");
    }

    #[tokio::test]
    async fn silent_connection_is_replaced() {
        let server = Postgres::shared().await;
        let link = Link::new();
        let url = Postgres::url(link.proxy(server.host.address(0)).await, &server.database().await);
        let store = state::open(&url).unwrap();
        store.identity().await.unwrap();
        let answers =
            async || tokio::time::timeout(Duration::from_secs(1), store.identity()).await.is_ok();
        link.black_hole();
        assert!(!answers().await);
        link.mend();
        eventually("it answers again", answers).await;
    }
}
