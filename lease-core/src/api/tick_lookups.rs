//! What an [`Inspector`] does with the records of recurring jobs.

use std::time::SystemTime;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::inspector::Inspector;
use crate::backend::min_hold;
use crate::backend::side::{SideKey, remove_present};
use crate::backend::tick_record::TickRecord;
use crate::types::error::{Error, Result};
use crate::types::holder::Holder;
use crate::types::names::LeaseName;
use crate::types::tick::{LastTick, TickOutcome};

/// How many jobs are looked up at once.
const PIPELINE: usize = 16;

/// Each of these gives [`Error::Unsupported`] for a backend of your own that keeps no side records.
impl Inspector {
    /// Returns the latest tick of the job `name` that any host has started.
    pub async fn last_tick(&self, name: impl AsRef<str>) -> Result<Option<LastTick>> {
        let name = LeaseName::new(name)?;
        let client = self.client();
        let read = || client.call(TickRecord::read(&*client.store, &name));
        let Some(first) = read().await? else { return Ok(None) };
        let owner = &first.last.owner;
        let is_its_host = |it: Holder| it.owner == *owner || it.owner == owner.placeholder();
        if first.last.outcome.is_some() || self.holder(&name).await?.is_some_and(is_its_host) {
            return Ok(Some(first.last));
        }
        // Its host no longer has the lease. It may have recorded the end just before.
        Ok(read().await?.map(|again| match again.version == first.version {
            true => LastTick { outcome: Some(TickOutcome::CutShort), ..again.last },
            false => again.last,
        }))
    }

    /// Returns the last ticks of all jobs whose names start with `prefix`, sorted by name. One that
    /// cannot be understood is left out.
    pub async fn last_ticks(&self, prefix: &str) -> Result<Vec<LastTick>> {
        let mut keys = self.client().call(self.client().store.side()?.list(None)).await?;
        keys.retain(|key| {
            key.name().as_str().starts_with(prefix) && *key == SideKey::tick(key.name())
        });
        keys.sort_unstable();
        let look_up = async |key: SideKey| match self.last_tick(key.name()).await {
            Err(Error::Damaged(_) | Error::Unsupported(_)) => Ok(None),
            last => last,
        };
        let lookups: Vec<_> = keys.into_iter().map(look_up).collect();
        let ticks: Vec<_> = stream::iter(lookups).buffered(PIPELINE).try_collect().await?;
        Ok(ticks.into_iter().flatten().collect())
    }

    /// Removes a job's last tick, so that it counts as never having run.
    ///
    /// Use it for a job that is gone, or after a host whose clock was far ahead has started a tick. The
    /// present tick can then start a second time.
    pub async fn forget_tick(&self, name: impl AsRef<str>) -> Result<()> {
        let key = SideKey::tick(&LeaseName::new(name)?);
        self.client().call(remove_present(self.client().store.side()?, &key, |_| true)).await
    }

    /// Returns the time that [`set_min_hold`](Self::set_min_hold) has stored for a lease.
    pub async fn min_hold(&self, name: impl AsRef<str>) -> Result<Option<SystemTime>> {
        self.client().call(min_hold::read(&*self.client().store, &LeaseName::new(name)?)).await
    }

    /// Stores the time until which `lease run --min-hold` takes a lease for held, even if its holder is
    /// gone. Nothing else is kept out by it. If a later time is stored, that stays.
    pub async fn set_min_hold(&self, name: impl AsRef<str>, until: SystemTime) -> Result<()> {
        let name = LeaseName::new(name)?;
        self.client().call(min_hold::write(&*self.client().store, &name, until)).await
    }

    /// Removes that time if it is still `until`, and so spares the hold of a later run.
    pub async fn end_min_hold(&self, name: impl AsRef<str>, until: SystemTime) -> Result<()> {
        let name = LeaseName::new(name)?;
        self.client().call(min_hold::remove(&*self.client().store, &name, until)).await
    }
}
