use std::collections::BTreeMap;
use std::time::Duration;

use super::{History, Sharing, Span};

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Violation {
    /// Two grants of one lease were held at once.
    #[error("overlap: {0:?} and {1:?}")]
    Overlap(Span, Span),
    /// A semaphore had this many holders when this grant began.
    #[error("overlap: {1} holders with {0:?}")]
    TooManyHolders(Span, usize),
    /// This tick was started more than once.
    #[error("tick twice: {0:?}")]
    TickTwice(Duration),
    /// The later grant's token is not the higher.
    #[error("token out of order: {0:?}, then {1:?}")]
    TokenOrder(Span, Span),
    /// A lease had no holder for too long.
    #[error("stuck: {lease:?} had no holder for {gap:?} from {from:?}, with no fault on")]
    Stuck {
        /// The lease.
        lease: String,
        /// The end of its last grant, or of the last fault.
        from: Duration,
        /// How long.
        gap: Duration,
    },
    /// A holder lost its lease to a fault that it should have outlasted.
    #[error("needless loss: {1:?}, in {0:?}")]
    NeedlessLoss(String, Span),
    /// One of [`History::expected`] has no span.
    #[error("stuck: nobody ever held {0:?}")]
    NeverHeld(String),
}

impl History {
    /// Returns every broken promise.
    pub fn check(&self) -> Vec<Violation> {
        let leases = self.by_lease();
        let missing = self.expected.iter().filter(|lease| !leases.contains_key(lease.as_str()));
        let mut violations: Vec<_> = missing.cloned().map(Violation::NeverHeld).collect();
        for (lease, spans) in leases {
            let is_exclusive = |span: &&Span| span.sharing == Sharing::Exclusive;
            let (exclusive, others): (Vec<_>, Vec<_>) =
                spans.iter().copied().partition(is_exclusive);
            violations.extend(check_exclusive(&exclusive));
            violations.extend(others.iter().filter_map(|span| check_shared(span, &spans)));
            let too_long = |(_, gap): &(_, _)| self.recovery.is_some_and(|limit| *gap > limit);
            let stuck = |(from, gap)| Violation::Stuck { lease: lease.to_owned(), from, gap };
            violations.extend(self.gaps(&spans).into_iter().filter(too_long).map(stuck));
        }
        for span in &self.spans {
            let fault = self.faults.iter().rfind(|fault| Some(fault.from) <= span.lost_at);
            if let Some(fault) = fault.filter(|fault| fault.is_benign) {
                violations.push(Violation::NeedlessLoss(fault.label.clone(), span.clone()));
            }
        }
        let mut ticks = self.ticks.clone();
        ticks.sort_unstable();
        let repeats = ticks.windows(2).filter(|pair| pair[0] == pair[1]);
        violations.extend(repeats.map(|pair| Violation::TickTwice(pair[0])));
        violations
    }

    /// Returns the longest that a lease was without a holder while no fault was on.
    pub fn longest_gap(&self) -> Duration {
        let gaps = self.by_lease().into_values().flat_map(|spans| self.gaps(&spans));
        gaps.map(|(_, gap)| gap).max().unwrap_or_default()
    }

    fn by_lease(&self) -> BTreeMap<&str, Vec<&Span>> {
        let mut spans: Vec<_> = self.spans.iter().collect();
        spans.sort_by_key(|span| span.from);
        let mut leases = BTreeMap::<_, Vec<_>>::new();
        for span in spans {
            leases.entry(&*span.lease).or_default().push(span);
        }
        leases
    }

    /// Returns the start and length of each part of the period that has neither a holder nor a
    /// fault.
    fn gaps(&self, spans: &[&Span]) -> Vec<(Duration, Duration)> {
        let (mut covered, end) = self.period;
        let faults = self.faults.iter().map(|fault| (fault.from, fault.to));
        let mut busy: Vec<_> =
            spans.iter().map(|span| (span.from, span.to)).chain(faults).collect();
        busy.sort();
        let mut gaps = Vec::new();
        for (from, to) in busy.into_iter().chain([(end, end)]) {
            gaps.push((covered, from.min(end).saturating_sub(covered)));
            covered = covered.max(from).max(to);
        }
        gaps
    }
}

/// Says whether two grants were certainly held at once. A lone check fell somewhere between `to` and
/// `from`.
fn overlap(one: &Span, other: &Span) -> bool {
    one.from <= other.to && one.to >= other.from
}

/// Says whether `later` certainly came after `earlier`, and has no higher token.
fn is_out_of_order(earlier: &Span, later: &Span) -> bool {
    later.token.is_some() && later.token <= earlier.token && earlier.from <= later.to
}

/// Checks the exclusive spans of one lease, which are in order of their starts.
fn check_exclusive(spans: &[&Span]) -> Vec<Violation> {
    let mut violations = Vec::new();
    let Some(mut latest) = spans.first().copied() else { return violations };
    for pair in spans.windows(2) {
        let before = pair[0];
        let span = pair[1];
        latest = std::cmp::max_by_key(latest, before, |span| span.to);
        if overlap(latest, span) {
            violations.push(Violation::Overlap(latest.clone(), span.clone()));
        } else if is_out_of_order(before, span) {
            violations.push(Violation::TokenOrder(before.clone(), span.clone()));
        }
    }
    violations
}

/// Checks a span that is not exclusive against all those of its lease.
fn check_shared(span: &Span, all: &[&Span]) -> Option<Violation> {
    let holders = all.iter().filter(|other| (other.from..=other.to).contains(&span.from)).count();
    if matches!(span.sharing, Sharing::Permits(limit) if holders > limit) {
        return Some(Violation::TooManyHolders(span.clone(), holders));
    }
    all.iter().filter(|other| other.sharing != span.sharing).find_map(|&other| {
        let (earlier, later) = if other.from < span.from { (other, span) } else { (span, other) };
        match overlap(earlier, later) {
            true => Some(Violation::Overlap(earlier.clone(), later.clone())),
            false if is_out_of_order(earlier, later) => {
                Some(Violation::TokenOrder(earlier.clone(), later.clone()))
            }
            false => None,
        }
    })
}
