//! Spans, and the id that ties together those of one call on every node.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A trace id as in W3C Trace Context: 128 bits, shown in hex.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TraceId(u64, u64);

impl TraceId {
    pub(crate) fn random() -> Self {
        Self(fastrand::u64(1..), fastrand::u64(..))
    }

    /// Reads the id in a `traceparent` header: `00-TRACE-PARENT-FLAGS`.
    #[cfg(feature = "http")]
    pub(crate) fn from_traceparent(header: &str) -> Option<Self> {
        let hex = header.split('-').nth(1).filter(|hex| hex.len() == 32)?;
        let id = u128::from_str_radix(hex, 16).ok().filter(|id| *id != 0)?;
        Some(Self((id >> 64) as u64, id as u64))
    }
}

impl fmt::Display for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}{:016x}", self.0, self.1)
    }
}

/// Makes a span at the level `INFO`, if a subscriber wants it. Without that check, `tracing` would
/// offer the span to the `log` crate on every call.
macro_rules! span {
    ($($arguments:tt)*) => {
        if tracing::span_enabled!(tracing::Level::INFO) {
            tracing::info_span!($($arguments)*)
        } else {
            tracing::Span::none()
        }
    };
}

pub(crate) use span;
