use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::time::{Duration, SystemTime};

use futures_util::future::{join_all, select};
use lease_core::{Cron, Error, LastTick, TickGuard, TickOutcome};
use tokio::time::sleep;

use crate::scene::NAME;
use crate::{Node, Scene, eventually, soon};

/// It has one tick in the past, and none while any case runs.
const RARELY: &str = "0 0 0 1 1 * 2020,2999";

const PERIOD: Duration = Duration::from_millis(200);

fn rarely(node: &Node) -> Cron {
    node.leases("host").cron(NAME, RARELY).unwrap()
}

fn often(node: &Node) -> Cron {
    node.leases("host").cron(NAME, format!("{}ms", PERIOD.as_millis())).unwrap()
}

async fn present(cron: &Cron) -> Option<TickGuard> {
    soon("the present tick is started, or found started", cron.hold_present()).await.unwrap()
}

async fn last_tick(node: &Node) -> LastTick {
    node.inspector().last_tick(NAME).await.unwrap().expect("the last tick was forgotten")
}

pub async fn each_tick_starts_once_among_hosts(scene: &Scene) {
    let started = RefCell::new(Vec::<SystemTime>::new());
    let is_running = Cell::new(false);
    let nodes = join_all(["a", "b", "c"].map(|owner| scene.lasting_node(owner))).await;
    let hosts = join_all(nodes.iter().map(async |node| {
        let work = async |guard: &TickGuard| {
            assert!(!is_running.replace(true), "two runs overlap");
            let is_new = started.borrow().last() < Some(&guard.tick());
            assert!(is_new, "a tick has started twice");
            started.borrow_mut().push(guard.tick());
            // Some runs outlast their tick.
            let count = started.borrow().len() as u32;
            sleep(PERIOD * (count % 3) * 3 / 4).await;
            is_running.set(false);
        };
        often(node).run(work).await.unwrap();
    }));
    let stop = async {
        eventually("ticks go on", async || started.borrow().len() >= 8).await;
        for node in &nodes {
            node.provider.shutdown().await.unwrap();
        }
    };
    soon("a shutdown ends the job", async { tokio::join!(hosts, stop) }).await;
}

pub async fn present_tick_starts_once_whoever_comes_later(scene: &Scene) {
    let nodes = join_all(["a", "b", "c"].map(|owner| scene.lasting_node(owner))).await;
    let racers = join_all(nodes.iter().map(async |node| present(&rarely(node)).await)).await;
    let mut winners: Vec<_> = racers.into_iter().flatten().collect();
    assert_eq!(winners.len(), 1, "a tick has not started exactly once");
    let guard = winners.remove(0);
    let running = last_tick(&nodes[0]).await;
    assert_eq!((running.tick, &running.owner), (guard.tick(), &guard.settings().owner));
    assert_eq!((running.ended, running.outcome), (None, None));

    assert!(guard.finish(Err::<(), _>("the disk is full")).await.unwrap());
    let late = scene.lasting_node("late").await;
    assert!(present(&rarely(&late).at_least_once()).await.is_none(), "a tick has started twice");
    let ended = last_tick(&late).await;
    assert_eq!(ended.outcome, Some(TickOutcome::Failed("the disk is full".to_owned())));
    assert!(ended.ended.is_some());
    assert_eq!(late.inspector().last_ticks("").await.unwrap(), [ended]);
}

pub async fn first_start_runs_no_past_tick(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    a.warm_up().await;
    let waited = rarely(&a).hold_timeout(scene.ttl / 5).await.unwrap();
    assert!(waited.is_none(), "a past tick has started");
    assert_eq!(a.inspector().last_tick(NAME).await.unwrap(), None);
}

pub async fn missed_ticks_become_one_late_run(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    // The job has run at the first of these ticks, and the next two have been missed.
    let first = a.leases("host").cron(NAME, "0 0 0 1 1 * 2018,2999").unwrap();
    present(&first).await.unwrap().release().await.unwrap();
    let cron = a.leases("host").cron(NAME, "0 0 0 1 1 * 2018-2020,2999").unwrap();
    let late = soon("a missed tick runs", cron.hold()).await.unwrap();
    assert_eq!(late.tick(), SystemTime::UNIX_EPOCH + Duration::from_secs(1_577_836_800));
    late.release().await.unwrap();
    assert!(cron.hold_timeout(scene.ttl / 5).await.unwrap().is_none(), "a second late run started");
}

pub async fn run_waits_for_the_lease_of_its_name(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.lasting_node("b").await;
    a.acquire().await;
    let cron = rarely(&b);
    assert!(cron.try_hold().await.unwrap().is_none(), "a run started beside a holder");
    assert!(cron.is_due().await.unwrap(), "a tick that could not run was used up");
    let (guard, released) = tokio::join!(present(&cron), a.lease.release());
    assert!(released.unwrap() && guard.is_some());
    assert!(a.is_refused().await, "a run does not hold its lease");
}

pub async fn run_that_is_cut_short_starts_again_only_if_asked(scene: &Scene) {
    let a = scene.node("a").await;
    let b = scene.lasting_node("b").await;
    let crashed = present(&rarely(&a)).await.unwrap();
    a.link.cut();
    let is_cut_short = async || last_tick(&b).await.outcome == Some(TickOutcome::CutShort);
    eventually("the run is shown as cut short", is_cut_short).await;
    assert!(present(&rarely(&b)).await.is_none(), "a tick has started twice");

    let cron = rarely(&b).at_least_once();
    let again = soon("the tick starts again", cron.hold()).await.unwrap();
    assert!(!crashed.check_lease(), "two runs overlap");
    assert_eq!(again.tick(), crashed.tick());
    again.release().await.unwrap();
    assert!(present(&cron).await.is_none(), "a run that had ended has started again");
}

pub async fn start_whose_reply_is_lost_still_runs(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    a.warm_up().await;
    let step = scene.ttl / 60;
    // The link breaks at each point of the start in turn.
    for steps in 0..6 {
        let cron = a.leases("host").cron(format!("job-{steps}"), RARELY).unwrap();
        a.link.delay(step, step);
        let break_the_link = async {
            while !cron.lease().check_lease() {
                sleep(Duration::from_millis(2)).await;
            }
            sleep(step * steps + step / 2).await;
            a.link.cut();
            sleep(step * 2).await;
            a.link.mend();
        };
        let (guard, ()) = tokio::join!(present(&cron), soon("the lease is held", break_the_link));
        assert!(guard.is_some(), "a host took its own write for another's");
    }
}

pub async fn removal_that_arrives_late_spares_a_later_tick(scene: &Scene) {
    forget_ticks_late(scene, async |_| {}).await;
}

pub async fn removal_of_a_damaged_tick_that_arrives_late_spares_a_later_one(scene: &Scene) {
    forget_ticks_late(scene, async |name| scene.fixture.damage_last_tick(name).await).await;
}

/// Has `forget_tick` give up on a tick that `prepare` has seen to, and its request arrive after the
/// start of another.
async fn forget_ticks_late(scene: &Scene, prepare: impl AsyncFn(&str)) {
    let b = scene.lasting_node("b").await;
    let step = scene.ttl / 20;
    // Each request of the removal in turn is the first that is held back.
    for replies in 0..5 {
        let name = format!("{NAME}-{replies}");
        // One that is kept would remember its last tick by itself.
        let cron = || b.leases("host").cron(&name, RARELY).unwrap();
        let start =
            async || present(&cron()).await.expect("no tick is due").release().await.unwrap();
        let a = scene.lasting_node("a").await;
        let inspector = a.inspector();
        // Redis would not know the script of a first removal.
        start().await;
        inspector.forget_tick(&name).await.unwrap();
        start().await;
        prepare(&name).await;

        a.link.delay(Duration::ZERO, step);
        let give_up = async {
            if replies > 0 {
                sleep(step * replies - step / 2).await;
            }
            a.link.hold_back();
            sleep(step * 2).await;
        };
        select(pin!(give_up), pin!(inspector.forget_tick(&name))).await;

        match b.inspector().forget_tick(&name).await {
            // A deleter that was cut off may keep the others out until its request has arrived.
            Err(Error::Unavailable(_)) if replies > 0 => continue,
            forgotten => forgotten.unwrap(),
        }
        start().await;
        a.link.mend();
        a.link.deliver().await;
        assert!(present(&cron()).await.is_none(), "a late removal let a tick start twice");
    }
}

pub async fn earlier_min_hold_spares_a_later_one(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let inspector = a.inspector();
    let first = SystemTime::now();
    let second = first + Duration::from_secs(3600);
    inspector.set_min_hold(NAME, first).await.unwrap();
    inspector.set_min_hold(NAME, second).await.unwrap();

    // That is what the first run does, if it was paused past its lease.
    inspector.set_min_hold(NAME, first).await.unwrap();
    inspector.end_min_hold(NAME, first).await.unwrap();
    assert!(inspector.min_hold(NAME).await.unwrap().is_some(), "a later hold was ended");
    inspector.end_min_hold(NAME, second).await.unwrap();
    assert_eq!(inspector.min_hold(NAME).await.unwrap(), None);
}

pub async fn last_tick_outlasts_a_sweep(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    present(&rarely(&a)).await.unwrap().release().await.unwrap();
    a.inspector().sweep("").await.unwrap();
    assert_eq!(a.inspector().list("").await.unwrap(), [], "a last tick is listed as a lease");
    assert!(present(&rarely(&a)).await.is_none(), "a tick has started twice");

    a.inspector().forget_tick(NAME).await.unwrap();
    assert!(present(&rarely(&a)).await.is_some(), "a tick was not forgotten");
}

pub async fn last_tick_outlasts_a_restart_of_the_store(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    present(&rarely(&a)).await.unwrap().release().await.unwrap();
    scene.fixture.restart().await;
    let b = scene.lasting_node("b").await;
    let cron = rarely(&b);
    eventually("the store answers", async || match cron.try_hold().await {
        Err(Error::Unavailable(_) | Error::Timeout(_)) => false,
        started => {
            assert!(started.unwrap().is_none(), "a tick has started twice");
            true
        }
    })
    .await;
}
