use std::cell::Cell;

use futures_util::future::join_all;
use lease_core::{LeaseSet, LossCause};
use tokio::task::yield_now;

use crate::wait::within;
use crate::{Node, Scene, soon};

fn set<const N: usize>(node: &Node, names: [&str; N]) -> LeaseSet {
    node.leases("set").all(names).unwrap()
}

pub async fn set_holds_every_name_or_none(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.lasting_node("b").await;
    let both = set(&a, ["second", "first"]);
    let first = b.get("first", "b");
    let second = b.get("second", "b");
    assert!(second.acquire().await.unwrap());
    assert!(both.try_hold().await.unwrap().is_none(), "a set was held beside one name's holder");
    assert!(first.acquire().await.unwrap(), "a set that was refused kept a name");
    assert!(first.release().await.unwrap());
    assert!(second.release().await.unwrap());

    let guard = soon("free leases are held", both.hold()).await.unwrap();
    for lease in [&first, &second] {
        assert!(!lease.acquire().await.unwrap(), "a name was held beside its set");
    }
    assert!(guard.release().await.unwrap());
    for lease in [&first, &second] {
        assert!(lease.acquire().await.unwrap(), "a release left a name held");
    }
}

pub async fn callers_with_opposite_orders_do_not_deadlock(scene: &Scene) {
    let is_inside = Cell::new(false);
    let take_turns = async |names: [&str; 2]| {
        let node = scene.lasting_node("a").await;
        let both = set(&node, names);
        for _ in 0..3 {
            let turn = both.run(async |_| {
                assert!(!is_inside.replace(true), "two sets are held at once");
                yield_now().await;
                is_inside.set(false);
            });
            soon("a set gets its turn", turn).await.unwrap();
        }
    };
    join_all([["x", "y"], ["y", "x"], ["x", "y"], ["y", "x"]].map(take_turns)).await;
}

pub async fn losing_one_name_loses_all(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.lasting_node("b").await;
    let guard = soon("free leases are held", set(&a, ["x", "y"]).hold()).await.unwrap();
    let holder = b.inspector().holder("y").await.unwrap().unwrap();
    assert_eq!(guard.token("y").unwrap(), holder.token);
    assert!(b.inspector().force_evict(&holder).await.unwrap());
    assert_eq!(soon("the set is lost", guard.lost()).await, LossCause::Removed);
    assert!(!guard.check_lease());

    let other = b.get("x", "b");
    assert!(!other.acquire().await.unwrap(), "a name was freed before the work had stopped");
    drop(guard);
    let _guard = soon("the other name is freed", other.hold()).await.unwrap();
}

pub async fn names_of_a_crashed_set_expire_together(scene: &Scene) {
    let names = ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"];
    let a = scene.node("a").await;
    let b = scene.lasting_node("b").await;
    let crashed = soon("free leases are held", set(&a, names).hold()).await.unwrap();
    a.link.cut();
    let all = set(&b, names);
    let _guard = within(scene.ttl * 7, "ten names expire together", all.hold()).await.unwrap();
    assert!(!crashed.check_lease(), "two sets are held at once");
}
