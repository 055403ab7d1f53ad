//! Times as records store them.

use std::time::{Duration, SystemTime};

use crate::HeartbeatTimeout;

/// A wall-clock time as records store it: milliseconds since 1970.
pub fn to_unix_millis(time: SystemTime) -> i64 {
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    i64::try_from(since_epoch.as_millis()).unwrap_or(i64::MAX)
}

/// The reverse of [`to_unix_millis`]. A time outside the years 1970 to 9999 is unknown.
pub fn from_unix_millis(millis: i64) -> Option<SystemTime> {
    const YEAR_10000: u64 = 253_402_300_800_000;
    let millis = u64::try_from(millis).ok().filter(|millis| *millis < YEAR_10000)?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis))
}

impl HeartbeatTimeout {
    /// The timeout as records store it: milliseconds, rounded up, or `None` if it is infinite.
    pub fn to_millis(self) -> Option<i64> {
        let millis = self.finite()?.as_nanos().div_ceil(1_000_000);
        Some(i64::try_from(millis).unwrap_or(i64::MAX))
    }

    /// The reverse of [`to_millis`](Self::to_millis). It gives `None` for a number below one.
    pub fn from_millis(millis: Option<i64>) -> Option<Self> {
        let Some(millis) = millis else { return Some(Self::Infinite) };
        let millis = u64::try_from(millis).ok().filter(|millis| *millis > 0)?;
        Some(Self::Finite(Duration::from_millis(millis)))
    }
}
