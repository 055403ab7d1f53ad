use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use lease_actors::state::{SqliteState, StateStore};
use lease_actors::{ActorClient, ActorType, Actors, HostedType, Method, Schedule, TypeSettings};
use lease_cluster::CallSettings;
use lease_sharding::ShardingSettings;
use lease_testkit::servers::Scratch;
use lease_testkit::{eventually, soon};
use tokio::time::sleep;

use crate::fixture::Step::{Add, Call, Fail, Remind, Timer, Wait};
use crate::fixture::{Fixture, RUN, group, note};

pub(crate) fn soon_idle(_: &mut ShardingSettings, settings: &mut TypeSettings) {
    settings.idle_timeout = Duration::from_millis(1500);
    settings.scan_interval = Duration::from_millis(50);
}

#[tokio::test]
async fn idle_actor_is_deactivated_and_a_timer_keeps_one_active() {
    let fixture = Fixture::new();
    let node = fixture.node_with(soon_idle).await.unwrap();
    node.run("ticking", &[Timer(Schedule::default().period("R30/PT0.1S"), vec![Add(1)])])
        .await
        .unwrap();
    node.run("idle", &[Add(1), Timer(Schedule::due("4s"), vec![note("too late")])]).await.unwrap();
    fixture.sees("deactivate ticking").await;
    assert_eq!(
        fixture.log(),
        "activate ticking, activate idle, deactivate idle, deactivate ticking"
    );
    assert_eq!((node.run("idle", &[]).await, node.run("ticking", &[]).await), (Ok(1), Ok(30)));
}

#[tokio::test]
async fn failed_activation_fails_its_call_and_the_next_tries_again() {
    let fixture = Fixture::new();
    let node = fixture.node().await;
    fixture.hooks.lock().insert("activate", vec![Fail]);
    assert!(!node.run("a", &[note("ran")]).await.unwrap_err().may_have_committed());
    fixture.hooks.lock().clear();
    node.run("a", &[]).await.unwrap();
    assert_eq!(fixture.log(), "activate a, activate a");
}

#[tokio::test]
async fn handover_lets_the_turn_finish_and_deactivates_before_the_next_activation() {
    let fixture = Fixture::new();
    let a = fixture.node_with(|it, _| it.shards = 1).await.unwrap();
    let steps = [note("in"), Wait, Add(1), note("out")];
    let leave = async {
        fixture.sees("in").await;
        let b = fixture.node_with(|it, _| it.shards = 1).await.unwrap();
        let proceed_later = async {
            sleep(Duration::from_millis(200)).await;
            fixture.proceed.send_replace(true);
        };
        tokio::join!(a.actors.stop(), proceed_later);
        b.run("a", &[Add(1)]).await
    };
    assert_eq!(tokio::join!(a.run("a", &steps), leave), (Ok(1), Ok(2)));
    assert_eq!(fixture.log(), "activate a, in, out, deactivate a, activate a");
}

#[tokio::test]
async fn node_whose_deactivations_fail_while_it_is_cut_off_rejoins_unaided() {
    let fixture = Fixture::new();
    let a = fixture.node().await;
    fixture.hooks.lock().insert("deactivate", vec![Fail]);
    a.run("a", &[Add(1)]).await.unwrap();
    a.link.hang();
    let b = fixture.node().await;
    assert_eq!(soon("the other takes over", b.run("a", &[Add(1)])).await, Ok(2));
    a.link.recover();
    b.cluster.leave().await;
    a.reaches("a", 2).await;
}

#[tokio::test]
async fn change_of_shard_count_loses_no_state_and_no_reminder() {
    let fixture = Fixture::new();
    let first = fixture.node().await;
    let ids = Vec::from_iter((0..40).map(|id| id.to_string()));
    for id in &ids {
        first.run(id, &[Add(1)]).await.unwrap();
        first
            .client()
            .set_reminder("script", id, "r", Schedule::default(), &[Wait, Add(10)])
            .await
            .unwrap();
    }
    let refusal = fixture.node_with(|it, _| it.shards = 7).await.err().unwrap().to_string();
    assert!(refusal.contains("the type script is in 7 shards here, but in 4"), "{refusal}");
    first.link.hang();
    eventually("it has expired", async || fixture.node_with(|it, _| it.shards = 7).await.is_ok())
        .await;

    let second = fixture.node_with(|it, _| it.shards = 7).await.unwrap();
    fixture.proceed.send_replace(true);
    join_all(ids.iter().map(|id| second.reaches(id, 11))).await;
}

#[tokio::test]
async fn nodes_that_disagree_are_refused_and_other_groups_are_reached() {
    const HELLO: Method<String, String> = Method::new("greeter", "hello");
    let greeter = || {
        ActorType::new("greeter", |_| ())
            .method(HELLO, async |_, turn, to| Ok(to + turn.id()))
            .into()
    };
    let fixture = Fixture::new();
    let folder = Scratch::new();
    let node = fixture.node().await;
    let (_, cluster) = fixture.cluster().await;
    let start = async |name, state: Arc<dyn StateStore>, types: Vec<HostedType>| {
        Actors::start(&cluster, group(name), state, types).await.map_err(|error| error.to_string())
    };
    let elsewhere = Arc::new(SqliteState::new(folder.join("state.db")).unwrap());
    assert!(
        start("greeters", elsewhere, vec![greeter()])
            .await
            .unwrap_err()
            .contains("the state store is")
    );
    for (name, types, cause) in [
        ("others", vec![greeter(), greeter()], "given twice"),
        ("others", vec![ActorType::new("a/b", |_| ()).into()], "its name must be"),
    ] {
        let refusal = start(name, fixture.state.clone(), types).await.unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
    let greeters = start("greeters", fixture.state.clone(), vec![greeter()]).await.unwrap();
    assert_eq!(node.client().call(HELLO, "b", &"a".to_owned()).await.unwrap(), "ab");
    assert_eq!(greeters.client().call(RUN, "a", &vec![Add(1)]).await, Ok(1));
    let outsider = ActorClient::new(&fixture.cluster().await.1, CallSettings::default());
    assert_eq!(outsider.call(RUN, "a", &vec![]).await, Ok(1));
}

#[tokio::test]
async fn reminders_and_hooks_can_call_actors_of_their_own_shard_while_it_drains() {
    let fixture = Fixture::new();
    let node = fixture
        .node_with(|it, _| {
            it.shards = 1;
            it.drain_timeout = Duration::from_secs(600);
        })
        .await
        .unwrap();
    fixture.hooks.lock().insert("deactivate", vec![Call("b".into(), vec![note("by the hook")])]);
    let steps = vec![note("began"), Wait, Call("b".into(), vec![note("by the reminder")])];
    node.run("a", &[Remind(Schedule::default(), steps)]).await.unwrap();
    fixture.sees("began").await;
    let proceed_later = async {
        sleep(Duration::from_millis(200)).await;
        fixture.proceed.send_replace(true);
    };
    tokio::join!(soon("the drain ends", node.actors.stop()), proceed_later);
    assert!(
        fixture.log().contains("by the reminder") && fixture.log().contains("by the hook"),
        "{}",
        fixture.log()
    );
}
