//! Connections: our own, and the application's.

use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::join_all;
use lease_core::{Config, LeaseProvider, Leases};
use lease_postgres::PostgresFactory;
use lease_postgres::deadpool_postgres::{Manager, Pool};
use lease_testkit::servers::Postgres;
use lease_testkit::{eventually, soon};
use tokio_postgres::NoTls;

use crate::OnPostgres;

async fn count_connections(postgres: &OnPostgres, application: &str) -> i64 {
    let select =
        format!("SELECT count(*) FROM pg_stat_activity WHERE application_name = '{application}'");
    postgres.number(&select).await
}

fn on_pool(postgres: &OnPostgres, pool: &Pool) -> Leases {
    let config = Config::from_url("jobs", format!("postgres:?schema={}", postgres.schema));
    let factory = PostgresFactory::with_pool(pool.clone());
    LeaseProvider::new(config).register("postgres", factory).leases("jobs").unwrap()
}

#[tokio::test]
async fn leases_share_the_applications_pool_and_leave_it_as_it_was() {
    let postgres = OnPostgres::shared().await;
    let url = format!(
        "{}?application_name={}",
        Postgres::url(postgres.address, "postgres"),
        postgres.schema
    );
    let pool =
        Pool::builder(Manager::new(url.parse().unwrap(), NoTls)).max_size(1).build().unwrap();
    let settings = async || -> String {
        let select = "SELECT concat_ws(' ', pg_backend_pid(), current_setting('search_path'),
            current_setting('synchronous_commit'), current_setting('lock_timeout'))";
        pool.get().await.unwrap().query_one(select, &[]).await.unwrap().get(0)
    };
    let before = settings().await;

    let leases = on_pool(&postgres, &pool);
    let guard = leases.lease("job").unwrap().hold().await.unwrap();
    let waiter = on_pool(&postgres, &pool).lease("job").unwrap();
    let release = async {
        let inspector = leases.inspect().unwrap();
        eventually("it waits", async || !inspector.waiters("job").await.unwrap().is_empty()).await;
        guard.release().await.unwrap();
    };
    let (turn, ()) = tokio::join!(soon("the waiter polls", waiter.run(async |_| ())), release);
    turn.unwrap();
    leases.shutdown().await.unwrap();
    assert_eq!(settings().await, before);
    assert_eq!(count_connections(&postgres, &postgres.schema).await, 1);
}

#[tokio::test]
async fn terminated_connections_cost_no_lease() {
    let postgres = OnPostgres::shared().await;
    let scene = postgres.scene();
    let a = scene.node_with("a", &[("application_name", &postgres.schema)]).await;
    a.acquire().await;
    let terminate = format!(
        "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE application_name = '{}'",
        postgres.schema
    );
    for _ in 0..3 {
        eventually("a connection is ended", async || postgres.number(&terminate).await > 0).await;
        scene.throughout(scene.ttl / 2, "a holds", async || a.lease.check_lease()).await;
    }
}

#[tokio::test]
async fn crowd_keeps_to_max_connections_and_a_shutdown_closes_them() {
    let postgres = OnPostgres::shared().await;
    let name = &postgres.schema;
    let keys =
        [("application_name", &**name), ("max-connections", "2"), ("heartbeat-timeout", "120s")];
    let a = postgres.scene().node_with("a", &keys).await;
    a.acquire().await;
    let inspector = a.inspector();
    join_all((0..50).map(async |_| inspector.holder("job").await.unwrap())).await;
    assert_eq!(count_connections(&postgres, name).await, 2);
    a.provider.shutdown().await.unwrap();
    eventually("they are closed", async || count_connections(&postgres, name).await == 0).await;
}

#[tokio::test]
async fn client_that_does_not_read_its_answer_keeps_no_row_locked() {
    let postgres = OnPostgres::shared().await;
    let a = postgres.scene().lasting_node("a").await;
    let guard = a.lease.hold().await.unwrap();
    let url = Postgres::url(postgres.address, "postgres");
    let (client, socket) = tokio_postgres::connect(&url, NoTls).await.unwrap();
    // No socket's buffer takes this answer.
    let call = format!(
        "CALL {0}.leasehold_commit(to_json(repeat({0}.leasehold_claim(
            'job', repeat('7', 32)::uuid, '', 0, NULL, NULL, NULL, true)::text, 100000)))",
        postgres.schema
    );
    let mut unread = pin!(async { tokio::join!(client.batch_execute(&call), socket) });
    assert!(unread.as_mut().now_or_never().is_none());
    let is_stuck = format!(
        "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'ClientWrite' AND query ~ '{}'",
        postgres.schema
    );
    eventually("the server waits for it", async || postgres.number(&is_stuck).await == 1).await;
    assert!(guard.release().await.unwrap());
}
