//! What is written to the terminal. Results go to standard output, and all else to standard error.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::io::{self, Write};
use std::sync::LazyLock;
use std::sync::mpsc::{self, SyncSender};
use std::time::SystemTime;

use leasehold::backend::StrayCharacter;
use leasehold::{Holder, LastTick, LeaseName, TickOutcome, Waiter};
use serde::Serialize;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

/// How a subcommand prints its result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Text,
    Json,
}

pub(crate) fn print(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{line}")
}

enum Remark {
    Line(String),
    /// The sender is dropped once all earlier lines have been written.
    Flush(mpsc::Sender<()>),
}

/// Standard error is shared with the command, and may be a full pipe or a paused terminal. A thread
/// of its own writes to it, so that no message can hold up a heartbeat.
static REMARKS: LazyLock<SyncSender<Remark>> = LazyLock::new(|| {
    let (sender, remarks) = mpsc::sync_channel(256);
    std::thread::spawn(move || {
        for remark in remarks {
            match remark {
                Remark::Line(line) => {
                    let _ = io::stderr().write_all(line.as_bytes());
                }
                Remark::Flush(done) => drop(done),
            }
        }
    });
    sender
});

pub(crate) fn say(message: impl Display) {
    let lines: Vec<_> = message.to_string().lines().map(printable).collect();
    let _ = REMARKS.try_send(Remark::Line(format!("lease: {}\n", lines.join("\n"))));
}

/// Waits until all that was said has been written.
pub(crate) fn flush() {
    let Some(remarks) = LazyLock::get(&REMARKS) else { return };
    let (done, flushed) = mpsc::channel();
    if remarks.send(Remark::Flush(done)).is_ok() {
        let _ = flushed.recv();
    }
}

/// Shows the library's log events from `level` up, such as the warning of a failed heartbeat.
pub(crate) fn show_log(level: Level) {
    struct Log(Level);

    impl<S: Subscriber> Layer<S> for Log {
        fn enabled(&self, metadata: &tracing::Metadata<'_>, _: Context<'_, S>) -> bool {
            *metadata.level() <= self.0 && metadata.target().starts_with("lease")
        }

        fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
            event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
                if field.name() == "message" {
                    say(format_args!("{value:?}"));
                }
            });
        }
    }
    let _ =
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Log(level)));
}

/// Returns other people's text, with whatever is invisible or could steer a terminal escaped.
pub(crate) fn printable(text: impl AsRef<str>) -> String {
    let shown = |c: char| {
        if StrayCharacter::is_invisible(c) { c.escape_default().to_string() } else { c.to_string() }
    };
    text.as_ref().chars().map(shown).collect()
}

pub(crate) fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}

/// Returns a tick in RFC 3339, with milliseconds only if it has any.
pub(crate) fn tick_time(tick: SystemTime) -> String {
    humantime::format_rfc3339_millis(tick).to_string().replace(".000Z", "Z")
}

/// Returns how a run has ended, or that it has not, in a word or two.
pub(crate) fn outcome(last: &LastTick) -> &'static str {
    match last.outcome {
        None => "running",
        Some(TickOutcome::Succeeded) => "succeeded",
        Some(TickOutcome::CutShort) => "cut short",
        Some(_) => "failed",
    }
}

/// Returns why a run has failed.
pub(crate) fn reason(last: &LastTick) -> Option<&str> {
    match &last.outcome {
        Some(TickOutcome::Failed(reason)) => Some(reason),
        _ => None,
    }
}

/// Returns one line on a job's last tick.
pub(crate) fn tick_line(last: &LastTick) -> String {
    let ended = last.ended.map(|ended| format!(" at {}", timestamp(ended))).unwrap_or_default();
    let reason = reason(last).map(|it| format!(" ({})", printable(it))).unwrap_or_default();
    format!(
        "last tick {}: started by {} at {}, {}{ended}{reason}",
        tick_time(last.tick),
        printable(&last.owner),
        timestamp(last.started),
        outcome(last)
    )
}

/// Returns one line on a lease: who holds it, or that it is free.
pub(crate) fn holder_line(name: &LeaseName, holder: Option<&Holder>) -> String {
    let Some(holder) = holder else { return format!("{} is free", printable(name)) };
    let mut facts = vec![format!("token {}", holder.token), format!("ttl {}", holder.timeout)];
    facts.push(holder.mode.to_string());
    facts.extend(holder.since.map(|since| format!("since {}", timestamp(since))));
    facts.extend(holder.last_heartbeat.map(|last| format!("last heartbeat {}", timestamp(last))));
    facts.extend(holder.note.as_ref().map(|note| format!("note {}", printable(note))));
    facts.extend(holder.looks_abandoned.then(|| "looks abandoned".to_owned()));
    format!("{} is held by {} ({})", printable(name), printable(&holder.owner), facts.join(", "))
}

/// Returns one line on the waiter at this place in a queue.
pub(crate) fn waiter_line(place: usize, waiter: &Waiter) -> String {
    let since = waiter.since.map(|since| format!(", since {}", timestamp(since)));
    let note = waiter.note.as_ref().map(|note| format!(", note {}", printable(note)));
    let details = since.into_iter().chain(note).collect::<String>();
    format!("  waiter {place}: {}{details}", printable(&waiter.owner))
}

/// What is known of one name.
#[derive(Default)]
pub(crate) struct Facts {
    pub(crate) holders: Vec<Holder>,
    pub(crate) last_tick: Option<LastTick>,
}

/// Returns a table with a row for each holder, and for each job that has none.
pub(crate) fn table(names: &BTreeMap<LeaseName, Facts>) -> String {
    let mut rows = Vec::new();
    for (name, Facts { holders, last_tick }) in names {
        let tick = last_tick.as_ref().map(|it| format!("{} ({})", tick_time(it.tick), outcome(it)));
        let tick = tick.unwrap_or_default();
        if holders.is_empty() {
            rows.push([&printable(name), "-", "-", "-", "-", "-", "-", &tick].map(str::to_owned));
        }
        rows.extend(holders.iter().map(|holder| row(holder, &tick)));
    }
    let heading = ["NAME", "OWNER", "TOKEN", "SINCE", "TTL", "NOTE", "MODE", "LAST TICK"];
    columns(heading, rows.into_iter())
}

fn row(holder: &Holder, tick: &str) -> [String; 8] {
    let note = holder.note.as_ref().map(printable).unwrap_or_default();
    [
        printable(&holder.name),
        printable(&holder.owner),
        holder.token.to_string(),
        holder.since.map(timestamp).unwrap_or_default(),
        holder.timeout.to_string(),
        if holder.looks_abandoned { format!("{note} (looks abandoned)") } else { note },
        holder.mode.to_string(),
        tick.to_owned(),
    ]
}

/// Lays rows out under their heading.
pub(crate) fn columns<const N: usize>(
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = std::iter::once(heading.map(String::from)).chain(rows).collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

pub(crate) fn print_json(value: &impl Serialize) -> io::Result<()> {
    print(serde_json::to_string(value)?)
}
