//! Actors with their state in PostgreSQL, and their leases in etcd or there too.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use lease_testkit::eventually;
use lease_testkit::servers::{Postgres, unique_name};
use tokio::time::{sleep, timeout};

use crate::caller::{ACTORS, Caller};
use crate::store::Store;
use crate::test_cluster::{ALL, TestCluster, all_but};

async fn start() -> (TestCluster, Caller) {
    let postgres = Postgres::shared().await;
    let state = Postgres::url(postgres.host.address(0), &postgres.database().await);
    let cluster = TestCluster::start(&Store::etcd().await, "6s", Some(state)).await;
    let caller = Caller(Arc::clone(&cluster.log));
    caller.all_answer_through(&ALL).await;
    (cluster, caller)
}

#[tokio::test]
async fn no_acknowledged_write_is_lost_and_none_is_applied_twice() {
    let (cluster, caller) = start().await;
    assert_writes_survive_faults(cluster, caller).await;
}

#[tokio::test]
async fn cluster_runs_on_one_postgres_url() {
    let postgres = Postgres::shared().await;
    let schema = unique_name();
    let url = Postgres::url(postgres.host.address(0), "postgres");
    let url = format!("{url}?schema={schema}&heartbeat-timeout=3s");
    // The leases have this URL too, but for the link before the server.
    let store = Store::Postgres(Arc::clone(&postgres), schema.clone());
    let cluster = TestCluster::start(&store, "3s", Some(url)).await;
    let caller = Caller(Arc::clone(&cluster.log));
    caller.all_answer_through(&ALL).await;
    assert_writes_survive_faults(cluster, caller).await;
    let count = format!("SELECT count(*) FROM {schema}.leasehold_actors");
    assert_eq!(postgres.sql("postgres", &count).await.unwrap().trim(), ACTORS.to_string());
}

async fn assert_writes_survive_faults(mut cluster: TestCluster, caller: Caller) {
    let count = Cell::new(0);
    let outcomes = RefCell::new(Vec::new());
    let keep_adding = async |worker: usize| {
        loop {
            let item = count.replace(count.get() + 1);
            let path = format!("{}/method/add", item % ACTORS);
            let body = format!("\"{item}\"");
            let answer =
                timeout(Duration::from_secs(2), caller.post(worker % 3, &path, &body)).await;
            outcomes.borrow_mut().push((item.to_string(), answer.unwrap_or_default().0));
            sleep(Duration::from_millis(30)).await;
        }
    };
    let faults = async {
        sleep(Duration::from_secs(1)).await;
        cluster.kill(0);
        caller.all_answer_through(&all_but(0)).await;
        cluster.revive(0);
        caller.all_answer_through(&ALL).await;
        cluster.signal(1, "STOP");
        caller.all_answer_through(&all_but(1)).await;
        cluster.signal(1, "CONT");
        caller.all_answer_through(&ALL).await;
        cluster.nodes[2].link.black_hole();
        sleep(Duration::from_secs(7)).await;
        caller.all_answer_through(&all_but(2)).await;
        cluster.nodes[2].link.mend();
        for node in ALL {
            caller.all_answer_through(&ALL).await;
            cluster.restart_gracefully(node).await;
        }
    };
    tokio::select! {
        _ = join_all((0..9).map(keep_adding)) => {}
        () = faults => {}
    }
    let stored = join_all((0..ACTORS).map(|actor| caller.list(0, actor))).await.concat();
    let distinct = HashSet::<&String>::from_iter(&stored);
    assert!(
        stored.len() > 100 && distinct.len() == stored.len(),
        "{} of {}",
        distinct.len(),
        stored.len()
    );
    for (item, status) in outcomes.take() {
        let is_in_doubt = matches!(status, 0 | 502 | 504);
        assert!(is_in_doubt || distinct.contains(&item) == (status == 200), "{item} got {status}");
    }
}

#[tokio::test]
async fn host_that_is_stopped_in_mid_turn_cannot_overwrite_its_successor() {
    let (cluster, caller) = start().await;
    let meanwhile = async {
        eventually("the turn begins", async || cluster.log.lock().runs.contains_key("freeze"))
            .await;
        let host = cluster.log.lock().runs["freeze"][0];
        let other = all_but(host)[0];
        caller.list(other, "a").await;
        assert_eq!(caller.post(other, "a/method/add", "\"successor\"").await.0, 200);
        cluster.signal(host, "CONT");
    };
    let ((status, _), ()) = tokio::join!(caller.post(0, "a/method/freeze", ""), meanwhile);
    assert!(matches!(status, 502 | 503), "{status}");
    caller.all_answer_through(&ALL).await;
    assert_eq!(caller.list(0, "a").await, ["successor"]);
}

/// Each run is committed with its write, so a second activation would show as a second entry.
#[tokio::test]
async fn reminders_that_fall_due_while_nodes_die_and_join_each_take_effect_once() {
    let (mut cluster, caller) = start().await;
    for actor in 0..ACTORS {
        let body = format!(r#"{{"dueTime": "{}ms", "period": "R3/PT1S"}}"#, 500 + actor * 100);
        assert_eq!(caller.post(0, &format!("{actor}/reminders/tick"), &body).await.0, 204);
    }
    for node in [0, 1] {
        cluster.kill(node);
        sleep(Duration::from_secs(1)).await;
        cluster.revive(node);
    }
    for actor in 0..ACTORS {
        eventually("it runs thrice", async || caller.list(2, actor).await.len() >= 3).await;
    }
    sleep(Duration::from_secs(2)).await;
    for actor in 0..ACTORS {
        assert_eq!(caller.list(2, actor).await, ["tick"; 3]);
    }
}
