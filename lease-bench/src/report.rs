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
    is_met: bool,
}

impl Report {
    pub(crate) fn add(
        &mut self,
        what: impl ToString,
        measured: String,
        target: impl ToString,
        is_met: bool,
    ) {
        let row = Row { cells: [what.to_string(), measured, target.to_string()], is_met };
        eprintln!("{row}");
        self.rows.push(row);
    }

    /// Adds a row for a time that must be at most `limit` times another.
    pub(crate) fn ratio(
        &mut self,
        what: impl ToString,
        ours: Duration,
        base: (&str, Duration),
        limit: f64,
    ) {
        let ratio = ours.div_duration_f64(base.1);
        let (name, time) = base;
        let measured = format!("{}, {ratio:.2}× {name} ({})", shown(ours), shown(time));
        self.add(what, measured, format!("{limit}×"), ratio <= limit);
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
        self.rows.iter().try_for_each(|row| writeln!(f, "{row}"))
    }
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
