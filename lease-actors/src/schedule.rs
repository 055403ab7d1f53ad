//! When timers and reminders run. Times are in milliseconds since 1970.

use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use lease_core::Error;
use lease_core::backend::{from_unix_millis, to_unix_millis};
use serde::{Deserialize, Serialize};

use crate::duration::parse_span;
use crate::error::ActorError;

/// When a timer or a reminder runs, in Dapr's spellings. By default that is once, at once.
///
/// A duration is written `1h30m` or `PT1H30M`, and a time as in RFC 3339. Days and months are UTC's.
///
/// ```
/// let nightly = lease_actors::Schedule::cron("0 3 * * *").timezone("Europe/Berlin");
/// let hourly_for_a_day = lease_actors::Schedule::due("1h").period("1h").ttl("24h");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Schedule {
    #[serde(skip_serializing_if = "String::is_empty")]
    due_time: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    period: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    ttl: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    timezone: String,
}

impl Schedule {
    /// Creates a schedule with its first run: a time, or a duration from now.
    pub fn due(due_time: impl Into<String>) -> Self {
        Self { due_time: due_time.into(), ..Self::default() }
    }

    /// Creates a schedule that runs at each tick of a [cron expression](lease_core::Schedule).
    pub fn cron(expression: impl Into<String>) -> Self {
        Self::default().period(expression)
    }

    /// Sets the time zone of the cron expression, in place of UTC.
    #[must_use]
    pub fn timezone(self, timezone: impl Into<String>) -> Self {
        Self { timezone: timezone.into(), ..self }
    }

    /// Sets the duration between runs. `R5/PT1M30S` also limits them to five.
    ///
    /// It may be a cron expression instead. The first run is then its first tick from the due time on.
    #[must_use]
    pub fn period(self, period: impl Into<String>) -> Self {
        Self { period: period.into(), ..self }
    }

    /// Sets the end, after which no run falls due: a time, or a duration from the first run.
    #[must_use]
    pub fn ttl(self, ttl: impl Into<String>) -> Self {
        Self { ttl: ttl.into(), ..self }
    }

    /// Returns the due time and the period.
    #[cfg(feature = "sidecar")]
    pub(crate) fn as_written(&self) -> (&str, &str) {
        (&self.due_time, &self.period)
    }

    /// Checks the schedule, and returns its progress before the first run.
    pub(crate) fn start(&self, now: i64) -> Result<Progress, ActorError> {
        let due = parse_time("dueTime", &self.due_time, now)?;
        let (next, runs_left) = match self.ticks()? {
            Some(ticks) => {
                let never = || ActorError::Invalid("the period never fires again".to_owned());
                (tick_after(&ticks, due.max(now) - 1).ok_or_else(never)?, None)
            }
            None => {
                let period = Period::parse(&self.period)
                    .filter(|period| period.is_usable_from(due.max(0)))
                    .ok_or_else(|| {
                        invalid("period", &self.period, "1h30m, R5/PT1M30S or 0 3 * * *")
                    })?;
                (due, period.runs)
            }
        };
        let ends = match self.ttl.as_str() {
            "" => None,
            ttl => Some(parse_time("ttl", ttl, next)?),
        };
        if ends.is_some_and(|ends| ends <= next.max(now)) {
            return Err(ActorError::Invalid("the ttl ends before the first run".to_owned()));
        }
        Ok(Progress { next, runs_left, ends })
    }

    /// Returns what is left after the run that fell due at `progress.next`, and was made at `now`.
    /// Runs that were missed in between are left out, and not counted.
    pub(crate) fn advance(&self, progress: Progress, now: i64) -> Option<Progress> {
        let next = match self.ticks().ok()? {
            Some(ticks) => tick_after(&ticks, now.max(progress.next))?,
            None => Period::parse(&self.period)?.next_run(progress.next, now)?,
        };
        let runs_left = progress.runs_left.map(|runs| runs.saturating_sub(1));
        let is_over = runs_left == Some(0) || progress.ends.is_some_and(|ends| ends <= next);
        (!is_over).then_some(Progress { next, runs_left, ..progress })
    }

    /// Returns the ticks of the period, if that is a cron expression.
    fn ticks(&self) -> Result<Option<lease_core::Schedule>, ActorError> {
        let bad_period = |error: Error| ActorError::Invalid(format!("period: {error}"));
        let period = self.period.trim();
        if !is_cron(period) {
            if self.timezone.is_empty() {
                return Ok(None);
            }
            let problem = "only a cron expression has a time zone";
            return Err(bad_period(Error::InvalidInput(problem.into())));
        }
        let mut ticks: lease_core::Schedule = period.parse().map_err(bad_period)?;
        if !self.timezone.is_empty() {
            ticks = ticks.with_timezone(&self.timezone).map_err(bad_period)?;
        }
        Ok(Some(ticks))
    }
}

/// Says whether a period is meant as a cron expression, valid or not.
///
/// [`lease_core::Schedule`] cannot decide that, because its durations are not Dapr's. It would
/// take `15m` as ticks since 1970, and refuse `R5/PT1M`.
fn is_cron(period: &str) -> bool {
    let has_cron_form = period.contains(['@', '*']) || period.split_whitespace().count() >= 5;
    has_cron_form && Period::parse(period).is_none()
}

fn tick_after(ticks: &lease_core::Schedule, time: i64) -> Option<i64> {
    ticks.next_after(from_unix_millis(time.max(0))?).map(to_unix_millis)
}

/// The field `period`, if it is a duration.
struct Period {
    /// How many runs there are, if that is limited.
    runs: Option<u32>,
    /// The time between two runs. Zero stands for a single run.
    interval: Span,
}

impl Period {
    fn parse(text: &str) -> Option<Self> {
        let (runs, interval) = match text.trim().strip_prefix('R') {
            Some(repetition) => repetition.split_once('/').unwrap_or((repetition, "")),
            None => ("", text),
        };
        let runs = match runs {
            "" => None,
            count => Some(count.parse().ok().filter(|count| *count > 0)?),
        };
        let interval = match parse_span(interval)? {
            // .NET's "never" is minus one millisecond.
            negative if negative.is_negative() => Span::new(),
            short if short.is_positive() && add(0, short) == Some(0) => Span::new().milliseconds(1),
            interval => interval,
        };
        Some(Self { runs, interval })
    }

    /// Returns the first run after `now`, given that one fell due at `last`.
    fn next_run(&self, last: i64, now: i64) -> Option<i64> {
        let interval = self.interval;
        let mut next = add(last, interval).filter(|next| *next > last)?;
        let has_fixed_length = interval.get_years() == 0 && interval.get_months() == 0;
        if has_fixed_length && next <= now {
            let step = next - last;
            next += (now - next) / step * step;
        }
        while next <= now {
            next = add(next, interval).filter(|later| *later > next)?;
        }
        Some(next)
    }

    /// Says whether a second run, if there is one, has a time that can be written.
    fn is_usable_from(&self, first: i64) -> bool {
        self.interval.is_zero() || add(first, self.interval).is_some()
    }
}

fn invalid(field: &str, text: &str, example: &str) -> ActorError {
    let text: String = text.chars().take(64).collect();
    ActorError::Invalid(format!("{field} {text:?} is not valid; write it like {example}"))
}

/// Reads a time, or a duration that counts from `from`.
fn parse_time(field: &str, text: &str, from: i64) -> Result<i64, ActorError> {
    if let Ok(time) = text.trim().parse::<Timestamp>() {
        return Ok(time.as_millisecond());
    }
    let time = parse_span(text).and_then(|span| add(from, span));
    time.ok_or_else(|| invalid(field, text, "1h30m, PT1H30M or 2030-01-01T00:00:00Z"))
}

fn add(time: i64, span: Span) -> Option<i64> {
    let time = Timestamp::from_millisecond(time).ok()?.to_zoned_datetime(TimeZone::UTC);
    Some(time.checked_add(span).ok()?.timestamp().as_millisecond())
}

/// How far a schedule has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Progress {
    #[serde(rename = "next_unix_ms")]
    pub(crate) next: i64,
    /// How many runs are left, the next one included.
    runs_left: Option<u32>,
    #[serde(rename = "ends_unix_ms")]
    pub(crate) ends: Option<i64>,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the seconds of the first ten runs, each made on time.
    fn runs(due: &str, period: &str, ttl: &str) -> Vec<i64> {
        let schedule = Schedule::due(due).period(period).ttl(ttl);
        let runs = std::iter::successors(Some(schedule.start(0).unwrap()), |it| {
            schedule.advance(*it, it.next)
        });
        runs.take(10).map(|progress| progress.next / 1000).collect()
    }

    #[test]
    fn daprs_spellings_are_read() {
        assert_eq!(runs("", "", ""), [0]);
        assert_eq!(runs("1h30m", "0h0m0s0ms0μs", ""), [5400]);
        assert_eq!(runs("0h0m9s0ms", "R3/PT1M30S", ""), [9, 99, 189]);
        assert_eq!(runs("PT10S", "R9/PT3S", "10s"), [10, 13, 16, 19]);
        assert_eq!(runs("1970-01-01T01:00:05+01:00", "1.5s", "1970-01-01T00:00:09Z"), [5, 6, 8]);
        assert_eq!(
            runs("P1D", "R3/P1M", "").iter().map(|it| it / 86400).collect::<Vec<_>>(),
            [1, 32, 60]
        );
        assert_eq!(runs("0", "R/PT1S", "").len(), 10);
        assert_eq!(runs("1.5h30m", "R5", ""), [7200]);
        assert_eq!(runs("-2s", "-1ms", ""), [-2]);
        assert_eq!(runs("P1W1DT", "PT", ""), [8 * 86400]);
        assert_eq!(runs("", "1ns", "3ms").len(), 3);
    }

    #[test]
    fn cron_expression_runs_at_its_ticks() {
        assert_eq!(runs("1s", "0 3 * * *", "49h"), [10_800, 97_200, 183_600]);
        assert_eq!(runs("2h", "@hourly", "90m"), [7200, 10_800]);
        let in_tokyo = Schedule::cron("0 3 * * *").timezone("Asia/Tokyo");
        let first = in_tokyo.start(0).unwrap();
        assert_eq!(first.next, 18 * 3_600_000);
        let late = in_tokyo.advance(first, 100 * 3_600_000).unwrap();
        assert_eq!(late.next, 114 * 3_600_000);

        for (bad, cause) in [
            (Schedule::cron("61 * * * *"), "not a cron expression"),
            (Schedule::cron("0 0 30 2 *"), "never fires"),
            (Schedule::cron("@daily").timezone("Mars/Base"), "not a time zone"),
            (Schedule::default().period("1h").timezone("UTC"), "only a cron expression"),
        ] {
            assert!(bad.start(0).unwrap_err().to_string().contains(cause), "{bad:?}");
        }
    }

    #[test]
    fn missed_runs_become_one() {
        let schedule = Schedule::due("1s").period("R3/PT10S");
        let late = schedule.advance(schedule.start(0).unwrap(), 1_000_000_000_500).unwrap();
        assert_eq!((late.next, late.runs_left), (1_000_000_001_000, Some(2)));
    }

    #[test]
    fn bad_schedules_name_their_field() {
        let huge = "9".repeat(400) + "h";
        for bad in ["soon", "5", "-PT1S", "P99999Y", "2030-01-01", &huge] {
            assert!(
                Schedule::due(bad).start(0).unwrap_err().to_string().starts_with("dueTime"),
                "{bad}"
            );
        }
        for bad in ["R0/PT1S", "R-1/PT1S", "-PT1S", "P19000Y"] {
            let error = Schedule::default().period(bad).start(0).unwrap_err();
            assert!(error.to_string().starts_with("period"), "{bad}");
        }
        assert!(Schedule::due("1h").ttl("1970-01-01T00:00:01Z").start(0).is_err());
    }
}
