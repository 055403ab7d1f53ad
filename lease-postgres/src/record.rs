//! Reading leases' rows, and telling when their holders count as dead.
//!
//! PostgreSQL has only a wall clock, and a step of it would free a live lease. So a row expires as on
//! a store with no clock: once this client has seen one revision of it for the holder's TTL. The
//! claim then names that revision, and fails if there has been a heartbeat since.

use std::error::Error as StdError;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use lease_core::backend::{ObservedRecords, Occupant, Versioned, from_unix_millis};
use lease_core::{
    Clock, Error, FencingToken, GrantId, HeartbeatTimeout, Holder, LeaseName, Moment, Result,
};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio_postgres::Row;
use tokio_postgres::types::{Json, Type};
use uuid::Uuid;

use crate::database::{Database, column};
use crate::waiters::Handover;

const LOOK_UP: &str = "SELECT {schema}leasehold_describe(lease) FROM {schema}leasehold_leases AS lease WHERE name = $1";

const LIST: &str = "
    SELECT name, {schema}leasehold_describe(lease) FROM {schema}leasehold_leases AS lease
    WHERE name >= $1 AND name < $2 AND grant_id IS NOT NULL";

/// A row, as `leasehold_describe` gives it.
#[derive(Deserialize)]
pub(crate) struct Record {
    #[serde(rename = "epoch")]
    store_id: String,
    /// A free lease has none.
    occupant_hex: Option<String>,
    token: Option<i64>,
    pub(crate) revision: u64,
    provisional_ms: Option<i64>,
    granted_unix_ms: Option<i64>,
    written_unix_ms: i64,
    now_unix_ms: i64,
}

impl Record {
    pub(crate) fn is_free(&self) -> bool {
        self.occupant_hex.is_none()
    }

    fn occupant(&self) -> Result<Option<Occupant>, Box<dyn StdError>> {
        let Some(json) = &self.occupant_hex else { return Ok(None) };
        let occupant = Occupant::from_json(&hex::decode(json)?)?;
        let token = self.token.ok_or("it has no token")?.try_into()?;
        Ok(Some(Occupant {
            token: Some(FencingToken::new(token)),
            since: self.granted_unix_ms.and_then(from_unix_millis),
            last_heartbeat: from_unix_millis(self.written_unix_ms),
            ..occupant
        }))
    }
}

/// A grant that has been seen unchanged for its TTL.
#[derive(Clone, Copy)]
pub(crate) struct Expired {
    pub(crate) grant: GrantId,
    pub(crate) revision: i64,
}

/// What this client has seen of the leases.
pub(crate) struct Records {
    database: Arc<Database>,
    observed: Mutex<ObservedRecords<()>>,
    store_id: Mutex<StoreId>,
}

/// The text from `leasehold_epoch`, which changes with a failover, a restore or a wipe.
#[derive(Default)]
struct StoreId {
    last_seen: Option<String>,
    changed_at: Option<Moment>,
}

pub(crate) fn to_uuid(id: GrantId) -> Uuid {
    Uuid::from_u128(id.into())
}

pub(crate) fn from_uuid(id: Uuid) -> GrantId {
    id.as_u128().into()
}

pub(crate) fn bytes(name: &LeaseName) -> &[u8] {
    name.as_str().as_bytes()
}

/// Reads a column of names. A row that no lease can have made gives `None`.
pub(crate) fn name_in(row: &Row, index: usize) -> Result<Option<LeaseName>> {
    Ok(str::from_utf8(column(row, index)?).ok().and_then(|name| name.parse().ok()))
}

/// Returns the first bytes above all names that start with `prefix`. No UTF-8 has the byte FF.
pub(crate) fn end_of_prefix(prefix: &str) -> Vec<u8> {
    [prefix.as_bytes(), &[0xff]].concat()
}

impl Records {
    pub(crate) fn new(database: Arc<Database>) -> Self {
        Self { database, observed: Mutex::default(), store_id: Mutex::default() }
    }

    pub(crate) async fn lookup(&self, name: &LeaseName) -> Result<Option<Holder>> {
        let asked = Clock::boot().now();
        let rows = self.database.query(LOOK_UP, &[(&bytes(name), Type::BYTEA)]).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        let Json(record) = column(row, 0)?;
        self.observe(name, &record, asked, None)
    }

    pub(crate) async fn list(&self, prefix: &str) -> Result<Vec<Holder>> {
        let asked = Clock::boot().now();
        let range =
            [(&prefix.as_bytes() as _, Type::BYTEA), (&end_of_prefix(prefix) as _, Type::BYTEA)];
        let mut holders = Vec::new();
        for row in &self.database.query(LIST, &range).await? {
            let Some(name) = name_in(row, 0)? else { continue };
            let Json(record) = column(row, 1)?;
            let holder = self.observe(&name, &record, asked, None);
            holders.extend(holder.unwrap_or_else(|_| Some(Holder::of_damaged_record(&name))));
        }
        Ok(holders)
    }

    /// Notes a row that a request, sent at `asked`, has just shown. It returns the holder, unless the
    /// row is free or has expired. If the row is as a `handover` left it, that counts as an earlier look.
    pub(crate) fn observe(
        &self,
        name: &LeaseName,
        record: &Record,
        asked: Moment,
        handover: Option<Handover>,
    ) -> Result<Option<Holder>> {
        self.saw_store_id(&record.store_id);
        let damaged = |problem| Error::damaged(name, &self.database.name, problem);
        let Some(mut occupant) = record.occupant().map_err(damaged)? else {
            self.forget(name);
            return Ok(None);
        };
        let whole_timeout = occupant.timeout;
        if let Some(millis) = record.provisional_ms.filter(|_| !occupant.has_newer_format()) {
            occupant.timeout =
                HeartbeatTimeout::Finite(Duration::from_millis(millis.unsigned_abs()));
        }
        let is_this_version =
            |it: &Handover| it.grant == occupant.grant && it.token.get() == record.revision;
        let handover = handover.filter(is_this_version);
        let version =
            Versioned { occupant: Some(occupant), revision: record.revision, version: () };

        let now = Clock::boot().now();
        let server_time = from_unix_millis(record.now_unix_ms).unwrap_or(SystemTime::UNIX_EPOCH);
        let mut observed = self.observed.lock();
        if let Some(handover) = handover {
            observed.saw(name, version.clone(), handover.heard_at);
        }
        let mut holder = observed.saw(name, version, now).holder(name, asked, now, server_time);
        if let Some(holder) = &mut holder {
            holder.timeout = whole_timeout;
        }
        Ok(holder)
    }

    /// Returns the lease's grant, if that had expired by `asked`.
    pub(crate) fn expired(&self, name: &LeaseName, asked: Moment) -> Option<Expired> {
        let seen = self.observed.lock().last(name)?;
        let grant = seen.record.occupant.as_ref()?.grant;
        let has_expired = seen.holder(name, asked, asked, SystemTime::now()).is_none();
        has_expired.then_some(Expired { grant, revision: seen.record.revision.cast_signed() })
    }

    pub(crate) fn forget(&self, name: &LeaseName) {
        self.observed.lock().forget(name);
    }

    /// Notes the store id in an answer.
    pub(crate) fn saw_store_id(&self, seen: &str) {
        let mut store_id = self.store_id.lock();
        if store_id.last_seen.as_deref() == Some(seen) {
            return;
        }
        if store_id.last_seen.is_some() {
            store_id.changed_at = Some(Clock::boot().now());
        }
        store_id.last_seen = Some(seen.to_owned());
    }

    /// Returns when the store was last found to have been wiped, restored or failed over.
    pub(crate) fn lost_at(&self) -> Option<Moment> {
        self.store_id.lock().changed_at
    }
}
