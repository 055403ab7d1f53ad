use std::fmt;
use std::time::Duration;

use crate::server::Store;

#[derive(Default)]
pub(crate) struct Report {
    rows: Vec<Row>,
    /// For the chart.
    pub(crate) handovers: Vec<(Store, &'static str, Duration)>,
}

struct Row {
    cells: [String; 3],
    /// How many times as long as its peer or floor it takes, if it has one.
    gap: Option<f64>,
    is_met: bool,
}

impl Report {
    /// Adds a row for a figure that is not compared with another.
    pub(crate) fn add(
        &mut self,
        what: impl ToString,
        measured: String,
        target: impl ToString,
        is_met: bool,
    ) {
        self.push(Row {
            cells: [what.to_string(), measured, target.to_string()],
            gap: None,
            is_met,
        });
    }

    /// Adds a row for a time beside another. With a `limit`, it must be at most so many times that.
    pub(crate) fn ratio(
        &mut self,
        what: impl ToString,
        ours: Duration,
        (name, base): (&str, Duration),
        limit: impl Into<Option<f64>>,
    ) {
        let limit = limit.into();
        let ratio = ours.div_duration_f64(base);
        let measured = format!("{}, {ratio:.2}× {name} ({})", shown(ours), shown(base));
        self.push(Row {
            cells: [what.to_string(), measured, shown_factor(limit)],
            gap: Some(ratio),
            is_met: limit.is_none_or(|limit| ratio <= limit),
        });
    }

    /// Adds a row for a rate beside another. With `least`, it must be at least so many times that.
    pub(crate) fn rate(
        &mut self,
        what: impl ToString,
        ours: f64,
        (name, base): (&str, f64),
        least: impl Into<Option<f64>>,
    ) {
        let least = least.into();
        let ratio = ours / base;
        let measured = format!("{ours:.0} a second, {ratio:.2}× {name} ({base:.0})");
        self.push(Row {
            cells: [what.to_string(), measured, shown_factor(least)],
            gap: Some(ratio.recip()),
            is_met: least.is_none_or(|least| ratio >= least),
        });
    }

    fn push(&mut self, row: Row) {
        eprintln!("{row}");
        self.rows.push(row);
    }

    pub(crate) fn meets_every_target(&self) -> bool {
        self.rows.iter().all(|row| row.is_met)
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "| {} | {} |", self.cells.join(" | "), if self.is_met { "yes" } else { "**no**" })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| what | measured | target | met |\n| --- | --- | --- | --- |")?;
        let mut rows = Vec::from_iter(&self.rows);
        // The worst gap comes first.
        rows.sort_by(|a, b| b.gap.unwrap_or(0.0).total_cmp(&a.gap.unwrap_or(0.0)));
        rows.iter().try_for_each(|row| writeln!(f, "{row}"))
    }
}

fn shown_factor(factor: Option<f64>) -> String {
    factor.map_or("none".to_owned(), |factor| format!("{factor}×"))
}

/// Formats a time with three digits.
pub(crate) fn shown(time: Duration) -> String {
    let decimals = 2 - (time.as_nanos().max(1).ilog10() % 3) as usize;
    format!("{time:.decimals$?}")
}

pub(crate) fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}
