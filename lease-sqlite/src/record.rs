//! The stored format: one row per held lease.

use std::error::Error;
use std::time::SystemTime;

use lease_core::backend::{Claim, Grant, Occupant, Revocation, from_unix_millis, to_unix_millis};
use lease_core::{FencingToken, GrantId, HeartbeatTimeout, Holder, LeaseName, Note, OwnerName};
use rusqlite::{Connection, Row, params};

use crate::error::Failure;
use crate::host::{Host, time_left};

const FORMAT: i64 = 1;

/// `AUTOINCREMENT` never gives a number twice, even after its row is deleted: that is the token.
const SCHEMA: &str = "CREATE TABLE leasehold_leases (
    token INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    format INTEGER NOT NULL,
    grant_id TEXT NOT NULL,
    owner TEXT NOT NULL,
    note TEXT,
    timeout_ms INTEGER,
    heartbeat_uptime_ns INTEGER NOT NULL,
    since_unix_ms INTEGER NOT NULL,
    heartbeat_unix_ms INTEGER NOT NULL
)";

pub(crate) fn has_table(sql: &Connection) -> Result<bool, Failure> {
    Ok(sql.prepare("SELECT 1 FROM sqlite_schema WHERE name = 'leasehold_leases'")?.exists([])?)
}

/// Makes the table, if it is missing. Its tokens start from the time in microseconds, and so above
/// those of a file that was deleted.
pub(crate) fn create_table(sql: &Connection) -> Result<(), Failure> {
    if !has_table(sql)? {
        sql.execute_batch(SCHEMA)?;
        let start =
            "INSERT INTO sqlite_sequence (name, seq) VALUES ('leasehold_leases', ?1 * 1000)";
        sql.execute(start, [to_unix_millis(SystemTime::now())])?;
    }
    Ok(())
}

/// Returns the live holder of one lease.
pub(crate) fn holder(
    sql: &Connection,
    host: &Host,
    name: &LeaseName,
) -> Result<Option<Holder>, Failure> {
    Ok(row(sql, host, name)?.filter(is_live))
}

fn row(sql: &Connection, host: &Host, name: &LeaseName) -> Result<Option<Holder>, Failure> {
    let mut select = sql.prepare_cached("SELECT * FROM leasehold_leases WHERE name = ?1")?;
    let mut rows = select.query([name.as_str()])?;
    rows.next()?.map(|row| read(row, host)).transpose()
}

pub(crate) fn holders(sql: &Connection, host: &Host, prefix: &str) -> Result<Vec<Holder>, Failure> {
    Ok(rows(sql, host, prefix)?.into_iter().filter(is_live).collect())
}

pub(crate) fn expired(sql: &Connection, host: &Host, prefix: &str) -> Result<Vec<Holder>, Failure> {
    Ok(rows(sql, host, prefix)?.into_iter().filter(|holder| !is_live(holder)).collect())
}

/// Deletes a lease's row if it has expired, and says whether it did.
pub(crate) fn delete_expired(
    sql: &Connection,
    host: &Host,
    name: &LeaseName,
) -> Result<bool, Failure> {
    match row(sql, host, name) {
        Ok(Some(holder)) if !is_live(&holder) => delete(sql, name, holder.grant),
        Ok(_) | Err(Failure::Record { .. }) => Ok(false),
        Err(failure) => Err(failure),
    }
}

fn rows(sql: &Connection, host: &Host, prefix: &str) -> Result<Vec<Holder>, Failure> {
    // No UTF-8 has the byte FF, so this range is exactly the names that start with the prefix.
    let mut select = sql.prepare_cached(
        "SELECT * FROM leasehold_leases WHERE name >= ?1 AND name < CAST(?2 AS TEXT)",
    )?;
    let rows = select.query(params![prefix, [prefix.as_bytes(), &[0xff]].concat()])?;
    let damaged = |row: &Row| {
        let name = row.get::<_, String>("name").ok()?.parse().ok()?;
        Some(Holder::of_damaged_record(&name))
    };
    let holders = rows.mapped(|row| Ok(decode(row, host).ok().or_else(|| damaged(row))));
    Ok(holders.filter_map(Result::transpose).collect::<Result<_, _>>()?)
}

pub(crate) fn owner(sql: &Connection, name: &LeaseName) -> Option<OwnerName> {
    let select = "SELECT owner FROM leasehold_leases WHERE name = ?1";
    let owner: String = sql.query_row(select, [name.as_str()], |row| row.get(0)).ok()?;
    OwnerName::new(owner).ok()
}

/// Writes a claim over whatever row the lease has.
pub(crate) fn insert(
    sql: &Connection,
    host: &Host,
    claim: &Claim,
) -> Result<FencingToken, Failure> {
    let mut insert = sql.prepare_cached(
        "INSERT OR REPLACE INTO leasehold_leases (name, format, grant_id, owner, note, timeout_ms,
             heartbeat_uptime_ns, since_unix_ms, heartbeat_unix_ms)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?8)",
    )?;
    let token = insert.insert(params![
        claim.name.as_str(),
        FORMAT,
        claim.id.to_string(),
        claim.owner.as_str(),
        claim.note.as_ref().map(Note::as_str),
        claim.timeout.to_millis(),
        host.uptime(),
        to_unix_millis(SystemTime::now()),
    ])?;
    Ok(FencingToken::new(token.unsigned_abs()))
}

/// Records a heartbeat, and says whether the row is still this grant's.
pub(crate) fn renew(sql: &Connection, host: &Host, grant: &Grant) -> Result<bool, Failure> {
    let mut update = sql.prepare_cached(
        "UPDATE leasehold_leases SET heartbeat_uptime_ns = ?3, heartbeat_unix_ms = ?4
         WHERE name = ?1 AND grant_id = ?2",
    )?;
    let now = to_unix_millis(SystemTime::now());
    Ok(update.execute(params![grant.name.as_str(), grant.id.to_string(), host.uptime(), now])? > 0)
}

/// Gives the grant's row its placeholder's id and owner. It then expires as the grant would have.
pub(crate) fn revoke(sql: &Connection, revocation: &Revocation) -> Result<bool, Failure> {
    let Revocation { grant, placeholder, .. } = revocation;
    let changed = sql.execute(
        "UPDATE leasehold_leases SET grant_id = ?3, owner = ?4 WHERE name = ?1 AND grant_id = ?2",
        params![
            grant.name.as_str(),
            grant.id.to_string(),
            placeholder.grant.to_string(),
            placeholder.owner.as_str(),
        ],
    )?;
    Ok(changed > 0)
}

/// Gives the grant's row to `successor`, with the token that it has, and says whether it was there.
pub(crate) fn replace(
    sql: &Connection,
    host: &Host,
    name: &LeaseName,
    id: GrantId,
    successor: &Occupant,
) -> Result<bool, Failure> {
    let mut update = sql.prepare_cached(
        "UPDATE leasehold_leases SET grant_id = ?3, owner = ?4, note = ?5, timeout_ms = ?6,
             heartbeat_uptime_ns = ?7, since_unix_ms = ?8, heartbeat_unix_ms = ?8
         WHERE name = ?1 AND grant_id = ?2",
    )?;
    let changed = update.execute(params![
        name.as_str(),
        id.to_string(),
        successor.grant.to_string(),
        successor.owner.as_str(),
        successor.note.as_ref().map(Note::as_str),
        successor.timeout.to_millis(),
        host.uptime(),
        to_unix_millis(SystemTime::now()),
    ])?;
    Ok(changed > 0)
}

/// Takes a token for a record that is no lease.
pub(crate) fn next_token(sql: &Connection) -> Result<FencingToken, Failure> {
    let mut update = sql.prepare_cached(
        "UPDATE sqlite_sequence SET seq = seq + 1 WHERE name = 'leasehold_leases' RETURNING seq",
    )?;
    Ok(FencingToken::new(update.query_row([], |row| row.get::<_, i64>(0))?.unsigned_abs()))
}

pub(crate) fn delete(sql: &Connection, name: &LeaseName, id: GrantId) -> Result<bool, Failure> {
    let mut delete =
        sql.prepare_cached("DELETE FROM leasehold_leases WHERE name = ?1 AND grant_id = ?2")?;
    Ok(delete.execute(params![name.as_str(), id.to_string()])? > 0)
}

fn is_live(holder: &Holder) -> bool {
    holder.expires_in.is_none_or(|left| !left.is_zero())
}

fn read(row: &Row, host: &Host) -> Result<Holder, Failure> {
    decode(row, host).map_err(|problem| Failure::Record {
        name: row.get("name").unwrap_or_default(),
        problem: problem.to_string(),
    })
}

fn decode(row: &Row, host: &Host) -> Result<Holder, Box<dyn Error>> {
    let text = |column| row.get::<_, String>(column);
    let number = |column| row.get::<_, i64>(column);
    let format = number("format")?;
    if let Some(newer) = Occupant::of_newer_format(format.try_into()?) {
        return Ok(newer.into_holder(&text("name")?.parse()?, FencingToken::new(0)));
    } else if format != FORMAT {
        return Err(format!("there is no format {format}").into());
    }
    let grant = Grant {
        name: text("name")?.parse()?,
        id: text("grant_id")?.parse()?,
        token: FencingToken::new(number("token")?.try_into()?),
    };
    let timeout = HeartbeatTimeout::from_millis(row.get("timeout_ms")?)
        .ok_or("timeout_ms is not positive")?;
    let left = time_left(timeout, number("heartbeat_uptime_ns")?, host.uptime());

    let mut holder = Holder::new(grant, text("owner")?.parse()?, timeout);
    holder.note = row.get::<_, Option<String>>("note")?.map(Note::new).transpose()?;
    holder.since = from_unix_millis(number("since_unix_ms")?);
    holder.last_heartbeat = from_unix_millis(number("heartbeat_unix_ms")?);
    holder.expires_in = timeout.finite().map(|_| left);
    Ok(holder)
}
