//! The options of Dapr's requests that HTTP and gRPC have in common.

use std::time::Duration;

use crate::error::ActorError;
use crate::reminder::FailurePolicy;

/// Dapr's limit. It is half of the default `max-message-size`, so that a body is not accepted on one
/// node and too large to be passed on by another.
pub(crate) const MAX_BODY: usize = 4 << 20;

/// The key of a value's TTL, in its metadata.
pub(crate) const TTL_KEY: &str = "ttlInSeconds";

const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);

/// With less, a reminder that always fails would keep a core busy.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

/// Reads a value's TTL, in seconds. An empty text, 0 and -1 say that it has none.
pub(crate) fn parse_ttl(text: &str) -> Result<Option<u64>, ActorError> {
    if text.is_empty() {
        return Ok(None);
    }
    match text.parse::<i64>() {
        Ok(-1 | 0) => Ok(None),
        Ok(seconds @ 1..) => Ok(Some(seconds.cast_unsigned())),
        _ => Err(ActorError::Invalid(format!("{TTL_KEY} must be a whole number, or -1 for none"))),
    }
}

/// Returns the error for a step of a transaction that is neither of the two kinds.
pub(crate) fn unknown_operation(name: &str) -> ActorError {
    let name: String = name.chars().take(64).collect();
    ActorError::Invalid(format!("the operation {name:?} is neither upsert nor delete"))
}

/// Returns Dapr's policy `drop`.
pub(crate) fn drop_policy() -> FailurePolicy {
    constant_policy(None, Some(0))
}

/// Returns Dapr's policy `constant`.
pub(crate) fn constant_policy(
    interval: Option<Duration>,
    max_retries: Option<u32>,
) -> FailurePolicy {
    let interval = interval.unwrap_or(DEFAULT_INTERVAL).max(SHORTEST_INTERVAL);
    FailurePolicy { interval_ms: interval.as_millis().try_into().unwrap_or(u64::MAX), max_retries }
}
