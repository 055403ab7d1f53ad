//! Side records, as auxiliary records.

use std::sync::Arc;

use async_trait::async_trait;

use super::auxiliary::AuxiliaryKey;
use super::holding::Holdings;
use super::records::{Record, Records};
use super::store::RecordStore;
use crate::backend::format::Occupant;
use crate::backend::side::{SideKey, SideStore};
use crate::types::error::Result;
use crate::types::grant::{FencingToken, GrantId};
use crate::types::names::LeaseName;

pub(super) struct SideRecords<S: RecordStore> {
    records: Arc<Records<S>>,
    holdings: Arc<Holdings<S>>,
}

impl<S: RecordStore> SideRecords<S> {
    pub(super) fn new(records: Arc<Records<S>>, holdings: Arc<Holdings<S>>) -> Self {
        Self { records, holdings }
    }

    /// Returns the length of a lease's queue, if the last look at its record has shown that.
    fn count_waiters(&self, name: &LeaseName) -> Option<usize> {
        self.records.count_entries(&self.records.last(name)?.record)
    }

    async fn get(&self, key: &SideKey) -> Result<Option<Record<S>>> {
        let mut record = self.records.auxiliary()?.read(&AuxiliaryKey::Side(key.clone())).await?;
        // No side record is ever written free.
        if let Some(record) = &mut record {
            record.occupant.get_or_insert_with(Occupant::of_damaged_record);
        }
        Ok(record)
    }
}

#[async_trait]
impl<S: RecordStore> SideStore for SideRecords<S> {
    async fn replace_grant(
        &self,
        name: &LeaseName,
        id: GrantId,
        successor: &Occupant,
    ) -> Result<bool> {
        self.holdings.replace(name, id, successor).await
    }

    async fn first_waiters(&self, name: &LeaseName, most: usize) -> Result<Vec<GrantId>> {
        if self.count_waiters(name) == Some(0) {
            return Ok(Vec::new());
        }
        let mut places = self.records.auxiliary()?.list_queue(name).await?;
        places.sort_unstable();
        Ok(places.iter().take(most).map(|place| place.id).collect())
    }

    async fn has_waiters(&self, name: &LeaseName) -> Result<bool> {
        match self.count_waiters(name) {
            Some(count) => Ok(count > 0),
            None => Ok(!self.first_waiters(name, 1).await?.is_empty()),
        }
    }

    async fn read(&self, key: &SideKey) -> Result<Option<Occupant>> {
        Ok(self.get(key).await?.and_then(|record| record.full_occupant()))
    }

    async fn write(
        &self,
        key: &SideKey,
        expected: Option<GrantId>,
        occupant: &Occupant,
    ) -> Result<Option<FencingToken>> {
        let present = match expected {
            Some(id) => match self.get(key).await? {
                Some(record) if record.has_grant(id) => Some(record),
                _ => return Ok(None),
            },
            None => None,
        };
        let key = AuxiliaryKey::Side(key.clone());
        let written =
            self.records.auxiliary()?.write(&key, present.as_ref(), Some(occupant)).await?;
        Ok(written.and_then(|record| record.full_occupant()?.token))
    }

    async fn remove(&self, key: &SideKey, expected: Option<GrantId>) -> Result<bool> {
        let present = match expected {
            Some(id) => match self.get(key).await? {
                Some(record) if record.has_grant(id) => Some(record),
                other => return Ok(other.is_none()),
            },
            None => None,
        };
        self.records.auxiliary()?.remove(&AuxiliaryKey::Side(key.clone()), present.as_ref()).await
    }

    async fn list(&self, name: Option<&LeaseName>) -> Result<Vec<SideKey>> {
        self.records.auxiliary()?.list_side_keys(name).await
    }

    async fn count(&self, name: &LeaseName, enough: usize) -> Result<usize> {
        self.records.auxiliary()?.count_side_keys(name, enough).await
    }
}
