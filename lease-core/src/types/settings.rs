//! The timing of a lease.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use humantime::format_duration;

use super::clock::Moment;
use super::error::{Error, Result};
use super::mode::Mode;
use super::names::{LeaseName, OwnerName};

/// Keeps every sum of durations far from overflow, and within what the stores accept.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 60 * 60);

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

/// No entry in a queue outlives its last renewal by more.
pub(crate) const LONGEST_ENTRY_TIMEOUT: Duration = Duration::from_secs(15);

/// Reads a duration as people type it: `90s`, `2 minutes`, `1.5s`, `500 ms`. The most is 365 days.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let text = text.trim();
    let invalid = |message: String| Err(Error::Config(message.into()));
    // The parser panics when a sum of parts overflows.
    let is_huge = |number: &str| number.bytes().filter(u8::is_ascii_digit).count() > 11;
    if text.len() > 64 || text.split(char::is_alphabetic).any(is_huge) {
        return invalid("the duration is longer than the limit of 365 days".to_owned());
    }
    // In lower case, so that `5M` is five minutes and not five months.
    match humantime::parse_duration(&text.to_lowercase()) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => invalid(format!("{text:?} is longer than the limit of 365 days")),
        Err(_) if text.parse::<f64>().is_ok_and(|n| n.is_finite() && n >= 0.0) => {
            invalid(format!("{text} needs a unit, such as \"{text}s\" or \"{text}ms\""))
        }
        Err(_) => invalid(format!(
            "{text:?} is not a duration; write it like \"90s\", \"1.5s\" or \"2 minutes\""
        )),
    }
}

/// The TTL: how long a lease outlives its last heartbeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeartbeatTimeout {
    /// The lease expires this long after its last heartbeat.
    Finite(Duration),
    /// The lease stays until it is released, evicted or reclaimed.
    Infinite,
}

impl HeartbeatTimeout {
    /// Returns the duration, unless it is infinite.
    pub fn finite(self) -> Option<Duration> {
        match self {
            Self::Finite(duration) => Some(duration),
            Self::Infinite => None,
        }
    }

    /// Returns the duration, or the default of 120s where it is infinite.
    pub fn finite_or_default(self) -> Duration {
        self.finite().unwrap_or(DEFAULT_TIMEOUT)
    }

    /// Returns the longer of the two.
    pub(crate) fn max(self, other: Self) -> Self {
        self.finite().zip(other.finite()).map(|(one, other)| one.max(other)).into()
    }

    /// Returns when others may take a lease whose last heartbeat counts from `heartbeat`.
    pub fn expiry(self, heartbeat: Moment) -> Moment {
        self.finite().map_or(Moment::NEVER, |timeout| heartbeat + timeout)
    }

    /// Returns the holder's deadline: 0.9 of the TTL after `heartbeat`. The last tenth covers clocks
    /// that tick 5% apart, and leaves as much again for the holder's work to be stopped.
    pub(crate) fn deadline(self, heartbeat: Moment) -> Moment {
        self.finite().map_or(Moment::NEVER, |timeout| heartbeat + timeout / 10 * 9)
    }
}

impl From<Option<Duration>> for HeartbeatTimeout {
    fn from(duration: Option<Duration>) -> Self {
        duration.map_or(Self::Infinite, Self::Finite)
    }
}

impl FromStr for HeartbeatTimeout {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.trim().eq_ignore_ascii_case("infinite") {
            return Ok(Self::Infinite);
        }
        parse_duration(text).map(Self::Finite)
    }
}

impl fmt::Display for HeartbeatTimeout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Finite(duration) => format_duration(*duration).fmt(f),
            Self::Infinite => f.write_str("infinite"),
        }
    }
}

/// The timing of a configuration block, with defaults filled in and checked against each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeoutSettings {
    heartbeat_timeout: HeartbeatTimeout,
    heartbeat_interval: Duration,
    operation_timeout: Duration,
    stop_grace: Duration,
}

impl TimeoutSettings {
    /// Checks a timing. Each `None` takes its default. The error is a sentence for the block to put
    /// in context.
    pub(crate) fn new(
        heartbeat_timeout: Option<HeartbeatTimeout>,
        heartbeat_interval: Option<Duration>,
        operation_timeout: Option<Duration>,
        stop_grace: Option<Duration>,
    ) -> Result<Self, String> {
        let heartbeat_timeout = heartbeat_timeout.unwrap_or(Some(DEFAULT_TIMEOUT).into());
        let tenth = heartbeat_timeout.finite_or_default() / 10;
        let settings = Self {
            heartbeat_timeout,
            heartbeat_interval: heartbeat_interval.unwrap_or(tenth),
            operation_timeout: operation_timeout.unwrap_or(Duration::from_secs(5)),
            stop_grace: stop_grace.unwrap_or(tenth),
        };
        settings.check().map(|()| settings)
    }

    fn check(&self) -> Result<(), String> {
        let timeout = self.heartbeat_timeout;
        let interval = self.heartbeat_interval;
        let floors = [
            ("heartbeat-timeout", timeout.finite().unwrap_or(LONGEST), 100),
            ("heartbeat-interval", interval, 1),
            ("lease-operation-timeout", self.operation_timeout(), 1),
        ];
        for (key, value, least) in floors {
            if value < Duration::from_millis(least) {
                return Err(format!("`{key}` must be at least {least}ms"));
            }
        }
        if timeout.finite().is_some_and(|timeout| interval * 2 >= timeout) {
            return Err(format!(
                "`heartbeat-interval` ({}) must be under half of `heartbeat-timeout` ({timeout})",
                format_duration(interval)
            ));
        }
        if self.heartbeat_window().is_zero() {
            return Err(format!(
                "`stop-grace` ({}) plus `heartbeat-interval` ({}) must be under 0.9 of \
                 `heartbeat-timeout` ({timeout}), or work would be told to stop between heartbeats",
                format_duration(self.stop_grace()),
                format_duration(interval)
            ));
        }
        Ok(())
    }

    /// Returns the time from a heartbeat falling due to the wind-down signal, if none succeeds.
    pub(crate) fn heartbeat_window(&self) -> Duration {
        let start = Moment::from_nanos(0);
        let wind_down = self.heartbeat_timeout.deadline(start) - self.stop_grace();
        wind_down - (start + self.heartbeat_interval())
    }

    /// Returns `heartbeat-timeout`: how long a lease outlives its last heartbeat.
    pub fn heartbeat_timeout(&self) -> HeartbeatTimeout {
        self.heartbeat_timeout
    }

    /// Returns how long an entry in a queue outlives its last renewal: the TTL, or 15s if that is
    /// less.
    pub fn entry_timeout(&self) -> Duration {
        self.heartbeat_timeout.finite_or_default().min(LONGEST_ENTRY_TIMEOUT)
    }

    /// Returns `heartbeat-interval`: the time between heartbeats.
    pub fn heartbeat_interval(&self) -> Duration {
        self.heartbeat_interval
    }

    /// Returns `lease-operation-timeout`: the longest that an acquire, a release or a look-up
    /// takes.
    pub fn operation_timeout(&self) -> Duration {
        self.operation_timeout
    }

    /// Returns `stop-grace`: how long before the deadline a guard signals work to wind down.
    pub fn stop_grace(&self) -> Duration {
        self.stop_grace
    }
}

/// What one lease instance was made from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LeaseSettings {
    /// The lease's name.
    pub name: LeaseName,
    /// The owner that this instance acquires for.
    pub owner: OwnerName,
    /// Whether it holds alone, shares the name, or takes a permit.
    pub mode: Mode,
    /// The timing of its configuration block.
    pub timeouts: TimeoutSettings,
    /// `reclaim`: whether a holder with this owner name is known to be dead, and is replaced.
    pub reclaim: bool,
}
