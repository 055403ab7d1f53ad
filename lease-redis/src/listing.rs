//! Listings, which must not take a holder that the server has forgotten for one that has gone.

use std::collections::HashMap;
use std::sync::Arc;

use lease_core::{Clock, Holder, LeaseName, Moment, Result};
use parking_lot::Mutex;

use crate::connection::Connection;
use crate::expiry::Expiry;
use crate::runner::ScriptRunner;
use crate::scan::scan;
use crate::scripts;

/// Lists the records under a prefix.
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
        let is_waiting = misses_any && self.is_in_restart_wait().await?;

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
        for holder in records.into_values().flatten() {
            listed.insert(holder.name.clone(), (holder.clone(), asked));
            holders.push(holder);
        }
        Ok(holders)
    }

    /// Asks the server. A sweep of no records changes nothing, and says whether it has to wait.
    async fn is_in_restart_wait(&self) -> Result<bool> {
        let reply = self.runner.call(&scripts::SWEEP, &[]).await?;
        Ok(reply == [b"waiting"])
    }

    /// Returns every record under `prefix`, with its holder unless it is free or has expired.
    async fn scan(&self, prefix: &str) -> Result<HashMap<LeaseName, Option<Holder>>> {
        let mut records = HashMap::new();
        let observe = |name: LeaseName, text: &[u8], time| {
            let holder = self.expiry.observe(&name, text, time);
            let holder = holder.unwrap_or_else(|_| Some(Holder::of_damaged_record(&name)));
            records.insert(name, holder);
        };
        scan(&self.connection, &self.connection.settings.keys.leases, "", prefix, observe).await?;
        Ok(records)
    }
}
