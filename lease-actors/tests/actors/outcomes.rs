//! What an error says about its call: `may_have_committed` tells whether a retry is safe.

use std::time::Duration;

use lease_actors::{ActorClient, ActorError, ActorType, Actors, Method};
use lease_cluster::CallSettings;
use lease_testkit::soon;

use crate::fixture::Step::{Abandon, Add, Call, Fail, Panic, Try, Wait};
use crate::fixture::{Fault, Fixture, RUN, group, note};

fn assert_did_not_commit<T: std::fmt::Debug>(result: Result<T, ActorError>) {
    assert!(result.as_ref().is_err_and(|error| !error.may_have_committed()), "{result:?}");
}

fn assert_may_have_committed<T: std::fmt::Debug>(result: Result<T, ActorError>) {
    assert!(result.as_ref().is_err_and(ActorError::may_have_committed), "{result:?}");
}

/// A client on another node, which waits for less time than the host would.
async fn impatient_client(fixture: &Fixture) -> ActorClient {
    let mut settings = CallSettings::default();
    settings.call_timeout = Duration::from_secs(5);
    ActorClient::new(&fixture.cluster().await.1, settings)
}

#[tokio::test]
async fn doubt_about_an_inner_call_reaches_the_outer_caller() {
    let fixture = Fixture::new();
    let node = fixture.node().await;
    let passed_on = vec![Call("b".into(), vec![Add(1)])];
    let replaced_by_another_error = vec![Try("b".into(), vec![Add(1)]), Fail];
    for (steps, value) in [(passed_on, 1), (replaced_by_another_error, 2)] {
        *fixture.state.next.lock() = Some(Fault::LoseTheReply);
        assert_may_have_committed(node.run("a", &steps).await);
        assert_eq!(node.run("b", &[]).await, Ok(value));
    }
}

#[tokio::test]
async fn turn_that_fails_after_an_inner_commit_is_not_safe_to_retry() {
    let fixture = Fixture::new();
    let node = fixture.node().await;
    let _other = fixture.node().await;
    let write = Call("c".into(), vec![Add(1)]);
    let write_further_down = Call("b".into(), vec![write.clone()]);
    for steps in [[write.clone(), Fail], [write, Panic], [write_further_down, Fail]] {
        assert_may_have_committed(node.run("a", &steps).await);
    }
    assert_eq!(node.run("c", &[]).await, Ok(3));
}

#[tokio::test]
async fn turn_that_fails_while_an_inner_call_runs_is_not_safe_to_retry() {
    let fixture = Fixture::new();
    let node = fixture.node().await;
    node.run("b", &[]).await.unwrap();
    let steps = [Abandon("b".into(), vec![Wait, Add(1)]), Fail];
    assert_may_have_committed(node.run("a", &steps).await);
    fixture.proceed.send_replace(true);
    node.reaches("b", 1).await;
}

#[tokio::test]
async fn turn_whose_inner_calls_wrote_nothing_is_safe_to_retry() {
    let node = Fixture::new().node().await;
    let read = Call("b".into(), vec![]);
    let failed_write = Call("b".into(), vec![Add(1), Fail]);
    for steps in [vec![read, Fail], vec![failed_write]] {
        assert!(matches!(node.run("a", &steps).await, Err(ActorError::Failed(_))));
    }
}

#[tokio::test]
async fn doubt_that_is_the_cause_of_a_handlers_own_error_is_passed_on() {
    #[derive(Debug, thiserror::Error)]
    #[error("cannot pay")]
    struct CannotPay(#[source] lease_cluster::CallError);

    const PAY: Method<(), ()> = Method::new("till", "pay");
    let till = ActorType::new("till", |_| ())
        .method(PAY, async |_, _, ()| Err(CannotPay(lease_cluster::CallError::Timeout).into()));
    let fixture = Fixture::new();
    let (_, cluster) = fixture.cluster().await;
    let tills = Actors::start(&cluster, group("tills"), fixture.state.clone(), [till.into()]).await;
    assert_may_have_committed(tills.unwrap().client().call(PAY, "a", &()).await);
}

#[tokio::test]
async fn call_whose_wait_in_the_mailbox_runs_out_never_runs() {
    let fixture = Fixture::new();
    let node =
        fixture.node_with(|it, _| it.calls.call_timeout = Duration::from_secs(6)).await.unwrap();
    let remote = impatient_client(&fixture).await;
    node.run("b", &[]).await.unwrap();
    node.run("a", &[Abandon("b".into(), vec![note("busy"), Wait])]).await.unwrap();
    fixture.sees("busy").await;

    let add = vec![Add(1)];
    let (near, far) = tokio::join!(node.run("b", &add), remote.call(RUN, "b", &add));
    assert_did_not_commit(near);
    assert_did_not_commit(far);
    fixture.proceed.send_replace(true);
    assert_eq!(node.run("b", &[]).await, Ok(0));
}

#[tokio::test]
async fn call_that_is_in_the_mailbox_when_its_host_stops_did_not_commit() {
    let fixture = Fixture::new();
    let node =
        fixture.node_with(|it, _| it.drain_timeout = Duration::from_millis(100)).await.unwrap();
    node.run("a", &[]).await.unwrap();
    let stop = async {
        fixture.sees("busy").await;
        node.actors.stop().await;
    };
    let busy = [note("busy"), Wait];
    let (running, waiting, ()) =
        tokio::join!(biased; node.run("a", &busy), node.run("a", &[Add(1)]), stop);
    assert_may_have_committed(running);
    assert_did_not_commit(waiting);
}

#[tokio::test]
async fn call_whose_activation_is_in_doubt_did_not_commit() {
    let fixture = Fixture::new();
    let node = fixture.node().await;
    fixture.hooks.lock().insert("activate", vec![Add(1)]);
    *fixture.state.next.lock() = Some(Fault::LoseTheReply);
    assert_did_not_commit(node.run("a", &[note("ran")]).await);
    assert_eq!(fixture.log(), "activate a");
}

#[tokio::test]
async fn commit_that_could_not_begin_did_not_commit() {
    let fixture = Fixture::new();
    let node = fixture.node_with(|it, _| it.shards = 1).await.unwrap();
    node.run("a", &[Add(1)]).await.unwrap();
    let other_process = rusqlite::Connection::open(fixture.state_file()).unwrap();
    other_process.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_did_not_commit(node.run("a", &[Add(1)]).await);
    drop(other_process);
    node.reaches("a", 1).await;
}

#[tokio::test]
async fn read_that_times_out_did_not_commit() {
    let fixture = Fixture::new();
    let _node = fixture.node().await;
    let client = impatient_client(&fixture).await;
    client.call(RUN, "a", &vec![]).await.unwrap();
    *fixture.state.next.lock() = Some(Fault::NeverLoad);
    assert_did_not_commit(soon("it gives up", client.reminder("script", "b", "r")).await);
}

#[tokio::test]
async fn reply_of_another_type_is_in_doubt_only_after_a_write() {
    let node = Fixture::new().node().await;
    let mistyped = Method::<_, String>::new("script", "run");
    assert_may_have_committed(node.client().call(mistyped, "a", &vec![Add(1)]).await);
    assert_did_not_commit(node.client().call(mistyped, "a", &vec![]).await);
}

#[tokio::test]
async fn reply_that_cannot_be_written_is_the_actors_failure() {
    type NoJson = std::collections::BTreeMap<(u8, u8), u8>;
    const GET: Method<(), NoJson> = Method::new("grid", "get");
    let grid =
        ActorType::new("grid", |_| ()).method(GET, async |_, _, ()| Ok([((0, 0), 0)].into()));
    let fixture = Fixture::new();
    let (_, cluster) = fixture.cluster().await;
    let grids = Actors::start(&cluster, group("grids"), fixture.state.clone(), [grid.into()]).await;
    let result = grids.unwrap().client().call(GET, "a", &()).await;
    assert!(matches!(result, Err(ActorError::Failed(_))), "{result:?}");
}
