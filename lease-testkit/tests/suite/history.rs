//! The checker, on histories with something planted in them.

use std::time::Duration;

use lease_testkit::history::{Fault, History, Sharing, Span, Violation};

fn at(second: u64) -> Duration {
    Duration::from_secs(second)
}

fn span(holder: &str, token: u64, from: u64, to: u64) -> Span {
    let lease = "job".to_owned();
    let holder = holder.to_owned();
    let sharing = Sharing::Exclusive;
    Span { lease, holder, sharing, token: Some(token), from: at(from), to: at(to), lost_at: None }
}

fn sound() -> History {
    let other_lease = Span { lease: "other".to_owned(), ..span("a", 1, 0, 60) };
    History {
        period: (at(0), at(60)),
        recovery: Some(at(10)),
        expected: vec!["job".to_owned()],
        spans: vec![span("b", 2, 35, 50), span("a", 1, 1, 10), span("a", 3, 51, 60), other_lease],
        faults: vec![Fault { label: "cut".to_owned(), from: at(5), to: at(30), is_benign: false }],
        ..History::default()
    }
}

fn planted(plant: impl FnOnce(&mut History)) -> Vec<Violation> {
    let mut history = sound();
    plant(&mut history);
    history.check()
}

#[test]
fn sound_history_passes() {
    assert_eq!((sound().check(), sound().longest_gap()), (vec![], at(5)));
}

#[test]
fn overlap_of_one_nanosecond_is_found() {
    let found = planted(|it| it.spans[0].to = at(51) + Duration::from_nanos(1));
    assert!(matches!(&found[..], [Violation::Overlap(a, b)] if a.holder == "b" && b.holder == "a"));
}

#[test]
fn every_grant_inside_a_longer_one_is_found() {
    let found = planted(|it| it.spans.extend([span("c", 3, 40, 41), span("d", 4, 43, 42)]));
    assert_eq!(found.iter().filter(|it| matches!(it, Violation::Overlap(..))).count(), 2);
}

#[test]
fn lone_check_before_a_pause_is_no_overlap() {
    // It was true at some time from 20 to 40, and so perhaps before the grant from 35 on.
    let lone = Span { token: None, ..span("c", 0, 40, 20) };
    assert_eq!(planted(|it| it.spans.push(lone)), []);
}

#[test]
fn token_that_repeats_or_falls_is_found() {
    for token in [1, 2] {
        let found = planted(|it| it.spans[2].token = Some(token));
        assert!(matches!(found[..], [Violation::TokenOrder(..)]));
    }
}

#[test]
fn stuck_lease_is_found() {
    let stuck = |from, gap| vec![Violation::Stuck { lease: "job".to_owned(), from, gap }];
    assert_eq!(planted(|it| it.spans[0].from = at(41)), stuck(at(30), at(11)));
    assert_eq!(
        planted(|it| {
            it.spans[3].to = at(71);
            it.period.1 = at(71);
        }),
        stuck(at(60), at(11))
    );
    assert_eq!(planted(|it| it.spans.clear()), [Violation::NeverHeld("job".to_owned())]);
}

#[test]
fn loss_is_a_violation_only_in_a_benign_fault() {
    assert_eq!(planted(|it| it.spans[1].lost_at = Some(at(10))), []);
    let found = planted(|it| (it.spans[1].lost_at, it.faults[0].is_benign) = (Some(at(10)), true));
    assert!(matches!(found[..], [Violation::NeedlessLoss(..)]));
}

#[test]
fn picture_keeps_names_as_text_and_shows_an_overlap() {
    let mut history = sound();
    assert!(history.timeline().contains("no overlap"));
    history.spans.push(span("<script>&", 9, 55, 58));
    let picture = history.timeline();
    assert!(picture.contains("&lt;script&gt;&amp;") && picture.contains("#d00000"), "{picture}");
}

#[test]
fn holders_of_one_mode_may_overlap_up_to_its_limit_and_no_writer_may() {
    let check = |sharing, others: &[Span]| {
        planted(|history| {
            history.spans[0].token = Some(20);
            history.spans[2].token = Some(30);
            let holders = [span("c", 5, 11, 25), span("d", 4, 12, 22)];
            history.spans.extend(
                holders.into_iter().chain(others.to_vec()).map(|it| Span { sharing, ..it }),
            );
        })
    };
    let third = [span("e", 6, 20, 30)];
    assert_eq!(check(Sharing::Permits(2), &[]), []);
    assert_eq!(check(Sharing::Shared, &third), []);
    assert!(matches!(check(Sharing::Permits(2), &third)[..], [Violation::TooManyHolders(_, 3)]));
    assert!(matches!(
        check(Sharing::Shared, &[span("e", 6, 20, 36)])[..],
        [Violation::Overlap(..)]
    ));
    assert!(matches!(
        check(Sharing::Shared, &[span("e", 21, 20, 30)])[..],
        [Violation::TokenOrder(..)]
    ));
}

#[test]
fn tick_that_started_twice_is_found() {
    let violations = planted(|history| history.ticks = vec![at(2), at(1), at(3), at(2)]);
    assert_eq!(violations, [Violation::TickTwice(at(2))]);
}
