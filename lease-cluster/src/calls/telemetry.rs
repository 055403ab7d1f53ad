//! The metrics of the calls that one node makes to a singleton or a group.

use std::time::Duration;

use metrics::{Counter, Histogram, Label, counter, histogram};

use crate::transport::CallError;

pub(super) struct CallMetrics {
    target: String,
    answered: Counter,
    forward_duration: Histogram,
}

impl CallMetrics {
    /// Creates the metrics for the namespace with this prefix.
    pub(super) fn new(prefix: &str) -> Self {
        let target = prefix.trim_end_matches('/').to_owned();
        Self {
            answered: calls(&target, "answered"),
            forward_duration: histogram!("lease_call_forward_seconds", "target" => target.clone()),
            target,
        }
    }

    pub(super) fn count<R>(&self, result: &Result<R, CallError>) {
        let outcome = match result {
            Ok(_) => return self.answered.increment(1),
            Err(CallError::Busy(_)) => "busy",
            Err(CallError::NoHost(_)) => "no_host",
            Err(CallError::TooLarge(_) | CallError::Refused(_)) => "refused",
            Err(CallError::Timeout) => "timeout",
            Err(CallError::InDoubt(_)) => "in_doubt",
        };
        calls(&self.target, outcome).increment(1);
    }

    /// Records the whole time of a call that this node could not start by itself at once.
    pub(super) fn forwarded(&self, took: Duration) {
        self.forward_duration.record(took);
    }
}

fn calls(target: &str, outcome: &'static str) -> Counter {
    let labels = vec![Label::new("target", target.to_owned()), Label::new("outcome", outcome)];
    counter!("lease_calls_total", labels)
}
