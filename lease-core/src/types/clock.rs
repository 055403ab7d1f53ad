//! The clock that deadlines are measured on.

use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime};

/// An instant on a [`Clock`]. Sums and differences saturate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Moment(u64);

impl Moment {
    /// Later than any reading: the deadline of a lease with an infinite timeout.
    pub const NEVER: Self = Self(u64::MAX);

    /// Returns the instant this many nanoseconds after the clock's zero.
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// Returns the nanoseconds since the clock's zero.
    pub const fn as_nanos(self) -> u64 {
        self.0
    }
}

fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(duration)))
    }
}

impl Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// A monotonic clock. No wall clock ever decides who holds a lease.
#[derive(Clone, Copy, Debug)]
pub struct Clock(Source);

#[derive(Clone, Copy, Debug)]
enum Source {
    Boot,
    Tokio {
        zero: tokio::time::Instant,
        /// The wall clock then, as nanoseconds since 1970.
        wall_zero: u64,
    },
    #[cfg(test)]
    Simulated,
}

#[cfg(test)]
thread_local! {
    static SIMULATED: std::cell::Cell<Moment> = const { std::cell::Cell::new(Moment(0)) };
}

#[cfg(test)]
impl Clock {
    /// Returns a clock that shows whatever this thread last gave to [`simulate`](Self::simulate).
    pub(crate) fn simulated() -> Self {
        Self(Source::Simulated)
    }

    pub(crate) fn simulate(now: Moment) {
        SIMULATED.set(now);
    }
}

impl Clock {
    /// Returns the clock of the time since the host started, suspends included. On Unix, all
    /// processes read the same value.
    pub const fn boot() -> Self {
        Self(Source::Boot)
    }

    /// Returns a clock that follows `tokio::time::pause`. It may stand still through a suspend, so
    /// it is only for stores inside this process.
    pub fn tokio() -> Self {
        let wall_zero = nanos(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        Self(Source::Tokio { zero: tokio::time::Instant::now(), wall_zero })
    }

    /// Returns the current time on this clock.
    #[inline]
    pub fn now(&self) -> Moment {
        match self.0 {
            Source::Boot => since_boot(),
            Source::Tokio { zero, .. } => Moment(nanos(zero.elapsed())),
            #[cfg(test)]
            Source::Simulated => SIMULATED.get(),
        }
    }

    /// Returns the time on the wall clock that goes with this one.
    pub(crate) fn wall(&self) -> SystemTime {
        let zero = match self.0 {
            Source::Boot => return SystemTime::now(),
            Source::Tokio { wall_zero, .. } => wall_zero,
            #[cfg(test)]
            Source::Simulated => 0,
        };
        SystemTime::UNIX_EPOCH + Duration::from_nanos(zero + self.now().0)
    }

    /// Returns how long to sleep before looking again whether `moment` has come.
    pub(crate) fn sleep_towards(&self, moment: Moment) -> Duration {
        match self.0 {
            // Tokio's timers stand still through a suspend; short sleeps notice one soon after.
            Source::Boot => (moment - self.now()).min(Duration::from_millis(250)),
            _ => moment - self.now(),
        }
    }
}

#[cfg(unix)]
#[inline]
fn since_boot() -> Moment {
    use rustix::time::{ClockId, clock_gettime};

    #[cfg(any(target_os = "linux", target_os = "android"))]
    let time = clock_gettime(ClockId::Boottime);
    // On Apple's systems this is the clock that runs on through sleep.
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    let time = clock_gettime(ClockId::Monotonic);
    Moment(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

#[cfg(not(unix))]
fn since_boot() -> Moment {
    use std::sync::LazyLock;
    use std::time::Instant;

    static ZERO: LazyLock<Instant> = LazyLock::new(Instant::now);
    Moment(nanos(ZERO.elapsed()))
}
