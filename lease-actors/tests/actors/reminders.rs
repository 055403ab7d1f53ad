use lease_actors::{ActorError, Schedule};
use lease_testkit::eventually;

use crate::fixture::Step::{Add, Fail, Remind, Timer, Wait};
use crate::fixture::{Fault, Fixture, Step, note};
use crate::lifecycle::soon_idle;

#[tokio::test]
async fn reminder_activates_its_actor_and_ends_after_its_repetitions() {
    let fixture = Fixture::new();
    let node = fixture.node_with(soon_idle).await.unwrap();
    let client = node.client();
    let schedule = Schedule::due("50ms").period("R3/PT0.05S");
    client.set_reminder("script", "a", "later", Schedule::due("1h"), &[Add(100)]).await.unwrap();
    assert_eq!(fixture.log(), "");
    client.set_reminder("script", "a", "r", schedule, &[Add(1)]).await.unwrap();
    fixture.sees("deactivate a").await;
    assert_eq!(node.run("a", &[]).await, Ok(3));
    assert!(client.reminder("script", "a", "r").await.unwrap().is_none());
    assert_eq!(
        client.reminder("script", "a", "later").await.unwrap().unwrap().schedule,
        Schedule::due("1h")
    );
}

#[tokio::test]
async fn reminder_follows_a_cron_expression() {
    let fixture = Fixture::new();
    let node = fixture.node().await;
    let each_second = Schedule::cron("* * * * * *");
    node.client().set_reminder("script", "a", "r", each_second, &[note("tick")]).await.unwrap();
    eventually("it runs again", async || fixture.log().matches("tick").count() >= 2).await;
    let next = node.client().reminder("script", "a", "r").await.unwrap().unwrap().next_run();
    assert_eq!(next.duration_since(std::time::UNIX_EPOCH).unwrap().subsec_nanos(), 0);
}

#[tokio::test]
async fn reminder_that_fails_runs_again_until_it_is_deleted() {
    let fixture = Fixture::new();
    let node = fixture.node().await;
    node.run("a", &[Remind(Schedule::default(), vec![note("try"), Add(1), Fail])]).await.unwrap();
    eventually("it is tried again", async || fixture.log().matches("try").count() >= 2).await;
    node.client().delete_reminder("script", "a", "reminder").await.unwrap();
    let tries = fixture.log();
    node.run("a", &[Timer(Schedule::due("2500ms"), vec![Add(5)])]).await.unwrap();
    node.reaches("a", 5).await;
    assert_eq!(fixture.log(), tries);
}

#[tokio::test]
async fn failed_turn_sets_no_reminder_and_no_timer() {
    let fixture = Fixture::new();
    let node = fixture.node().await;
    let at_once = Schedule::default;
    node.run("a", &[Remind(at_once(), vec![Add(1)]), Timer(at_once(), vec![Add(1)]), Fail])
        .await
        .unwrap_err();
    node.client()
        .set_reminder("script", "a", "last", Schedule::due("200ms"), &[Add(10)])
        .await
        .unwrap();
    node.reaches("a", 10).await;
    let bad = node.client().set_reminder("script", "a", "r", Schedule::due("soon"), &()).await;
    assert!(matches!(bad, Err(ActorError::Invalid(why)) if why.contains("dueTime")));
}

#[tokio::test]
async fn reminder_can_set_itself_again() {
    let fixture = Fixture::new();
    let node = fixture.node().await;
    let again = Remind(Schedule::due("10ms"), vec![Add(10)]);
    node.run("a", &[Remind(Schedule::default(), vec![Add(1), again])]).await.unwrap();
    node.reaches("a", 11).await;
}

#[tokio::test]
async fn reminder_whose_commit_was_not_answered_runs_if_it_was_stored() {
    let fixture = Fixture::new();
    let node = fixture.node().await;
    *fixture.state.next.lock() = Some(Fault::LoseTheReply);
    node.run("a", &[Remind(Schedule::default(), vec![note("ran")])]).await.unwrap_err();
    fixture.sees("ran").await;
}

#[tokio::test]
async fn run_that_a_failover_cuts_short_is_made_again_and_timers_are_not() {
    let fixture = Fixture::new();
    let a = fixture.node().await;
    let often = Schedule::due("1s").period("10ms");
    let steps = [
        Timer(often, vec![Add(100)]),
        Remind(Schedule::default(), vec![note("began"), Add(1), Wait]),
    ];
    a.run("a", &steps).await.unwrap();
    fixture.sees("began").await;
    a.link.hang();
    let b = fixture.node().await;
    eventually("it begins again", async || fixture.log().matches("began").count() == 2).await;
    fixture.proceed.send_replace(true);
    b.reaches("a", 1).await;
}

#[tokio::test]
async fn reminder_that_the_activation_sets_again_still_runs() {
    let fixture = Fixture::new();
    let node = fixture.node().await;
    fixture.hooks.lock().insert("activate", vec![Remind(Schedule::due("1h"), vec![])]);
    node.client()
        .set_reminder("script", "a", "reminder", Schedule::default(), &[note("ran")])
        .await
        .unwrap();
    fixture.sees("ran").await;
    assert!(node.client().reminder("script", "a", "reminder").await.unwrap().is_some());
}

#[tokio::test]
async fn reminder_that_keeps_failing_ends_at_its_ttl() {
    let node = Fixture::new().node().await;
    node.run("a", &[Remind(Schedule::default().ttl("500ms"), vec![Fail])]).await.unwrap();
    eventually("it is gone", async || {
        node.client().reminder("script", "a", "reminder").await.unwrap().is_none()
    })
    .await;
}

#[tokio::test]
async fn actor_with_many_reminders_holds_up_no_other() {
    let fixture = Fixture::new();
    let node = fixture.node().await;
    let due = jiff::Timestamp::now() + std::time::Duration::from_secs(3);
    let many = (0..300).map(|name| {
        Step::RemindAs(name.to_string(), Schedule::due(due.to_string()), vec![note("stuck"), Wait])
    });
    node.run("busy", &many.collect::<Vec<_>>()).await.unwrap();
    fixture.sees("stuck").await;
    node.run("other", &[Remind(Schedule::default(), vec![note("ran")])]).await.unwrap();
    tokio::time::timeout(lease_testkit::WAIT_LIMIT / 2, fixture.sees("ran")).await.unwrap();
}
