//! The time that all processes of this host agree on.

use std::time::Duration;

use lease_core::{Clock, HeartbeatTimeout, Moment};

pub(crate) struct Host {
    /// How far this process's time namespace is ahead of the host, in nanoseconds.
    offset: i64,
}

impl Host {
    pub(crate) fn read() -> Self {
        // A kernel without time namespaces has no such file.
        let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        Self { offset: boottime_offset(&offsets).unwrap_or(0) }
    }

    /// Returns the nanoseconds since the host started.
    pub(crate) fn uptime(&self) -> i64 {
        (Clock::boot().now().as_nanos() as i64).saturating_sub(self.offset)
    }
}

/// Returns how long a record has left, or zero. `now` must be read after the record.
///
/// A heartbeat in the future is from an earlier boot, and so no younger than this one. Any other is
/// taken as it stands, which after a reboot can only delay a takeover. The boot id could not do
/// better: LXC and systemd-nspawn give each container its own, and a live holder would look dead.
pub(crate) fn time_left(timeout: HeartbeatTimeout, beat: i64, now: i64) -> Duration {
    let moment = |nanos: i64| Moment::from_nanos(nanos.max(0) as u64);
    timeout.expiry(moment(if beat <= now { beat } else { 0 })) - moment(now)
}

fn boottime_offset(offsets: &str) -> Option<i64> {
    let line = offsets.lines().find_map(|line| line.strip_prefix("boottime"))?;
    let mut numbers = line.split_whitespace().map(str::parse::<i64>);
    let seconds = numbers.next()?.ok()?;
    let nanos = numbers.next()?.ok()?;
    seconds.checked_mul(1_000_000_000)?.checked_add(nanos)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: i64 = 1_000_000_000;

    #[test]
    fn record_from_an_earlier_boot_expires_one_timeout_into_this_one() {
        let timeout = HeartbeatTimeout::Finite(Duration::from_secs(60));
        let left = |beat, now| time_left(timeout, beat * SECOND, now * SECOND).as_secs();
        assert_eq!([left(9_000, 20), left(9_000, 60), left(9_000, 9_001)], [40, 0, 59]);
    }

    #[test]
    fn time_namespace_offset_is_read() {
        let offsets = "monotonic           5         0\nboottime          -30       250\n";
        assert_eq!(boottime_offset(offsets), Some(-30 * SECOND + 250));
    }
}
