//! The store's operations, each one transaction.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use lease_core::backend::{
    Applied, Batch, Claim, Claimed, Grant, LeaseStore, Occupant, Pace, QueueSupport, Renewal,
    Revocation, SideKey, SideStore, Sweep, Unused,
};
use lease_core::{
    Error, FencingToken, GrantId, Holder, LeaseName, Moment, Result, Waiter, async_trait,
};

use crate::connection::{Connection, Durability};
use crate::database::Database;
use crate::error::Failure;
use crate::worker::{Priority, Worker};
use crate::{claim, queue, record, side, sweep};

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
}

#[async_trait]
impl LeaseStore for SqliteStore {
    fn describe(&self) -> String {
        format!("SQLite file {:?}", self.worker.path)
    }

    async fn claim(&self, claim: &Claim) -> Result<Claimed> {
        let mut applied = self.apply(&Batch::new(vec![claim], Vec::new())).await?;
        applied.claims.pop().expect("each claim has an answer")
    }

    /// Keeps the write lock, which heartbeats need too, for no more than some milliseconds.
    fn max_batch(&self) -> NonZeroUsize {
        const { NonZeroUsize::new(256).unwrap() }
    }

    async fn apply(&self, batch: &Batch<'_>) -> Result<Applied> {
        let claims: Vec<_> = batch.claims.iter().copied().cloned().collect();
        let releases: Vec<_> = batch.releases.iter().copied().cloned().collect();
        let apply = move |db: &mut Database| match db.open()? {
            Some(db) => claim::apply(db, &claims, &releases),
            None if claims.is_empty() => Ok((Vec::new(), vec![false; releases.len()])),
            None => claim::apply(db.open_or_create()?, &claims, &releases),
        };
        let (claimed, released) = self.worker.run(Priority::InOrder, apply).await?;
        let explain = |failure: Failure| failure.into_error(&self.worker.path);
        let claimed = claimed.into_iter().map(|result| result.map_err(explain));
        Ok(Applied::new(claimed.collect(), released.into_iter().map(Ok).collect()))
    }

    fn queue_support(&self) -> QueueSupport {
        QueueSupport::Ordered
    }

    async fn waiters(&self, name: &LeaseName) -> Result<Vec<Waiter>> {
        let name = name.clone();
        self.run_if_made(move |db| queue::waiters(&db.sql, &db.host, &name)).await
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
        let grant = grant.clone();
        self.run_if_made(move |db| {
            db.write(Durability::Synced, |sql, _| record::delete(sql, &grant.name, grant.id))
        })
        .await
    }

    async fn revoke(&self, revocation: &Revocation) -> Result<bool> {
        let revocation = revocation.clone();
        self.run_if_made(move |db| {
            db.write(Durability::Synced, |sql, _| record::revoke(sql, &revocation))
        })
        .await
    }

    /// Deletes the claim's rows. The claim was queued before this, so by now it has either run or
    /// never will.
    async fn abandon(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        let name = name.clone();
        self.run_if_made(move |db| {
            db.write(Durability::Synced, |sql, _| {
                record::delete(sql, &name, id)?;
                if queue::has_table(sql)? { queue::remove_entry(sql, id) } else { Ok(()) }
            })
        })
        .await
    }

    fn side_store(&self) -> Option<&dyn SideStore> {
        Some(self)
    }

    async fn lookup(&self, name: &LeaseName) -> Result<Option<Holder>> {
        let name = name.clone();
        self.run_if_made(move |db| record::holder(&db.sql, &db.host, &name)).await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Holder>> {
        let prefix = prefix.to_owned();
        self.run_if_made(move |db| record::holders(&db.sql, &db.host, &prefix)).await
    }

    async fn find_unused(&self, Sweep { prefix, .. }: &Sweep) -> Result<Unused> {
        let prefix = prefix.clone();
        self.run_if_made(move |db| sweep::find_unused(db, &prefix)).await
    }

    async fn remove_unused(&self, _: &Sweep, names: &[LeaseName]) -> Result<usize> {
        let names = names.to_vec();
        self.run_if_made(move |db| sweep::remove_unused(db, &names)).await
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
        Pace { poll: Duration::from_millis(50), ..Pace::default() }
    }
}

#[async_trait]
impl SideStore for SqliteStore {
    async fn replace_grant(
        &self,
        name: &LeaseName,
        id: GrantId,
        successor: &Occupant,
    ) -> Result<bool> {
        let name = name.clone();
        let successor = successor.clone();
        self.run_if_made(move |db| {
            db.write(Durability::Unsynced, |sql, host| {
                record::replace(sql, host, &name, id, &successor)
            })
        })
        .await
    }

    async fn first_waiters(&self, name: &LeaseName, most: usize) -> Result<Vec<GrantId>> {
        let name = name.clone();
        self.run_if_made(move |db| queue::first_waiters(&db.sql, &name, most)).await
    }

    async fn read(&self, key: &SideKey) -> Result<Option<Occupant>> {
        let key = key.clone();
        self.run_if_made(move |db| side::read(&db.sql, &key)).await
    }

    async fn write(
        &self,
        key: &SideKey,
        expected: Option<GrantId>,
        occupant: &Occupant,
    ) -> Result<Option<FencingToken>> {
        // As with a lease, no holder outlives the power cut that could lose its heartbeat.
        let is_heartbeat = key.is_holder() && expected.is_some();
        let durability = if is_heartbeat { Durability::Unsynced } else { Durability::Synced };
        let key = key.clone();
        let occupant = occupant.clone();
        let write = move |db: &mut Database| {
            let db = if expected.is_none() { Some(db.open_or_create()?) } else { db.open()? };
            let Some(db) = db else { return Ok(None) };
            db.write(durability, |sql, _| side::write(sql, &key, expected, &occupant))
        };
        self.worker.run(Priority::InOrder, write).await
    }

    async fn remove(&self, key: &SideKey, expected: Option<GrantId>) -> Result<bool> {
        let key = key.clone();
        let remove = move |db: &mut Connection| {
            db.write(Durability::Synced, |sql, _| side::remove(sql, &key, expected)).map(Some)
        };
        Ok(self.run_if_made(remove).await?.unwrap_or(true))
    }

    async fn list(&self, name: Option<&LeaseName>) -> Result<Vec<SideKey>> {
        let name = name.cloned();
        self.run_if_made(move |db| side::list(&db.sql, name.as_ref())).await
    }

    async fn count(&self, name: &LeaseName, _enough: usize) -> Result<usize> {
        let name = name.clone();
        self.run_if_made(move |db| side::count(&db.sql, &name)).await
    }
}
