//! What a later release has stored.

use lease_actors::state::{SqliteState, StateStore};
use lease_actors::{ActorError, Schedule};
use lease_core::Error;
use lease_testkit::servers::Scratch;
use rusqlite::Connection;

use crate::fixture::Step::Add;
use crate::fixture::{Fixture, Node};

fn assert_names_a_newer_release(message: &str) {
    assert!(message.contains("format 2") && message.contains("newer release"), "{message}");
    assert!(!message.contains("damaged") && !message.contains("delete"), "{message}");
}

/// Sets a reminder of the actor `a`, and then changes its stored JSON as a later release might.
async fn store_reminder(fixture: &Fixture, node: &Node, change: &str) -> Connection {
    let schedule = Schedule::due("1h").period("1h");
    node.client().set_reminder("script", "a", "r", schedule, &[Add(1)]).await.unwrap();
    let file = Connection::open(fixture.state_file()).unwrap();
    file.execute_batch(&format!("UPDATE leasehold_actor_entries SET {change}")).unwrap();
    file
}

#[tokio::test]
async fn newer_sqlite_file_is_named_and_left_alone() {
    let folder = Scratch::new();
    let file = Connection::open(folder.join("state.db")).unwrap();
    let newer = "CREATE TABLE leasehold_actor_store (format INTEGER, later TEXT);
        INSERT INTO leasehold_actor_store VALUES (2, '')";
    file.execute_batch(newer).unwrap();

    let error = SqliteState::new(folder.join("state.db")).unwrap().identity().await.unwrap_err();
    assert!(matches!(error, Error::Unsupported(_)), "{error:?}");
    assert_names_a_newer_release(&error.to_string());
    let tables = file.query_row("SELECT count(*) FROM sqlite_schema", [], |row| row.get(0));
    assert_eq!(tables, Ok(1));
}

#[tokio::test]
async fn newer_reminder_is_named_and_outlasts_the_actors_turns() {
    let fixture = Fixture::new();
    let node = fixture.node().await;
    let newer = r#"{"format": 2, "schedule": "@hourly"}"#;
    let file = store_reminder(&fixture, &node, &format!("value = '{newer}'")).await;
    assert_eq!(node.run("a", &[Add(1)]).await, Ok(1));
    let Err(ActorError::Unavailable(message)) = node.client().reminder("script", "a", "r").await
    else {
        panic!("the reminder was read");
    };
    assert_names_a_newer_release(&message);
    let stored = "SELECT value FROM leasehold_actor_entries WHERE kind = 'reminder'";
    assert_eq!(file.query_row(stored, [], |row| row.get(0)), Ok(newer.to_owned()));
}

#[tokio::test]
async fn damaged_reminder_costs_only_itself() {
    let fixture = Fixture::new();
    let first = fixture.node().await;
    store_reminder(&fixture, &first, "value = '{', due_unix_ms = 0").await;
    first.actors.stop().await;

    let node = fixture.node().await;
    let client = node.client();
    client.set_reminder("script", "a", "good", Schedule::default(), &[Add(1)]).await.unwrap();
    node.reaches("a", 1).await;
    let listed = client.reminders("script", "a").await.unwrap();
    assert!(listed["r"].as_ref().unwrap_err().to_string().contains("damaged"));
    client.delete_reminder("script", "a", "r").await.unwrap();
    assert!(client.reminders("script", "a").await.unwrap().is_empty());
}

#[tokio::test]
async fn reminder_keeps_its_unknown_fields_when_it_runs() {
    let fixture = Fixture::new();
    let first = fixture.node().await;
    let due_now =
        "due_unix_ms = 0, value = json_set(value, '$.later', 7, '$.progress.next_unix_ms', 0)";
    let file = store_reminder(&fixture, &first, due_now).await;
    first.actors.stop().await;

    fixture.node().await.reaches("a", 1).await;
    let later = "SELECT value ->> 'later' FROM leasehold_actor_entries WHERE kind = 'reminder'";
    assert_eq!(file.query_row(later, [], |row| row.get(0)), Ok(Some(7)));
}

#[cfg(feature = "postgres")]
#[tokio::test]
async fn newer_postgres_database_is_named() {
    use lease_testkit::servers::Postgres;

    let server = Postgres::shared().await;
    let database = server.database().await;
    let newer = "CREATE TABLE leasehold_actor_store AS SELECT 2 AS format";
    server.sql(&database, newer).await.unwrap();
    let url = Postgres::url(server.host.address(0), &database);
    let error = lease_actors::state::open(&url).unwrap().identity().await.unwrap_err();
    assert!(matches!(error, Error::Unsupported(_)), "{error:?}");
    assert_names_a_newer_release(&error.to_string());
}
