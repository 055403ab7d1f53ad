//! Side records: one row for each.

use std::sync::Arc;

use lease_core::backend::{Occupant, SideKey, SideStore};
use lease_core::{FencingToken, GrantId, LeaseName, Result, async_trait};
use tokio_postgres::types::Type;
use uuid::Uuid;

use crate::claim::{Claims, SuccessorTtl, fenced};
use crate::client::Parameter;
use crate::database::{Database, column};
use crate::queue;
use crate::record::{bytes, name_in, to_uuid};

const READ: &str = "SELECT occupant, token, version FROM {schema}leasehold_side_records
    WHERE name = $1 AND label = $2";
const WRITE: &str = "SELECT {schema}leasehold_write_side_record($1, $2, $3, $4, $5, $6, $7)";
const REMOVE: &str = "SELECT {schema}leasehold_remove_side_record($1, $2, $3)";
const LIST: &str =
    "SELECT name, label FROM {schema}leasehold_side_records WHERE name = $1 OR $1 IS NULL";

const COUNT: &str = "SELECT count(*) FROM {schema}leasehold_side_records WHERE name = $1";

pub(crate) struct SideRecords {
    database: Arc<Database>,
    claims: Arc<Claims>,
}

impl SideRecords {
    pub(crate) fn new(database: Arc<Database>, claims: Arc<Claims>) -> Self {
        Self { database, claims }
    }

    /// Returns a record, and the version in its row.
    async fn read_row(&self, key: &SideKey) -> Result<Option<(Occupant, Uuid)>> {
        let values: [Parameter; _] =
            [(&bytes(key.name()), Type::BYTEA), (&key.label(), Type::TEXT)];
        let rows = self.database.query(READ, &values).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        let token = Some(FencingToken::new(column::<i64>(row, 1)?.cast_unsigned()));
        let occupant = match Occupant::from_json(column(row, 0)?) {
            Ok(occupant) => Occupant { token, ..occupant },
            Err(_) => Occupant::of_damaged_record(),
        };
        Ok(Some((occupant, column(row, 2)?)))
    }

    /// Deletes a row, with `version` only if it has that, and says whether it is gone now.
    async fn remove_row(&self, key: &SideKey, version: Option<Uuid>) -> Result<bool> {
        let values: [Parameter; _] =
            [(&bytes(key.name()), Type::BYTEA), (&key.label(), Type::TEXT), (&version, Type::UUID)];
        let rows = self.database.query(REMOVE, &values).await?;
        let is_gone: Option<bool> = rows.first().map_or(Ok(Some(true)), |row| column(row, 0))?;
        is_gone.ok_or_else(|| fenced(key.name()))
    }
}

#[async_trait]
impl SideStore for SideRecords {
    async fn replace_grant(
        &self,
        name: &LeaseName,
        id: GrantId,
        successor: &Occupant,
    ) -> Result<bool> {
        self.claims.replace(name, id, successor, SuccessorTtl::Own).await
    }

    async fn first_waiters(&self, name: &LeaseName, most: usize) -> Result<Vec<GrantId>> {
        queue::first_waiters(&self.database, name, most).await
    }

    async fn read(&self, key: &SideKey) -> Result<Option<Occupant>> {
        Ok(self.read_row(key).await?.map(|(occupant, _version)| occupant))
    }

    async fn write(
        &self,
        key: &SideKey,
        expected: Option<GrantId>,
        occupant: &Occupant,
    ) -> Result<Option<FencingToken>> {
        let values: [Parameter; _] = [
            (&bytes(key.name()), Type::BYTEA),
            (&key.label(), Type::TEXT),
            (&expected.map(to_uuid), Type::UUID),
            (&to_uuid(occupant.grant), Type::UUID),
            (&occupant.to_json().into_bytes(), Type::BYTEA),
            (&occupant.token.map(|token| token.get().cast_signed()), Type::INT8),
            (&self.database.token_offset, Type::INT8),
        ];
        let token: Option<i64> = self.database.call(WRITE, &values).await?;
        Ok(token.map(|token| FencingToken::new(token.cast_unsigned())))
    }

    async fn remove(&self, key: &SideKey, expected: Option<GrantId>) -> Result<bool> {
        if self.remove_row(key, expected.map(to_uuid)).await? {
            return Ok(true);
        }
        match self.read_row(key).await? {
            // It was damaged or edited by hand, so its row has another version than it shows.
            Some((occupant, version)) if Some(occupant.grant) == expected => {
                self.remove_row(key, Some(version)).await
            }
            _ => Ok(false),
        }
    }

    async fn list(&self, name: Option<&LeaseName>) -> Result<Vec<SideKey>> {
        let mut keys = Vec::new();
        for row in &self.database.query(LIST, &[(&name.map(bytes), Type::BYTEA)]).await? {
            let label = column(row, 1)?;
            keys.extend(name_in(row, 0)?.and_then(|name| SideKey::new(name, label)));
        }
        Ok(keys)
    }

    async fn count(&self, name: &LeaseName, _enough: usize) -> Result<usize> {
        let rows = self.database.query(COUNT, &[(&bytes(name), Type::BYTEA)]).await?;
        let count: i64 = rows.first().map_or(Ok(0), |row| column(row, 0))?;
        Ok(count.try_into().unwrap_or(usize::MAX))
    }
}
