//! Removing the records and the entries of the dead. A release leaves nothing.

use std::collections::BTreeSet;

use lease_core::backend::Unused;
use lease_core::{Clock, LeaseName, Result};

use crate::connection::Connection;
use crate::expiry::Expiry;
use crate::record::QUEUE_ENDS;
use crate::runner::ScriptRunner;
use crate::scan::scan;
use crate::scripts;

/// How many queues one script goes through, since it blocks the server.
const QUEUES_PER_SCRIPT: usize = 100;

/// Returns the leases under `prefix` whose records are free, or have been observed to expire.
pub(crate) async fn find_unused(
    connection: &Connection,
    expiry: &Expiry,
    prefix: &str,
) -> Result<Unused> {
    let mut unused = Unused::default();
    let judge = |name: LeaseName, text: &[u8], time| {
        // The others need not be remembered.
        if !expiry.seems_live(&name, text, time) {
            match expiry.observe(&name, text, time) {
                Ok(None) => unused.names.push(name),
                Ok(Some(holder)) if holder.looks_abandoned => {
                    unused.add_undecided(holder.expires_in)
                }
                Ok(Some(_)) | Err(_) => {}
            }
        }
    };
    scan(connection, &connection.settings.keys.leases, "", prefix, judge).await?;
    Ok(unused)
}

/// Deletes those of these records that are still unused, and returns how many.
pub(crate) async fn remove_unused(
    connection: &Connection,
    runner: &ScriptRunner,
    expiry: &Expiry,
    names: &[LeaseName],
) -> Result<usize> {
    let now = Clock::boot().now();
    let texts: Vec<_> =
        names.iter().filter_map(|it| Some((it, expiry.expired_text(it, now)?))).collect();
    let arguments: Vec<_> =
        texts.iter().flat_map(|(name, text)| [name.as_str().as_bytes(), text]).collect();
    match &runner.call(&scripts::SWEEP, &arguments).await?[..] {
        [_, removed] => Ok(connection.number(removed)? as usize),
        _ => Ok(0),
    }
}

/// Removes the expired entries from the queues of the leases under `prefix`.
pub(crate) async fn sweep_queues(
    connection: &Connection,
    runner: &ScriptRunner,
    prefix: &str,
) -> Result<()> {
    let mut names = BTreeSet::new();
    let collect = |name, _: &[u8], _| {
        names.insert(name);
    };
    scan(connection, &connection.settings.keys.queues, QUEUE_ENDS, prefix, collect).await?;
    let names: Vec<_> = names.iter().map(|name| name.as_str().as_bytes()).collect();
    for names in names.chunks(QUEUES_PER_SCRIPT) {
        runner.call(&scripts::SWEEP_QUEUES, names).await?;
    }
    Ok(())
}
