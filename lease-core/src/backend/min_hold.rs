//! The time until which a lease is to count as held, whatever becomes of its holder.

use std::time::SystemTime;

use super::format::{Occupant, to_unix_millis};
use super::side::{SideKey, remove_present};
use super::store::LeaseStore;
use crate::types::error::{Error, Result};
use crate::types::grant::GrantId;
use crate::types::names::{LeaseName, OwnerName};
use crate::types::settings::HeartbeatTimeout;

/// The record keeps that time as its last heartbeat.
fn end_of(record: &Occupant) -> Option<SystemTime> {
    record.last_heartbeat
}

pub(crate) async fn read(store: &dyn LeaseStore, name: &LeaseName) -> Result<Option<SystemTime>> {
    Ok(store.side()?.read(&SideKey::min_hold(name)).await?.as_ref().and_then(end_of))
}

/// Sets the time, unless a later one is stored. The caller may have been paused past its lease.
pub(crate) async fn write(
    store: &dyn LeaseStore,
    name: &LeaseName,
    until: SystemTime,
) -> Result<()> {
    let side = store.side()?;
    let key = SideKey::min_hold(name);
    let record = Occupant {
        grant: GrantId::random(),
        owner: OwnerName::new("(min-hold)")?,
        note: None,
        timeout: HeartbeatTimeout::Infinite,
        token: None,
        since: Some(store.clock().wall()),
        last_heartbeat: Some(until),
    };
    let mut expected = None;
    while side.write(&key, expected, &record).await?.is_none() {
        let refused = expected.take();
        let Some(stored) = side.read(&key).await? else { continue };
        if stored.has_newer_format() {
            let problem = format!("the min-hold of {name:?} was written by a newer release");
            return Err(Error::Unsupported(problem.into()));
        }
        if end_of(&stored) > Some(until) {
            break;
        }
        // No write can name the version of a record that was damaged or edited by hand.
        if stored.is_damaged() || refused == Some(stored.grant) {
            remove_present(side, &key, |present| present.grant == stored.grant).await?;
        } else {
            expected = Some(stored.grant);
        }
    }
    Ok(())
}

/// Removes the time, if it is still `until`.
pub(crate) async fn remove(
    store: &dyn LeaseStore,
    name: &LeaseName,
    until: SystemTime,
) -> Result<()> {
    let is_meant =
        |record: &Occupant| end_of(record).map(to_unix_millis) == Some(to_unix_millis(until));
    remove_present(store.side()?, &SideKey::min_hold(name), is_meant).await
}

/// Removes those of these side records that are such times, and have passed or are damaged.
pub(crate) async fn sweep(store: &dyn LeaseStore, keys: &[SideKey]) -> Result<()> {
    let side = store.side()?;
    for key in keys.iter().filter(|key| **key == SideKey::min_hold(key.name())) {
        if let Some(record) = side.read(key).await?
            && !record.has_newer_format()
            && end_of(&record).is_none_or(|end| end < store.clock().wall())
        {
            side.remove(key, Some(record.grant)).await?;
        }
    }
    Ok(())
}
