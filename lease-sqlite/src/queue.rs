//! The stored queues: one row per waiter.

use std::time::{Duration, SystemTime};

use lease_core::backend::{Claim, from_unix_millis, to_unix_millis};
use lease_core::{GrantId, HeartbeatTimeout, LeaseName, Note, Waiter};
use rusqlite::{Connection, OptionalExtension, Row, params};

use crate::error::Failure;
use crate::host::Host;

/// A new row's `place` is above those of all the rows that are there.
const SCHEMA: &str = "CREATE TABLE IF NOT EXISTS leasehold_waiters (
    place INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    id TEXT NOT NULL UNIQUE,
    owner TEXT NOT NULL,
    note TEXT,
    timeout_ms INTEGER NOT NULL,
    heartbeat_uptime_ns INTEGER NOT NULL,
    since_unix_ms INTEGER NOT NULL
);
CREATE INDEX IF NOT EXISTS leasehold_waiters_by_name ON leasehold_waiters (name, place)";

/// True of a row that has not expired at the uptime `?1`. One far in the future is of an earlier boot.
macro_rules! is_live {
    () => {
        "(abs(?1 - heartbeat_uptime_ns) < timeout_ms * 1000000)"
    };
}

/// Where a waiter stands.
pub(crate) struct Standing {
    /// How long ago its entry was renewed, if it has one.
    pub(crate) age: Option<Duration>,
    /// The nearest live entry ahead.
    pub(crate) ahead: Option<GrantId>,
    /// At least as many as the live entries ahead. A true count would make each poll cost too much.
    pub(crate) distance: u32,
}

pub(crate) fn has_table(sql: &Connection) -> Result<bool, Failure> {
    Ok(sql
        .prepare_cached("SELECT 1 FROM sqlite_schema WHERE name = 'leasehold_waiters'")?
        .exists([])?)
}

pub(crate) fn create_table(sql: &Connection) -> Result<(), Failure> {
    Ok(sql.execute_batch(SCHEMA)?)
}

/// Returns the ids of up to `most` entries of a lease's queue, from the first on.
pub(crate) fn first_waiters(
    sql: &Connection,
    name: &LeaseName,
    most: usize,
) -> Result<Vec<GrantId>, Failure> {
    if !has_table(sql)? {
        return Ok(Vec::new());
    }
    let mut select =
        sql.prepare_cached("SELECT id FROM leasehold_waiters WHERE name = ?1 ORDER BY place")?;
    let ids: Vec<String> = select
        .query_map([name.as_str()], |row| row.get(0))?
        .take(most)
        .collect::<Result<_, _>>()?;
    Ok(ids.iter().filter_map(|id| id.parse().ok()).collect())
}

pub(crate) fn standing(sql: &Connection, host: &Host, claim: &Claim) -> Result<Standing, Failure> {
    let mut select = sql
        .prepare_cached("SELECT place, heartbeat_uptime_ns FROM leasehold_waiters WHERE id = ?1")?;
    let own: Option<(i64, i64)> =
        select.query_row([claim.id.to_string()], |row| row.try_into()).optional()?;
    let mut select = sql.prepare_cached(concat!(
        "SELECT id, place + 1 - (SELECT min(place) FROM leasehold_waiters WHERE name = ?2)
         FROM leasehold_waiters WHERE name = ?2 AND place < ?3 AND ",
        is_live!(),
        " ORDER BY place DESC LIMIT 1"
    ))?;
    let now = host.uptime();
    let place = own.map_or(i64::MAX, |(place, _)| place);
    let values = params![now, claim.name.as_str(), place];
    let ahead: Option<(String, i64)> = select.query_row(values, |row| row.try_into()).optional()?;
    let (ahead, distance) = ahead.unzip();
    Ok(Standing {
        age: own.map(|(_, heartbeat)| Duration::from_nanos(now.abs_diff(heartbeat))),
        ahead: ahead.and_then(|id| id.parse().ok()),
        distance: distance.unwrap_or(0).try_into().unwrap_or(u32::MAX),
    })
}

/// Renews a waiter's entry, or makes it at the end of the queue.
pub(crate) fn keep_entry(sql: &Connection, host: &Host, claim: &Claim) -> Result<(), Failure> {
    let mut upsert = sql.prepare_cached(
        "INSERT INTO leasehold_waiters
             (name, id, owner, note, timeout_ms, heartbeat_uptime_ns, since_unix_ms)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
         ON CONFLICT (id) DO UPDATE SET heartbeat_uptime_ns = ?6",
    )?;
    upsert.execute(params![
        claim.name.as_str(),
        claim.id.to_string(),
        claim.owner.as_str(),
        claim.note.as_ref().map(Note::as_str),
        HeartbeatTimeout::from(claim.entry_timeout).to_millis(),
        host.uptime(),
        to_unix_millis(SystemTime::now()),
    ])?;
    Ok(())
}

pub(crate) fn remove_entry(sql: &Connection, id: GrantId) -> Result<(), Failure> {
    sql.prepare_cached("DELETE FROM leasehold_waiters WHERE id = ?1")?.execute([id.to_string()])?;
    Ok(())
}

/// Removes the entry of a waiter that is being served, and the dead entries ahead of it.
pub(crate) fn remove_with_those_ahead(sql: &Connection, claim: &Claim) -> Result<(), Failure> {
    let mut delete = sql.prepare_cached(
        "DELETE FROM leasehold_waiters WHERE name = ?1
         AND place <= coalesce((SELECT place FROM leasehold_waiters WHERE id = ?2), place)",
    )?;
    delete.execute([claim.name.as_str(), &claim.id.to_string()])?;
    Ok(())
}

/// Returns the ids of all the entries that have expired.
pub(crate) fn expired(sql: &Connection, host: &Host) -> Result<Vec<GrantId>, Failure> {
    if !has_table(sql)? {
        return Ok(Vec::new());
    }
    let mut select =
        sql.prepare_cached(concat!("SELECT id FROM leasehold_waiters WHERE NOT ", is_live!()))?;
    let ids: Vec<String> =
        select.query_map([host.uptime()], |row| row.get(0))?.collect::<Result<_, _>>()?;
    Ok(ids.iter().filter_map(|id| id.parse().ok()).collect())
}

/// Returns the live waiters for a lease, the first one first.
pub(crate) fn waiters(
    sql: &Connection,
    host: &Host,
    name: &LeaseName,
) -> Result<Vec<Waiter>, Failure> {
    if !has_table(sql)? {
        return Ok(Vec::new());
    }
    let mut select = sql.prepare_cached(concat!(
        "SELECT owner, note, since_unix_ms FROM leasehold_waiters WHERE name = ?2 AND ",
        is_live!(),
        " ORDER BY place"
    ))?;
    let rows = select.query_map(params![host.uptime(), name.as_str()], |row| Ok(decode(row)))?;
    Ok(rows.filter_map(Result::transpose).collect::<Result<_, _>>()?)
}

fn decode(row: &Row) -> Option<Waiter> {
    let (owner, note, since): (String, Option<String>, i64) = row.try_into().ok()?;
    let note = note.and_then(|note| Note::new(note).ok());
    Some(Waiter::new(owner.parse().ok()?, note, from_unix_millis(since)))
}
