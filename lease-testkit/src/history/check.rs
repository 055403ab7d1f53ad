use std::collections::BTreeMap;
use std::time::Duration;

use super::{History, Span};

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Violation {
    /// Two grants of one lease were held at once.
    #[error("overlap: {0:?} and {1:?}")]
    Overlap(Span, Span),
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
            let mut latest = spans[0];
            for pair in spans.windows(2) {
                let before = pair[0];
                let span = pair[1];
                latest = std::cmp::max_by_key(latest, before, |span| span.to);
                // A lone check fell somewhere between `to` and `from`.
                if span.from <= latest.to && span.to >= latest.from {
                    violations.push(Violation::Overlap(latest.clone(), span.clone()));
                } else if span.token.is_some()
                    && span.token <= before.token
                    && before.from <= span.to
                {
                    violations.push(Violation::TokenOrder(before.clone(), span.clone()));
                }
            }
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
