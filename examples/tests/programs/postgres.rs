//! The migration on PostgreSQL, as real processes.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use lease_testkit::eventually;
use lease_testkit::servers::Postgres;
use tokio::time::sleep;
use tokio_postgres::{Client, NoTls};

use crate::output;

async fn database() -> (String, Client) {
    let postgres = Postgres::shared().await;
    let url = Postgres::url(postgres.host.address(0), &postgres.database().await);
    let (client, connection) = tokio_postgres::connect(&url, NoTls).await.unwrap();
    tokio::spawn(connection);
    (url, client)
}

fn migration(url: &str) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_migration"));
    command.arg(url).env_clear().stdout(Stdio::piped()).spawn().unwrap()
}

fn signal(process: &Child, name: &str) {
    let kill = ["-c", r#"kill -s "$1" "$2""#, "sh", name, &process.id().to_string()];
    assert!(Command::new("sh").args(kill).status().unwrap().success());
}

async fn has_a_row(client: &Client, select: &str) -> bool {
    !client.query(select, &[]).await.unwrap().is_empty()
}

#[tokio::test]
async fn migration_applies_each_step_once() {
    let (url, _) = database().await;
    let printed = [(); 4].map(|()| migration(&url)).map(output).concat();
    assert_eq!(printed.matches("migrated").count(), 2, "{printed}");
    assert_eq!(printed.matches("up to date").count(), 4, "{printed}");
}

#[tokio::test]
async fn holder_that_is_stopped_inside_a_step_keeps_its_successor_out() {
    let (url, client) = database().await;
    // The first step has passed its fence when it comes to wait for this lock.
    client.batch_execute("CREATE TABLE versions (version INTEGER)").await.unwrap();
    client.batch_execute("BEGIN; LOCK versions IN SHARE MODE").await.unwrap();
    let mut stopped = migration(&url);
    let is_blocked = "SELECT FROM pg_locks WHERE relation = 'versions'::regclass AND NOT granted";
    eventually("it is inside a step", async || has_a_row(&client, is_blocked).await).await;
    signal(&stopped, "STOP");
    client.batch_execute("COMMIT").await.unwrap();

    let last_grant = "SELECT granted_at::text FROM leasehold_leases";
    let last_grant = async || client.query_one(last_grant, &[]).await.unwrap().get::<_, String>(0);
    let before = last_grant().await;
    let successor = migration(&url);
    let waiters = "TABLE leasehold_waiters";
    eventually("the successor waits", async || has_a_row(&client, waiters).await).await;
    // That is well beyond the TTL.
    sleep(Duration::from_secs(8)).await;
    let after = last_grant().await;
    signal(&stopped, "CONT");
    assert_eq!(after, before, "the lease was granted beside the open transaction");

    assert!(!stopped.wait().unwrap().success(), "it did not learn of its loss");
    assert!(output(successor).contains("up to date"));
    assert_eq!(client.query("TABLE versions", &[]).await.unwrap().len(), 2);
}
