//! The store's operations, each one transaction.

use std::path::PathBuf;
use std::time::Duration;

use lease_core::backend::{Claim, Claimed, Grant, LeaseStore, Pace, Renewal, Revocation};
use lease_core::{Error, GrantId, Holder, LeaseName, Moment, Result, async_trait};

use crate::connection::{Connection, Durability};
use crate::database::Database;
use crate::error::Failure;
use crate::host::Host;
use crate::record;
use crate::worker::{Priority, Worker};

pub(crate) struct SqliteStore {
    worker: Worker,
}

impl SqliteStore {
    pub(crate) fn new(path: PathBuf, operation_timeout: Duration) -> Result<Self> {
        // Giving up a little early lets the error say that the file is locked.
        Ok(Self { worker: Worker::start(path.into(), operation_timeout * 4 / 5)? })
    }

    /// Runs `call` on the file. Where there is none yet, the answer is the default: no lease.
    async fn run_if_made<T: Default + Send + 'static>(
        &self,
        call: impl Fn(&mut Connection) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T> {
        let call = move |db: &mut Database| db.open()?.map_or_else(|| Ok(T::default()), &call);
        self.worker.run(Priority::InOrder, call).await
    }

    async fn delete(&self, name: &LeaseName, id: GrantId) -> Result<bool> {
        let name = name.clone();
        self.run_if_made(move |db| {
            db.write(Durability::Synced, |sql, _| record::delete(sql, &name, id))
        })
        .await
    }
}

fn refusal(
    sql: &rusqlite::Connection,
    host: &Host,
    claim: &Claim,
) -> Result<Option<Claimed>, Failure> {
    let holder = record::holder(sql, host, &claim.name)?;
    let rival = holder.filter(|holder| Some(holder.grant) != claim.replaces);
    Ok(rival.map(|holder| Claimed::Taken(Box::new(holder))))
}

#[async_trait]
impl LeaseStore for SqliteStore {
    fn describe(&self) -> String {
        format!("SQLite file {:?}", self.worker.path)
    }

    async fn claim(&self, claim: &Claim) -> Result<Claimed> {
        let claim = claim.clone();
        self.worker
            .run(Priority::InOrder, move |db| {
                let db = db.open_or_create()?;
                // A waiter's poll ends here, and never takes the write lock from a heartbeat.
                if let Some(refusal) = refusal(&db.sql, &db.host, &claim)? {
                    return Ok(refusal);
                }
                db.write(Durability::Synced, |sql, host| match refusal(sql, host, &claim)? {
                    Some(refusal) => Ok(refusal),
                    None => {
                        let token = record::insert(sql, host, &claim)?;
                        Ok(Claimed::Granted { token, counted_from: claim.sent_at })
                    }
                })
            })
            .await
    }

    async fn renew(&self, grants: &[Grant], sent_at: Moment) -> Result<Vec<Renewal>> {
        let grants = grants.to_vec();
        self.worker
            .run(Priority::Heartbeat, move |db| {
                let Some(db) = db.open()? else {
                    return Ok(vec![Renewal::Gone { successor: None }; grants.len()]);
                };
                db.write(Durability::Unsynced, |sql, host| {
                    let renew = |grant| match record::renew(sql, host, grant)? {
                        true => Ok(Renewal::Renewed { counted_from: sent_at }),
                        false => Ok(Renewal::Gone { successor: record::owner(sql, &grant.name) }),
                    };
                    grants.iter().map(renew).collect()
                })
            })
            .await
    }

    async fn release(&self, grant: &Grant) -> Result<bool> {
        self.delete(&grant.name, grant.id).await
    }

    async fn revoke(&self, revocation: &Revocation) -> Result<bool> {
        let revocation = revocation.clone();
        self.run_if_made(move |db| {
            db.write(Durability::Synced, |sql, _| record::revoke(sql, &revocation))
        })
        .await
    }

    /// Deletes the claim's row. The claim was queued before this, so by now it has either run or
    /// never will.
    async fn abandon(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        self.delete(name, id).await?;
        Ok(())
    }

    async fn lookup(&self, name: &LeaseName) -> Result<Option<Holder>> {
        let name = name.clone();
        self.run_if_made(move |db| record::holder(&db.sql, &db.host, &name)).await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Holder>> {
        let prefix = prefix.to_owned();
        self.run_if_made(move |db| record::holders(&db.sql, &db.host, &prefix)).await
    }

    async fn sweep(&self, prefix: &str) -> Result<()> {
        let prefix = prefix.to_owned();
        self.run_if_made(move |db| {
            // Most sweeps find nothing, and then take no write lock.
            if record::expired(&db.sql, &db.host, &prefix)?.is_empty() {
                return Ok(());
            }
            db.write(Durability::Unsynced, |sql, host| {
                for holder in record::expired(sql, host, &prefix)? {
                    record::delete(sql, &holder.name, holder.grant)?;
                }
                Ok(())
            })
        })
        .await
    }

    async fn verify_location(&self) -> Result<()> {
        if self.run_if_made(|_| Ok(true)).await? {
            return Ok(());
        }
        let problem = "does not exist, or has never had a lease; check the path";
        Err(Error::Config(format!("{} {problem}", self.describe()).into()))
    }

    fn data_loss(&self, _: &LeaseName) -> Option<Moment> {
        *self.worker.lost_at.lock()
    }

    async fn close(&self) -> Result<()> {
        self.worker.close().await;
        Ok(())
    }

    fn pace(&self) -> Pace {
        let poll = Duration::from_millis(50);
        let handover = Duration::from_millis(100);
        Pace { poll, handover, ..Pace::default() }
    }
}
