//! Deleting an actor for good.

use lease_actors::state::Commit;
use lease_actors::{ActorError, Schedule};
use lease_testkit::eventually;
use rusqlite::Connection;

use crate::fixture::Step::{Add, DeleteActor, Fail, Remind};
use crate::fixture::{Fault, Fixture};

fn rows(fixture: &Fixture) -> u32 {
    let count = "SELECT (SELECT count(*) FROM leasehold_actors)
        + (SELECT count(*) FROM leasehold_actor_entries)";
    Connection::open(fixture.state_file()).unwrap().query_row(count, [], |row| row.get(0)).unwrap()
}

#[tokio::test]
async fn deleted_actor_leaves_no_row_and_its_id_can_be_used_again() {
    let fixture = Fixture::new();
    fixture.hooks.lock().insert("deactivate", vec![Add(100)]);
    let node = fixture.node().await;
    node.run("a", &[Add(5), Remind(Schedule::due("1h"), vec![])]).await.unwrap();
    assert_eq!(rows(&fixture), 3);
    node.client().delete_actor("script", "a").await.unwrap();
    node.client().delete_actor("script", "never used").await.unwrap();
    assert_eq!(rows(&fixture), 0);

    assert_eq!(node.run("a", &[Add(1)]).await, Ok(1));
    assert_eq!(fixture.log(), "activate a, activate a");
}

#[tokio::test]
async fn actor_deletes_itself_only_if_its_turn_commits() {
    let fixture = Fixture::new();
    let node = fixture.node().await;
    node.run("a", &[Add(5)]).await.unwrap();
    for after in [Fail, Add(1)] {
        assert!(matches!(node.run("a", &[DeleteActor, after]).await, Err(ActorError::Failed(_))));
    }
    let hourly = Schedule::default().period("1h");
    assert_eq!(node.run("a", &[Remind(hourly, vec![Add(1), DeleteActor])]).await, Ok(5));
    eventually("the reminder deletes it", async || rows(&fixture) == 0).await;
}

#[tokio::test]
async fn commit_that_arrives_after_a_deletion_does_not_bring_the_actor_back() {
    let fixture = Fixture::new();
    let node = fixture.node().await;
    *fixture.state.next.lock() = Some(Fault::HoldBack);
    assert!(node.run("a", &[Add(7)]).await.unwrap_err().may_have_committed());
    node.run("a", &[Add(1)]).await.unwrap();

    node.client().delete_actor("script", "a").await.unwrap();
    eventually("the row is gone", async || rows(&fixture) == 0).await;
    assert_eq!(fixture.state.deliver().await, Commit::Fenced);
    assert_eq!(node.run("a", &[]).await, Ok(0));
}
