//! When a recurring job is due.

use std::str::FromStr;
use std::time::{Duration, SystemTime};

use croner::parser::{CronParser, FixedTimeRule};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use super::error::{Error, Result};
use super::settings::parse_duration;

const MAX_BYTES: usize = 512;
const SHORTEST_PERIOD: Duration = Duration::from_millis(100);

/// As durations, these would drift through the calendar. `M` is refused with them: it would be a minute.
const CALENDAR_UNITS: [&str; 7] = ["month", "months", "y", "yr", "yrs", "year", "years"];

const CRON_FORM: &str = "write a minute (0-59), an hour (0-23), a day (1-31), a month (1-12) and a \
                         weekday (0-7), with no command or time zone, or else a duration such as 5m";

/// The times at which a job is due. Each is a **tick**.
///
/// It is parsed from one of these:
///
/// - A cron expression, such as `0 3 * * *` or `@hourly`. With six fields, the first is the second. It
///   is in UTC unless it gets a [time zone](Self::with_timezone).
/// - A duration, such as `15m`, whose ticks are its multiples since 1970.
///
/// # Examples
///
/// ```
/// use std::time::{Duration, SystemTime};
///
/// let nightly = "0 3 * * *".parse::<lease_core::Schedule>()?.with_timezone("Asia/Tokyo")?;
/// let first = nightly.next_after(SystemTime::UNIX_EPOCH);
/// assert_eq!(first, Some(SystemTime::UNIX_EPOCH + Duration::from_secs(18 * 3600)));
/// # Ok::<(), lease_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Schedule(Kind);

#[derive(Clone, Debug)]
enum Kind {
    /// In milliseconds.
    Every(u64),
    Cron(Box<croner::Cron>, TimeZone),
}

fn invalid(problem: String) -> Error {
    Error::InvalidInput(problem.into())
}

impl Schedule {
    /// Reads the cron expression in a time zone, such as `Europe/Berlin`.
    ///
    /// On the days when its clocks change, a fixed time is due once: a repeated one at its first pass,
    /// and a skipped one when the gap ends.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidInput`] if there is no such zone, or the schedule is a duration.
    pub fn with_timezone(self, name: &str) -> Result<Self> {
        let Kind::Cron(cron, _) = self.0 else {
            let problem = "a duration counts from 1970 and has no time zone; use a cron expression";
            return Err(invalid(problem.to_owned()));
        };
        match TimeZone::get(name.trim()) {
            Ok(zone) if !zone.is_unknown() => Ok(Self(Kind::Cron(cron, zone))),
            _ => Err(invalid(format!("{name:?} is not a time zone, such as \"Europe/Berlin\""))),
        }
    }

    /// Returns the first tick after `time`, if there is one.
    pub fn next_after(&self, time: SystemTime) -> Option<SystemTime> {
        match &self.0 {
            Kind::Every(period) => {
                self.latest_at(time)?.checked_add(Duration::from_millis(*period))
            }
            Kind::Cron(cron, zone) => {
                let next = cron.find_next_occurrence(&whole_second(time, zone)?, false);
                system_time(&next.ok()?)
            }
        }
    }

    /// Returns the last tick that is no later than `time`, if there is one.
    pub fn latest_at(&self, time: SystemTime) -> Option<SystemTime> {
        match &self.0 {
            Kind::Every(period) => {
                let millis = time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_millis() as u64;
                Some(SystemTime::UNIX_EPOCH + Duration::from_millis(millis - millis % period))
            }
            Kind::Cron(cron, zone) => {
                let latest = cron.find_previous_occurrence(&whole_second(time, zone)?, true);
                system_time(&latest.ok()?)
            }
        }
    }

    fn parse_cron(text: &str) -> Result<Self> {
        let parser = CronParser::builder()
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            // Such as `0/15`, which other schedulers take.
            .sloppy_ranges(true)
            .build();
        let malformed =
            |error| invalid(format!("{text:?} is not a cron expression ({error}); {CRON_FORM}"));
        let cron = parser.parse(text).map_err(malformed)?;
        let schedule = Self(Kind::Cron(Box::new(cron), TimeZone::UTC));
        match schedule.next_after(SystemTime::UNIX_EPOCH) {
            Some(_) => Ok(schedule),
            None => Err(invalid(format!("the schedule {text:?} never fires"))),
        }
    }

    fn parse_period(text: &str) -> Result<Self> {
        let is_calendar_unit =
            |unit: &str| unit == "M" || CALENDAR_UNITS.contains(&&*unit.to_lowercase());
        if text.split(|it: char| !it.is_alphabetic()).any(is_calendar_unit) {
            return Err(invalid(format!(
                "the schedule {text:?} seems to count months or years; use a cron expression such as \
                 @monthly, or `m` for minutes"
            )));
        }
        let neither = |error| invalid(format!("the schedule is no cron expression, and {error}"));
        let period = parse_duration(text).map_err(neither)?;
        if period < SHORTEST_PERIOD || !period.subsec_nanos().is_multiple_of(1_000_000) {
            return Err(invalid(format!(
                "the schedule {text:?} must be 100 or more whole milliseconds"
            )));
        }
        Ok(Self(Kind::Every(period.as_millis() as u64)))
    }
}

fn whole_second(time: SystemTime, zone: &TimeZone) -> Option<ZonedDateTime> {
    let second = time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs().try_into().ok()?;
    Some(Timestamp::from_second(second).ok()?.to_zoned_datetime(zone.clone()))
}

fn system_time(time: &ZonedDateTime) -> Option<SystemTime> {
    let seconds = time.timestamp().as_second().try_into().ok()?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds))
}

impl FromStr for Schedule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.len() > MAX_BYTES {
            return Err(invalid(format!("the schedule is longer than {MAX_BYTES} bytes")));
        }
        let has_five_fields = text.split_whitespace().count() >= 5;
        match text.contains(['*', '@']) || (has_five_fields && parse_duration(text).is_err()) {
            true => Self::parse_cron(text),
            false => Self::parse_period(text),
        }
    }
}

#[cfg(test)]
mod tests {
    use humantime::{format_rfc3339, parse_rfc3339};

    use super::*;

    /// Returns the ticks of one day from `start`. A host that looks every minute must find the same
    /// ones as a host that sleeps from each to the next.
    fn ticks(schedule: &Schedule, start: &str) -> Vec<String> {
        let start = parse_rfc3339(start).unwrap();
        let end = start + Duration::from_secs(86_400);
        let next = |time: &SystemTime| schedule.next_after(*time);
        let by_sleeping: Vec<_> =
            std::iter::successors(next(&start), next).take_while(|it| *it <= end).collect();
        let minutes = (0..=1440).map(|minute| start + Duration::from_millis(minute * 60_000 + 700));
        let mut by_looking: Vec<_> =
            minutes.filter_map(|it| schedule.latest_at(it)).filter(|it| *it > start).collect();
        by_looking.dedup();
        assert_eq!(by_looking, by_sleeping);
        by_sleeping
            .iter()
            .map(|tick| format_rfc3339(*tick).to_string()[11..16].to_owned())
            .collect()
    }

    fn in_berlin(text: &str) -> Schedule {
        text.parse::<Schedule>().unwrap().with_timezone("Europe/Berlin").unwrap()
    }

    #[test]
    fn fixed_time_is_due_once_on_the_days_when_the_clocks_change() {
        let spring = "2027-03-27T22:00:00Z";
        let autumn = "2027-10-30T22:00:00Z";
        assert_eq!(ticks(&in_berlin("30 2 * * *"), spring), ["01:00"]);
        assert_eq!(ticks(&in_berlin("30 2 * * *"), autumn), ["00:30"]);
        assert_eq!(ticks(&in_berlin("30 2,14 * * *"), spring), ["01:00", "12:30"]);
        assert_eq!(ticks(&in_berlin("30 2,14 * * *"), autumn), ["00:30", "13:30"]);
        assert_eq!(ticks(&in_berlin("10,50 2 * * *"), autumn), ["00:10", "00:50"]);
        for day in [spring, autumn] {
            assert_eq!(ticks(&in_berlin("*/30 * * * *"), day).len(), 48);
        }
    }

    #[test]
    fn schedule_is_read_as_people_type_it() {
        let day = "2027-01-04T00:00:00Z";
        for text in
            ["0 3 * * *", " 0\t3  * * MON\r\n", "0 0 3 * * ?", "0 3 4 1 1", "0\u{a0}3 * * *"]
        {
            assert_eq!(ticks(&text.parse().unwrap(), day), ["03:00"], "{text:?}");
        }
        for text in ["8h", "8 hours", "0 0/8 * * *", "7h 59m 58s 1000ms 1000ms"] {
            assert_eq!(ticks(&text.parse().unwrap(), day), ["08:00", "16:00", "00:00"], "{text:?}");
        }
        assert_eq!(ticks(&"@daily".parse().unwrap(), day), ["00:00"]);
    }

    #[test]
    fn bad_schedule_or_zone_gets_an_error_that_names_the_cause() {
        for (text, cause) in [
            ("", "not a duration"),
            ("5", "needs a unit"),
            ("0s", "100 or more"),
            ("1M", "@monthly"),
            ("1 Month", "@monthly"),
            ("1y", "@monthly"),
            ("* * * *", "not a cron expression"),
            ("61 * * * *", "minute (0-59)"),
            ("*/0 * * * *", "not a cron expression"),
            ("@reboot", "not supported"),
            ("0 0 30 2 *", "never fires"),
            (&"1,".repeat(300), "512 bytes"),
        ] {
            let error = text.parse::<Schedule>().unwrap_err();
            assert!(matches!(error, Error::InvalidInput(_)), "{error:?}");
            assert!(error.to_string().contains(cause), "{text:?}: {error}");
        }
        for (text, zone) in [
            ("@daily", "Mars/Base"),
            ("@daily", "../UTC"),
            ("@daily", "Etc/Unknown"),
            ("1d", "UTC"),
        ] {
            let error = text.parse::<Schedule>().unwrap().with_timezone(zone).unwrap_err();
            assert!(error.to_string().contains("time zone"), "{error}");
        }
    }
}
