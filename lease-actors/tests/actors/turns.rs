use futures_util::future::join_all;
use lease_actors::state::{Fence, StateStore};
use lease_actors::{ActorError, Method};
use lease_core::FencingToken;
use lease_sharding::Shard;
use lease_testkit::soon;

use crate::fixture::Step::{Add, Call, Fail, Fork, Panic, Recurse, Wait};
use crate::fixture::{Fault, Fixture, RUN, note};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_actor_takes_turns_and_others_run_beside_it() {
    let fixture = Fixture::new();
    let a = fixture.node().await;
    let b = fixture.node().await;
    let steps = [note("in"), Add(1), Wait, note("out")];
    let calls = join_all([&a, &b].repeat(10).into_iter().map(|node| node.run("busy", &steps)));
    let meanwhile = async {
        fixture.sees("in").await;
        assert_eq!(soon("another runs", a.run("other", &[Add(1)])).await, Ok(1));
        fixture.proceed.send_replace(true);
    };
    let mut values: Vec<_> =
        tokio::join!(calls, meanwhile).0.into_iter().map(Result::unwrap).collect();
    values.sort();
    assert_eq!(values, Vec::from_iter(1..=20));
    assert!(!fixture.log().contains("in, in"), "{}", fixture.log());
}

#[tokio::test]
async fn full_mailbox_refuses() {
    let fixture = Fixture::new();
    let node = fixture.node_with(|_, it| it.mailbox_size = 2).await.unwrap();
    node.run("a", &[]).await.unwrap();
    let one_more = async {
        assert!(
            matches!(node.run("a", &[]).await, Err(ActorError::Busy(why)) if why.contains("`mailbox-size`"))
        );
        fixture.proceed.send_replace(true);
    };
    let (replies, ()) =
        tokio::join!(biased; join_all((0..3).map(|_| node.run("a", &[Wait, Add(1)]))), one_more);
    assert_eq!(replies, [Ok(1), Ok(2), Ok(3)]);
}

#[tokio::test]
async fn error_keeps_no_write_and_a_panic_discards_only_its_activation() {
    let fixture = Fixture::new();
    let node = fixture.node().await;
    assert_eq!((node.run("a", &[Add(1)]).await, node.run("b", &[]).await), (Ok(1), Ok(0)));
    for end in [Fail, Panic] {
        assert!(matches!(node.run("a", &[Add(1), end]).await, Err(ActorError::Failed(_))));
        assert_eq!((node.run("a", &[]).await, node.run("b", &[]).await), (Ok(1), Ok(0)));
    }
    assert_eq!(fixture.log(), "activate a, activate b, activate a");
}

#[tokio::test]
async fn cycle_is_a_timeout() {
    let fixture = Fixture::new();
    let node = fixture.node().await;
    let _other = fixture.node().await;
    let cycle = [Add(1), Call("b".into(), vec![Call("a".into(), vec![Add(1)])])];
    assert!(matches!(soon("it ends", node.run("a", &cycle)).await, Err(ActorError::Timeout(_))));
    assert_eq!(node.run("a", &[]).await, Ok(0));
}

#[tokio::test]
async fn two_chains_that_wait_for_each_other_fail() {
    let fixture = Fixture::new();
    let node = fixture
        .node_with(|it, _| it.calls.call_timeout = std::time::Duration::from_secs(2))
        .await
        .unwrap();
    node.reaches("a", 0).await;
    node.reaches("b", 0).await;
    let to_b = [note("x"), Wait, Call("b".into(), vec![])];
    let to_a = [note("y"), Wait, Call("a".into(), vec![])];
    let open = async {
        tokio::join!(fixture.sees("x"), fixture.sees("y"));
        fixture.proceed.send_replace(true);
    };
    let (first, second, ()) = tokio::join!(node.run("a", &to_b), node.run("b", &to_a), open);
    let errors = [first, second].into_iter().filter_map(Result::err);
    assert!(errors.map(|it| it.to_string()).any(|it| it.contains("`call-timeout`")));
    node.reaches("a", 0).await;
}

#[tokio::test]
async fn reentrancy_admits_only_its_own_chain_one_call_at_a_time_to_a_depth() {
    let fixture = Fixture::new();
    let node = fixture.node_with(|_, it| it.reentrancy = true).await.unwrap();
    let back = Call("a".into(), vec![note("inside"), Wait, Add(10)]);
    let outer = [Call("b".into(), vec![back]), Add(1)];
    let late = [note("unrelated")];
    let unrelated = async {
        fixture.sees("inside").await;
        tokio::join!(biased; node.run("a", &late), async { fixture.proceed.send_replace(true) }).0
    };
    assert_eq!(tokio::join!(node.run("a", &outer), unrelated), (Ok(11), Ok(11)));
    assert_eq!(node.run("a", &[Fork(vec![Add(1), Call("c".into(), vec![Add(1)])])]).await, Ok(13));

    assert!(node.run("a", &[Recurse]).await.unwrap_err().to_string().contains("`max-depth`"));
    assert_eq!(fixture.log().matches("deeper").count(), 31);
}

#[tokio::test]
async fn outer_turn_does_not_overwrite_what_an_inner_one_has_committed() {
    let node = Fixture::new().node_with(|_, it| it.reentrancy = true).await.unwrap();
    let error = node.run("a", &[Add(1), Call("a".into(), vec![Add(10)])]).await.unwrap_err();
    assert!(error.to_string().contains("re-entrant"), "{error}");
    assert_eq!(node.run("a", &[]).await, Ok(10));
}

#[tokio::test]
async fn commit_in_doubt_is_settled_before_the_actor_is_read_again() {
    for (fault, value) in [(Fault::LoseTheReply, 1), (Fault::Delay, 0)] {
        let fixture = Fixture::new();
        let node = fixture.node().await;
        *fixture.state.next.lock() = Some(fault);
        assert!(node.run("a", &[Add(1)]).await.unwrap_err().may_have_committed());
        assert_eq!(node.run("a", &[]).await, Ok(value));
        assert_eq!(node.run("a", &[Add(10)]).await, Ok(value + 10));
        assert_eq!(fixture.log(), "activate a, activate a");
    }
}

/// As when a host that has been deposed raises its fence late.
#[tokio::test]
async fn refused_token_fails_the_write_and_restarts_the_shard() {
    let fixture = Fixture::new();
    let node = fixture.node_with(|it, _| it.shards = 1).await.unwrap();
    node.run("a", &[Add(1)]).await.unwrap();
    let stray = Fence::new("shop", "an older layout", Shard::of("a", 1), FencingToken::new(1));
    assert!(fixture.state.raise(&stray, "script").await.unwrap());
    assert!(node.run("a", &[Add(1)]).await.unwrap_err().to_string().contains("refused the write"));
    lease_testkit::eventually("it writes again", async || node.run("a", &[Add(5)]).await.is_ok())
        .await;
    assert_eq!(node.run("a", &[]).await, Ok(6));
}

#[tokio::test]
async fn bad_calls_are_named_and_activate_nothing() {
    let fixture = Fixture::new();
    let node = fixture.node().await;
    let call = async |actor_type, name| {
        node.client().call(Method::<(), ()>::new(actor_type, name), "a", &()).await
    };
    assert_eq!(call("unknown", "run").await, Err(ActorError::UnknownType("unknown".to_owned())));
    assert_eq!(call("script", "walk").await, Err(ActorError::UnknownMethod("walk".to_owned())));
    for id in ["", "a\0", &"a".repeat(513)] {
        assert!(matches!(node.client().call(RUN, id, &vec![]).await, Err(ActorError::Invalid(_))));
    }
    assert_eq!(fixture.log(), "");
    assert!(matches!(call("script", "run").await, Err(ActorError::Invalid(_))));
}
