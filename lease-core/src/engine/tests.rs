//! Orders of events that are hard to bring about through a runtime.

use std::time::Duration;

use super::messages::Outcome;
use super::*;
use crate::backend::claim::{Claim, Claimed, Renewal};
use crate::types::error::{Error, LossCause};
use crate::types::grant::FencingToken;

fn at(seconds: u64) -> Moment {
    Moment::from_nanos(0) + Duration::from_secs(seconds)
}

/// Returns an engine with the default timing: the TTL is 120 s, and a heartbeat comes every 12 s.
fn engine(batch: usize) -> Engine {
    Engine::new(
        TimeoutSettings::new(None, None, None, None).unwrap(),
        Pace { batch: batch.try_into().unwrap(), ..Pace::default() },
        false,
        GrantId::random,
    )
}

fn open(engine: &mut Engine, name: &str) -> (SlotId, Arc<Deadline>) {
    engine.open(name.parse().unwrap(), "a".parse().unwrap(), Mode::Exclusive)
}

fn claim(engine: &mut Engine, slot: SlotId, now: Moment) -> Claim {
    engine.start_acquire(slot, None, now);
    let Some(Request::Claim(_, claim)) = engine.poll_request(now) else { panic!("no claim") };
    claim
}

fn grant(engine: &mut Engine, slot: SlotId, counted_from: Moment, now: Moment) {
    let granted = Claimed::Granted { token: FencingToken::new(1), counted_from };
    engine.handle_reply(Reply::Claim(slot, Ok(granted)), now);
}

fn hold(engine: &mut Engine, name: &str, now: Moment) -> (SlotId, Arc<Deadline>) {
    let (slot, deadline) = open(engine, name);
    claim(engine, slot, now);
    grant(engine, slot, now, now);
    assert!(matches!(engine.poll_acquire(slot, now), Some(Outcome::Held { .. })));
    (slot, deadline)
}

fn requests(engine: &mut Engine, now: Moment) -> Vec<Request> {
    engine.handle_time(now);
    std::iter::from_fn(|| engine.poll_request(now)).collect()
}

#[test]
fn store_cannot_move_a_deadline_past_its_request() {
    let mut engine = engine(1);
    let (slot, deadline) = open(&mut engine, "job");
    claim(&mut engine, slot, at(0));
    grant(&mut engine, slot, at(4), at(4));
    assert_eq!(deadline.get(|| at(4)), None, "it has not been collected");
    engine.poll_acquire(slot, at(4));
    assert_eq!(deadline.get(|| at(4)), Some(at(108)));
}

#[test]
fn expired_grant_is_not_freed_within_its_safety_margin() {
    let mut engine = engine(1);
    let (slot, _) = hold(&mut engine, "job", at(0));
    assert!(requests(&mut engine, at(108)).is_empty());
    assert!(
        std::iter::from_fn(|| engine.poll_event())
            .any(|it| it == Event::Ended(slot, LossCause::Expired))
    );
    assert_eq!(engine.next_wake(), Some(at(120)));
    assert!(matches!(requests(&mut engine, at(120))[..], [Request::Release(..)]));
}

#[test]
fn overdue_heartbeat_is_sent_again_and_its_late_answer_still_counts() {
    let mut engine = engine(1);
    let (_, deadline) = hold(&mut engine, "job", at(0));
    let [Request::Renew(first, ..)] = requests(&mut engine, at(12))[..] else {
        panic!("no heartbeat")
    };
    assert!(matches!(requests(&mut engine, at(17))[..], [Request::Renew(..)]));
    engine.handle_reply(
        Reply::Renew(first, Ok(vec![Renewal::Renewed { counted_from: at(12) }])),
        at(18),
    );
    assert_eq!(deadline.get(|| at(18)), Some(at(120)));
}

#[test]
fn answer_about_an_earlier_grant_leaves_the_next_alone() {
    let mut engine = engine(1);
    let (slot, deadline) = hold(&mut engine, "job", at(0));
    let [Request::Renew(beat, ..)] = requests(&mut engine, at(12))[..] else {
        panic!("no heartbeat")
    };
    engine.release(slot, None, at(12));
    requests(&mut engine, at(12));
    engine.handle_reply(Reply::CleanUp(slot, Ok(true)), at(13));
    claim(&mut engine, slot, at(13));
    grant(&mut engine, slot, at(13), at(13));
    engine.poll_acquire(slot, at(13));
    engine.handle_reply(Reply::Renew(beat, Ok(vec![Renewal::Gone { successor: None }])), at(14));
    assert_eq!(deadline.get(|| at(14)), Some(at(121)));
}

#[test]
fn no_claim_is_sent_until_the_last_one_is_void() {
    let mut engine = engine(1);
    let (slot, _) = open(&mut engine, "job");
    let first = claim(&mut engine, slot, at(0));
    engine.handle_reply(Reply::Claim(slot, Err(Error::Timeout("".into()))), at(1));
    assert!(
        matches!(requests(&mut engine, at(1))[..], [Request::Abandon(_, _, id)] if id == first.id)
    );
    engine.handle_reply(Reply::CleanUp(slot, Ok(false)), at(2));
    assert!(
        matches!(&requests(&mut engine, at(2))[..], [Request::Claim(_, next)] if next.id != first.id)
    );
}

#[test]
fn heartbeats_go_in_batches_and_past_a_full_queue_of_claims() {
    let mut engine = engine(3);
    for index in 0..5 {
        hold(&mut engine, &format!("held-{index}"), at(index));
    }
    for index in 0..1000 {
        let (slot, _) = open(&mut engine, &format!("wanted-{index}"));
        engine.start_acquire(slot, None, at(5));
    }
    assert_eq!(requests(&mut engine, at(5)).len(), 64);
    assert!(
        matches!(&requests(&mut engine, at(12))[..], [Request::Renew(_, grants, _)] if grants.len() == 3)
    );
    assert!(
        matches!(&requests(&mut engine, at(15))[..], [Request::Renew(_, grants, _)] if grants.len() == 2)
    );
}

#[test]
fn burst_of_grants_that_are_renewed_one_by_one_spreads_over_the_interval() {
    let mut engine = engine(1);
    let mut tenths = [0; 10];
    for index in 0..1000 {
        let (slot, _) = open(&mut engine, &index.to_string());
        engine.heartbeats.schedule(slot, Moment::NEVER);
        let delay = engine.heartbeats.first_delay(slot, Duration::from_secs(10));
        tenths[(delay.as_secs() as usize).min(9)] += 1;
    }
    assert!(tenths.iter().all(|count| (90..135).contains(count)), "{tenths:?}");
}

#[test]
fn batch_has_each_lease_once_and_takes_what_came_after_its_announcement() {
    let mut engine = engine(1).with_batches_of(64.try_into().unwrap());
    let acquire = |engine: &mut Engine, name| {
        let (slot, _) = open(engine, name);
        engine.start_acquire(slot, None, at(0));
    };
    let next_batch = |engine: &mut Engine| {
        let Some(Request::Batch(requests)) = engine.take_batch(at(0)) else { panic!("no batch") };
        let name = |request: &Request| match request {
            Request::Claim(_, claim) => claim.name.to_string(),
            other => panic!("{other:?}"),
        };
        Vec::from_iter(requests.iter().map(name))
    };
    acquire(&mut engine, "a");
    assert!(engine.poll_batch() && !engine.poll_batch());
    for name in ["a", "b", "a"] {
        acquire(&mut engine, name);
    }
    assert_eq!(next_batch(&mut engine), ["a", "b"]);
    assert!(engine.poll_batch());
    assert_eq!(next_batch(&mut engine), ["a"]);
    assert!(!engine.poll_batch(), "a third batch went before any answer");
}

#[test]
fn provisional_grant_has_its_entrys_timeout_and_heartbeats_of_its_own_until_one_is_confirmed() {
    let mut engine = engine(100);
    hold(&mut engine, "other", at(0));
    let (slot, deadline) = open(&mut engine, "job");
    engine.start_wait(slot);
    claim(&mut engine, slot, at(1));
    let handed_over = Claimed::HandedOver { token: FencingToken::new(1), counted_from: at(0) };
    engine.handle_reply(Reply::Claim(slot, Ok(handed_over)), at(1));
    engine.poll_acquire(slot, at(1));
    assert_eq!(deadline.get(|| at(1)), Some(at(13) + Duration::from_millis(500)));

    let mut heartbeat = |now| match &requests(&mut engine, now)[..] {
        [Request::Renew(beat, grants, _)] if grants.len() == 1 => *beat,
        other => panic!("{other:?}"),
    };
    heartbeat(at(2));
    let second = heartbeat(at(5));
    let renewed = Renewal::Renewed { counted_from: at(5) };
    engine.handle_reply(Reply::Renew(second, Ok(vec![renewed])), at(5));
    assert_eq!(deadline.get(|| at(5)), Some(at(113)));
}
