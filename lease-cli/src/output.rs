//! What is written to the terminal. Results go to standard output, and all else to standard error.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::sync::LazyLock;
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, SystemTime};

use leasehold::backend::StrayCharacter;
use leasehold::{Holder, LeaseName, Waiter};
use serde::Serialize;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

pub(crate) fn print(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{line}")
}

enum Remark {
    Line(String),
    Flush(mpsc::Sender<()>),
}

/// Standard error is shared with the command, and may be a full pipe or a paused terminal. A thread
/// of its own writes to it, so that no message can hold up a heartbeat.
static REMARKS: LazyLock<SyncSender<Remark>> = LazyLock::new(|| {
    let (sender, remarks) = mpsc::sync_channel(256);
    std::thread::spawn(move || {
        for remark in remarks {
            match remark {
                Remark::Line(line) => drop(io::stderr().write_all(line.as_bytes())),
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
    let (done, flushed) = mpsc::channel();
    if REMARKS.send(Remark::Flush(done)).is_ok() {
        let _ = flushed.recv();
    }
}

/// Shows the library's warnings, such as a failed heartbeat.
pub(crate) fn log_warnings() {
    struct Warnings;

    impl<S: Subscriber> Layer<S> for Warnings {
        fn enabled(&self, metadata: &tracing::Metadata<'_>, _: Context<'_, S>) -> bool {
            *metadata.level() <= Level::WARN && metadata.target().starts_with("lease")
        }

        fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
            event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
                if field.name() == "message" {
                    say(format_args!("{value:?}"));
                }
            });
        }
    }
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Warnings));
}

/// Returns other people's text, with whatever is invisible or could steer a terminal escaped.
pub(crate) fn printable(text: impl AsRef<str>) -> String {
    let shown = |c: char| {
        if StrayCharacter::is_invisible(c) { c.escape_default().to_string() } else { c.to_string() }
    };
    text.as_ref().chars().map(shown).collect()
}

fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}

/// Returns one line on a lease: who holds it, or that it is free.
pub(crate) fn sentence(name: &LeaseName, holder: Option<&Holder>) -> String {
    let Some(holder) = holder else { return format!("{} is free", printable(name)) };
    let mut facts = vec![format!("token {}", holder.token), format!("ttl {}", holder.timeout)];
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

pub(crate) fn table(holders: &[Holder]) -> String {
    let row = |holder: &Holder| {
        let note = holder.note.as_ref().map(printable).unwrap_or_default();
        [
            printable(&holder.name),
            printable(&holder.owner),
            holder.token.to_string(),
            holder.since.map(timestamp).unwrap_or_default(),
            holder.timeout.to_string(),
            if holder.looks_abandoned { format!("{note} (looks abandoned)") } else { note },
        ]
    };
    columns(["NAME", "OWNER", "TOKEN", "SINCE", "TTL", "NOTE"], holders.iter().map(row))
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

/// A lease in JSON. Every key is always there, with `null` for what is not known.
#[derive(Serialize)]
pub(crate) struct Status<'a> {
    name: &'a str,
    held: bool,
    owner: Option<&'a str>,
    token: Option<u64>,
    since: Option<String>,
    ttl: Option<String>,
    last_heartbeat: Option<String>,
    expires_in_ms: Option<u128>,
    note: Option<&'a str>,
    looks_abandoned: bool,
    waiters: Option<Vec<WaiterStatus<'a>>>,
}

#[derive(Serialize)]
struct WaiterStatus<'a> {
    owner: &'a str,
    since: Option<String>,
    note: Option<&'a str>,
}

impl<'a> Status<'a> {
    pub(crate) fn new(name: &'a LeaseName, holder: Option<&'a Holder>) -> Self {
        Self {
            name: name.as_str(),
            held: holder.is_some(),
            owner: holder.map(|it| it.owner.as_str()),
            token: holder.map(|it| it.token.get()),
            since: holder.and_then(|it| it.since).map(timestamp),
            ttl: holder.map(|it| it.timeout.to_string()),
            last_heartbeat: holder.and_then(|it| it.last_heartbeat).map(timestamp),
            expires_in_ms: holder.and_then(|it| it.expires_in).as_ref().map(Duration::as_millis),
            note: holder.and_then(|it| Some(it.note.as_ref()?.as_str())),
            looks_abandoned: holder.is_some_and(|it| it.looks_abandoned),
            waiters: None,
        }
    }

    pub(crate) fn with_waiters(self, waiters: Option<&'a [Waiter]>) -> Self {
        let status = |waiter: &'a Waiter| WaiterStatus {
            owner: waiter.owner.as_str(),
            since: waiter.since.map(timestamp),
            note: waiter.note.as_ref().map(|note| note.as_str()),
        };
        Self { waiters: waiters.map(|waiters| waiters.iter().map(status).collect()), ..self }
    }
}

pub(crate) fn print_json(value: &impl Serialize) -> io::Result<()> {
    print(serde_json::to_string(value)?)
}
