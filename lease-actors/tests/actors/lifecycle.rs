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

use crate::rig::Step::{Add, Call, Fail, Remind, Timer, Wait};
use crate::rig::{RUN, Rig, group, note};

pub(crate) fn soon_idle(_: &mut ShardingSettings, settings: &mut TypeSettings) {
    (settings.idle_timeout, settings.scan_interval) =
        (Duration::from_millis(1500), Duration::from_millis(50));
}

#[tokio::test]
async fn idle_actor_is_deactivated_and_a_timer_keeps_one_active() {
    let rig = Rig::new();
    let node = rig.node_with(soon_idle).await.unwrap();
    node.run("ticking", &[Timer(Schedule::default().period("R30/PT0.1S"), vec![Add(1)])])
        .await
        .unwrap();
    node.run("idle", &[Add(1), Timer(Schedule::due("4s"), vec![note("too late")])]).await.unwrap();
    rig.sees("deactivate ticking").await;
    assert_eq!(rig.log(), "activate ticking, activate idle, deactivate idle, deactivate ticking");
    assert_eq!((node.run("idle", &[]).await, node.run("ticking", &[]).await), (Ok(1), Ok(30)));
}

#[tokio::test]
async fn failed_activation_fails_its_call_and_the_next_tries_again() {
    let rig = Rig::new();
    let node = rig.node().await;
    rig.hooks.lock().insert("activate", vec![Fail]);
    assert!(!node.run("a", &[note("ran")]).await.unwrap_err().may_have_committed());
    rig.hooks.lock().clear();
    node.run("a", &[]).await.unwrap();
    assert_eq!(rig.log(), "activate a, activate a");
}

#[tokio::test]
async fn handover_lets_the_turn_finish_and_deactivates_before_the_next_activation() {
    let rig = Rig::new();
    let a = rig.node_with(|it, _| it.shards = 1).await.unwrap();
    let steps = [note("in"), Wait, Add(1), note("out")];
    let leave = async {
        rig.sees("in").await;
        let b = rig.node_with(|it, _| it.shards = 1).await.unwrap();
        let open_later = async {
            sleep(Duration::from_millis(200)).await;
            rig.gate.send_replace(true);
        };
        tokio::join!(a.actors.stop(), open_later);
        b.run("a", &[Add(1)]).await
    };
    assert_eq!(tokio::join!(a.run("a", &steps), leave), (Ok(1), Ok(2)));
    assert_eq!(rig.log(), "activate a, in, out, deactivate a, activate a");
}

#[tokio::test]
async fn node_whose_deactivations_fail_while_it_is_cut_off_rejoins_unaided() {
    let rig = Rig::new();
    let a = rig.node().await;
    rig.hooks.lock().insert("deactivate", vec![Fail]);
    a.run("a", &[Add(1)]).await.unwrap();
    a.link.hang();
    let b = rig.node().await;
    assert_eq!(soon("the other takes over", b.run("a", &[Add(1)])).await, Ok(2));
    a.link.recover();
    b.cluster.leave().await;
    a.reaches("a", 2).await;
}

#[tokio::test]
async fn change_of_shard_count_loses_no_state_and_no_reminder() {
    let rig = Rig::new();
    let (first, ids) = (rig.node().await, Vec::from_iter((0..40).map(|id| id.to_string())));
    for id in &ids {
        first.run(id, &[Add(1)]).await.unwrap();
        first
            .client()
            .set_reminder("puppet", id, "r", Schedule::default(), &[Wait, Add(10)])
            .await
            .unwrap();
    }
    let refusal = rig.node_with(|it, _| it.shards = 7).await.err().unwrap().to_string();
    assert!(refusal.contains("the group of puppet is [7,"), "{refusal}");
    first.link.hang();
    eventually("it has expired", async || rig.node_with(|it, _| it.shards = 7).await.is_ok()).await;

    let second = rig.node_with(|it, _| it.shards = 7).await.unwrap();
    rig.gate.send_replace(true);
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
    let puppet = || ActorType::new("puppet", |_| ()).into();
    let (rig, folder) = (Rig::new(), Scratch::new());
    let (node, (_, cluster)) = (rig.node().await, rig.cluster().await);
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
        ("puppets", vec![puppet(), greeter()], "the set of types in puppets"),
        ("others", vec![puppet()], "the group of puppet"),
        ("others", vec![greeter(), greeter()], "given twice"),
        ("others", vec![ActorType::new("a/b", |_| ()).into()], "its name must be"),
    ] {
        let refusal = start(name, rig.state.clone(), types).await.unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
    let greeters = start("greeters", rig.state.clone(), vec![greeter()]).await.unwrap();
    assert_eq!(node.client().call(HELLO, "b", &"a".to_owned()).await.unwrap(), "ab");
    assert_eq!(greeters.client().call(RUN, "a", &vec![Add(1)]).await, Ok(1));
    let outsider = ActorClient::new(&rig.cluster().await.1, CallSettings::default());
    assert_eq!(outsider.call(RUN, "a", &vec![]).await, Ok(1));
}

#[tokio::test]
async fn reminders_and_hooks_can_call_actors_of_their_own_shard_while_it_drains() {
    let rig = Rig::new();
    let node = rig
        .node_with(|it, _| (it.shards, it.drain_timeout) = (1, Duration::from_secs(600)))
        .await
        .unwrap();
    rig.hooks.lock().insert("deactivate", vec![Call("b".into(), vec![note("by the hook")])]);
    let steps = vec![note("began"), Wait, Call("b".into(), vec![note("by the reminder")])];
    node.run("a", &[Remind(Schedule::default(), steps)]).await.unwrap();
    rig.sees("began").await;
    let open_later = async {
        sleep(Duration::from_millis(200)).await;
        rig.gate.send_replace(true);
    };
    tokio::join!(soon("the drain ends", node.actors.stop()), open_later);
    assert!(
        rig.log().contains("by the reminder") && rig.log().contains("by the hook"),
        "{}",
        rig.log()
    );
}
