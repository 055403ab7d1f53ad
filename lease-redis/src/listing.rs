//! Listings, which must not take a holder that the server has forgotten for one that has gone.

use std::collections::HashMap;
use std::sync::Arc;

use lease_core::{Clock, Holder, LeaseName, Moment, Result};
use parking_lot::Mutex;

use crate::connection::Connection;
use crate::expiry::Expiry;
use crate::runner::ScriptRunner;
use crate::scripts;

/// What a scan found under one name.
enum Scanned {
    Held(Holder),
    /// The text of a record that is free or has expired.
    Dead(Vec<u8>),
}

/// Lists and sweeps the records under a prefix.
pub(crate) struct Listing {
    connection: Arc<Connection>,
    runner: Arc<ScriptRunner>,
    expiry: Arc<Expiry>,
    /// What the last listing of each name showed, and when it was asked for.
    listed: Mutex<HashMap<LeaseName, (Holder, Moment)>>,
}

impl Listing {
    pub(crate) fn new(
        connection: Arc<Connection>,
        runner: Arc<ScriptRunner>,
        expiry: Arc<Expiry>,
    ) -> Self {
        Self { connection, runner, expiry, listed: Mutex::default() }
    }

    /// Returns the holders under `prefix`.
    ///
    /// During the restart wait a release leaves a tombstone. So a holder that was listed before, and
    /// has no record at all, may be about to write it back. It stays listed until its time is up.
    pub(crate) async fn holders(&self, prefix: &str) -> Result<Vec<Holder>> {
        let asked = Clock::boot().now();
        let records = self.scan(prefix).await?;
        let is_missing =
            |name: &LeaseName| name.as_str().starts_with(prefix) && !records.contains_key(name);
        let misses_any = self.listed.lock().keys().any(is_missing);
        let is_waiting =
            misses_any && self.runner.call(&scripts::SWEEP, &[]).await? == [b"waiting"];

        let mut listed = self.listed.lock();
        listed.retain(|name, (holder, seen)| {
            let is_in_time = asked < holder.timeout.expiry(*seen);
            if is_missing(name) {
                is_waiting && is_in_time
            } else {
                is_in_time && !records.contains_key(name)
            }
        });
        let forgotten = listed.values().filter(|(holder, _)| is_missing(&holder.name));
        let mut holders: Vec<_> = forgotten
            .map(|(holder, seen)| {
                let mut holder = holder.clone();
                holder.expires_in =
                    holder.timeout.finite().map(|_| holder.timeout.expiry(*seen) - asked);
                holder
            })
            .collect();
        for record in records.into_values() {
            let Scanned::Held(holder) = record else { continue };
            listed.insert(holder.name.clone(), (holder.clone(), asked));
            holders.push(holder);
        }
        Ok(holders)
    }

    /// Deletes the free and expired records under `prefix`.
    pub(crate) async fn sweep(&self, prefix: &str) -> Result<()> {
        let records = self.scan(prefix).await?;
        let mut names_and_texts = Vec::new();
        for (name, record) in &records {
            if let Scanned::Dead(text) = record {
                names_and_texts.extend([name.as_str().as_bytes(), text]);
            }
        }
        for arguments in names_and_texts.chunks(2000) {
            self.runner.call(&scripts::SWEEP, arguments).await?;
        }
        Ok(())
    }

    /// Returns every record under `prefix`. A scan may give a field twice.
    async fn scan(&self, prefix: &str) -> Result<HashMap<LeaseName, Scanned>> {
        let keys = &self.connection.settings.keys;
        let escape = |c: char| ["\\*?[]".contains(c).then_some('\\'), Some(c)];
        let pattern: String = prefix.chars().flat_map(escape).flatten().chain(['*']).collect();
        let mut records = HashMap::new();
        let mut cursor = 0;
        loop {
            let mut scan = redis::cmd("HSCAN");
            scan.arg(&keys.leases).arg(cursor).arg("MATCH").arg(&pattern).arg("COUNT").arg(1000);
            let (time, (next, fields)): (_, (u64, Vec<Vec<u8>>)) =
                self.connection.read(scan).await?;
            for [name, record] in fields.as_chunks().0 {
                let Ok(name) = str::from_utf8(name) else { continue };
                let Ok(name) = LeaseName::new(name) else { continue };
                let scanned = match self.expiry.observe(&name, record, time) {
                    Ok(Some(holder)) => Scanned::Held(holder),
                    Ok(None) => Scanned::Dead(record.clone()),
                    Err(_) => Scanned::Held(Holder::of_damaged_record(&name)),
                };
                records.insert(name, scanned);
            }
            cursor = next;
            if cursor == 0 {
                return Ok(records);
            }
        }
    }
}
