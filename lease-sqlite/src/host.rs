//! The time that all processes of this host agree on.

use std::io;
use std::time::Duration;

use lease_core::{Clock, HeartbeatTimeout, Moment};

pub(crate) struct Host {
    pub(crate) boot_id: String,
    /// How far this process's time namespace is ahead of the host, in nanoseconds.
    offset: i64,
}

impl Host {
    #[cfg(target_os = "linux")]
    pub(crate) fn read() -> io::Result<Self> {
        use std::fs::read_to_string;

        let boot_id = read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned();
        // A kernel without time namespaces has no such file.
        let offsets = read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        Ok(Self { boot_id, offset: boottime_offset(&offsets).unwrap_or(0) })
    }

    /// Without a boot id, a record from an earlier boot is taken for at most one timeout younger
    /// than it is. That delays a takeover and is safe.
    #[cfg(not(target_os = "linux"))]
    pub(crate) fn read() -> io::Result<Self> {
        Ok(Self { boot_id: String::new(), offset: 0 })
    }

    /// Nanoseconds since the host started.
    pub(crate) fn uptime(&self) -> i64 {
        (Clock::boot().now().as_nanos() as i64).saturating_sub(self.offset)
    }

    /// How long a record has left, or zero. `now` must be read after the record.
    pub(crate) fn time_left(
        &self,
        timeout: HeartbeatTimeout,
        boot_id: &str,
        beat: i64,
        now: i64,
    ) -> Duration {
        // A heartbeat from an earlier boot is no younger than this boot.
        let beat = if boot_id == self.boot_id && beat <= now { beat } else { 0 };
        let moment = |nanos: i64| Moment::from_nanos(nanos.max(0) as u64);
        timeout.expiry(moment(beat)) - moment(now)
    }
}

#[cfg(target_os = "linux")]
fn boottime_offset(offsets: &str) -> Option<i64> {
    let line = offsets.lines().find_map(|line| line.strip_prefix("boottime"))?;
    let mut numbers = line.split_whitespace().map(str::parse::<i64>);
    let (seconds, nanos) = (numbers.next()?.ok()?, numbers.next()?.ok()?);
    seconds.checked_mul(1_000_000_000)?.checked_add(nanos)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: i64 = 1_000_000_000;

    #[test]
    fn record_from_an_earlier_boot_expires_one_timeout_into_this_one() {
        let host = Host { boot_id: "new".into(), offset: 0 };
        let timeout = HeartbeatTimeout::Finite(Duration::from_secs(60));
        let left =
            |boot, beat, now| host.time_left(timeout, boot, beat * SECOND, now * SECOND).as_secs();
        assert_eq!(left("old", 9_000, 20), 40);
        assert_eq!(left("old", 9_000, 9_001), 0);
        assert_eq!(left("new", 9_000, 9_001), 59);
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn time_namespace_offset_is_read() {
        let offsets = "monotonic           5         0\nboottime          -30       250\n";
        assert_eq!(boottime_offset(offsets), Some(-30 * SECOND + 250));
    }
}
