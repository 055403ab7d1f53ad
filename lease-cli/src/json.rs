//! A lease in JSON. Every key is always there, with `null` for what is not known.

use std::time::Duration;

use leasehold::{Holder, LastTick, LeaseName, Mode, Waiter};
use serde::Serialize;

use crate::output::{Facts, outcome, reason, tick_time, timestamp};

#[derive(Serialize)]
pub(crate) struct Status<'a> {
    name: &'a str,
    held: bool,
    /// The earliest holder.
    #[serde(flatten)]
    first: HolderStatus<'a>,
    waiters: Option<Vec<WaiterStatus<'a>>>,
    mode: Option<&'static str>,
    limit: Option<usize>,
    holders: Option<Vec<HolderStatus<'a>>>,
    last_tick: Option<TickStatus<'a>>,
}

#[derive(Default, Serialize)]
struct HolderStatus<'a> {
    owner: Option<&'a str>,
    token: Option<u64>,
    since: Option<String>,
    ttl: Option<String>,
    last_heartbeat: Option<String>,
    expires_in_ms: Option<u128>,
    note: Option<&'a str>,
    looks_abandoned: bool,
}

#[derive(Serialize)]
struct WaiterStatus<'a> {
    owner: &'a str,
    since: Option<String>,
    note: Option<&'a str>,
}

#[derive(Serialize)]
struct TickStatus<'a> {
    tick: String,
    owner: &'a str,
    started: String,
    ended: Option<String>,
    outcome: &'static str,
    reason: Option<&'a str>,
}

impl<'a> Status<'a> {
    /// Returns the status of a lease of which only the earliest holder is known.
    pub(crate) fn of_first(name: &'a LeaseName, first: Option<&'a Holder>) -> Self {
        let mode = |holder: &Holder| match holder.mode {
            Mode::Exclusive => "exclusive",
            Mode::Semaphore(_) => "semaphore",
            _ => "shared",
        };
        Self {
            name: name.as_str(),
            held: first.is_some(),
            first: first.map(HolderStatus::of).unwrap_or_default(),
            waiters: None,
            mode: first.map(mode),
            limit: first.and_then(|holder| holder.mode.limit()),
            holders: None,
            last_tick: None,
        }
    }

    pub(crate) fn new(name: &'a LeaseName, facts: &'a Facts) -> Self {
        Self {
            holders: Some(facts.holders.iter().map(HolderStatus::of).collect()),
            last_tick: facts.last_tick.as_ref().map(TickStatus::of),
            ..Self::of_first(name, facts.holders.first())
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

impl<'a> HolderStatus<'a> {
    fn of(holder: &'a Holder) -> Self {
        Self {
            owner: Some(holder.owner.as_str()),
            token: Some(holder.token.get()),
            since: holder.since.map(timestamp),
            ttl: Some(holder.timeout.to_string()),
            last_heartbeat: holder.last_heartbeat.map(timestamp),
            expires_in_ms: holder.expires_in.as_ref().map(Duration::as_millis),
            note: holder.note.as_ref().map(|note| note.as_str()),
            looks_abandoned: holder.looks_abandoned,
        }
    }
}

impl<'a> TickStatus<'a> {
    fn of(last: &'a LastTick) -> Self {
        Self {
            tick: tick_time(last.tick),
            owner: last.owner.as_str(),
            started: timestamp(last.started),
            ended: last.ended.map(timestamp),
            outcome: outcome(last),
            reason: reason(last),
        }
    }
}
