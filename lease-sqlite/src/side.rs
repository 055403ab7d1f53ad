//! The stored side records: one row for each.

use lease_core::backend::{Occupant, SideKey};
use lease_core::{FencingToken, GrantId, LeaseName};
use rusqlite::{Connection, OptionalExtension, Row, params};

use crate::error::Failure;
use crate::record;

const SCHEMA: &str = "CREATE TABLE IF NOT EXISTS leasehold_side_records (
    name TEXT NOT NULL,
    label TEXT NOT NULL,
    occupant TEXT NOT NULL,
    PRIMARY KEY (name, label)
) WITHOUT ROWID";

fn has_table(sql: &Connection) -> Result<bool, Failure> {
    let select = "SELECT 1 FROM sqlite_schema WHERE name = 'leasehold_side_records'";
    Ok(sql.prepare_cached(select)?.exists([])?)
}

pub(crate) fn read(sql: &Connection, key: &SideKey) -> Result<Option<Occupant>, Failure> {
    if !has_table(sql)? {
        return Ok(None);
    }
    let mut select = sql.prepare_cached(
        "SELECT occupant FROM leasehold_side_records WHERE name = ?1 AND label = ?2",
    )?;
    let decode = |row: &Row| {
        let json = row.get::<_, String>(0).unwrap_or_default();
        let occupant = Occupant::from_json(json.as_bytes()).ok().filter(|it| it.token.is_some());
        Ok(occupant.unwrap_or_else(Occupant::of_damaged_record))
    };
    Ok(select.query_row([key.name().as_str(), key.label()], decode).optional()?)
}

/// Writes a record if it has the version `expected`, and returns its token.
pub(crate) fn write(
    sql: &Connection,
    key: &SideKey,
    expected: Option<GrantId>,
    occupant: &Occupant,
) -> Result<Option<FencingToken>, Failure> {
    if read(sql, key)?.map(|stored| stored.grant) != expected {
        return Ok(None);
    }
    let token = Some(occupant.token.map_or_else(|| record::next_token(sql), Ok)?);
    let json = Occupant { token, ..occupant.clone() }.to_json();
    sql.prepare_cached(SCHEMA)?.execute([])?;
    sql.prepare_cached("INSERT OR REPLACE INTO leasehold_side_records VALUES (?1, ?2, ?3)")?
        .execute(params![key.name().as_str(), key.label(), json])?;
    Ok(token)
}

/// Deletes a record, with `expected` only in that version, and says whether it is gone now.
pub(crate) fn remove(
    sql: &Connection,
    key: &SideKey,
    expected: Option<GrantId>,
) -> Result<bool, Failure> {
    let Some(stored) = read(sql, key)? else { return Ok(true) };
    if expected.is_some_and(|id| id != stored.grant) {
        return Ok(false);
    }
    sql.prepare_cached("DELETE FROM leasehold_side_records WHERE name = ?1 AND label = ?2")?
        .execute([key.name().as_str(), key.label()])?;
    Ok(true)
}

/// Returns the keys of one lease's records, or of all.
pub(crate) fn list(sql: &Connection, name: Option<&LeaseName>) -> Result<Vec<SideKey>, Failure> {
    if !has_table(sql)? {
        return Ok(Vec::new());
    }
    let mut select = sql.prepare_cached(match name {
        Some(_) => "SELECT name, label FROM leasehold_side_records WHERE name = ?1",
        None => "SELECT name, label FROM leasehold_side_records WHERE ?1 IS NULL",
    })?;
    let decode = |row: &Row| {
        let (name, label): (String, String) = row.try_into().ok()?;
        SideKey::new(name.parse().ok()?, &label)
    };
    let keys = select.query_map([name.map(LeaseName::as_str)], |row| Ok(decode(row)))?;
    Ok(keys.filter_map(Result::transpose).collect::<Result<_, _>>()?)
}

pub(crate) fn count(sql: &Connection, name: &LeaseName) -> Result<usize, Failure> {
    if !has_table(sql)? {
        return Ok(0);
    }
    let mut select =
        sql.prepare_cached("SELECT count(*) FROM leasehold_side_records WHERE name = ?1")?;
    let count: u32 = select.query_row([name.as_str()], |row| row.get(0))?;
    Ok(count as usize)
}
