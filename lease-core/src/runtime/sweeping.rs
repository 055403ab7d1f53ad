//! Removing what unused names have left in a store, on request and in the background.

use std::time::Duration;

use tokio::time::sleep;

use super::client::Client;
use crate::backend::min_hold;
use crate::backend::sweep::Sweep;
use crate::types::error::{Error, Result};

/// How many records one call of the store removes, so that it ends well within its time limit.
const NAMES_PER_CALL: usize = 64;

/// What one pass has done.
pub(crate) struct Swept {
    removed: usize,
    /// See [`Unused::undecided_for`](crate::backend::Unused::undecided_for).
    undecided_for: Option<Duration>,
}

/// Removes the records that are known to be unused now.
pub(crate) async fn sweep_once(client: &Client, sweep: &Sweep) -> Result<Swept> {
    let mut swept = sweep_leases(client, sweep).await?;
    match client.long_call(sweep_side_records(client, sweep)).await {
        Ok(undecided_for) => swept.undecided_for = swept.undecided_for.max(undecided_for),
        // A client that may not use them has left none.
        Err(Error::NotPermitted(_) | Error::Unsupported(_)) => {}
        Err(error) => return Err(error),
    }
    Ok(swept)
}

/// Does the same without the side records, which can only be listed for the whole store.
pub(crate) async fn sweep_leases(client: &Client, sweep: &Sweep) -> Result<Swept> {
    let mut unused = client.long_call(client.store.find_unused(sweep)).await?;
    // Other clients may have the same list, and each should start somewhere else.
    fastrand::shuffle(&mut unused.names);
    let mut removed = 0;
    for names in unused.names.chunks(NAMES_PER_CALL) {
        removed += client.call(client.store.remove_unused(sweep, names)).await?;
    }
    Ok(Swept { removed, undecided_for: unused.undecided_for })
}

/// Removes the side records that have served their purpose, and returns how much longer the entries
/// of holders that seem dead must be observed.
async fn sweep_side_records(client: &Client, sweep: &Sweep) -> Result<Option<Duration>> {
    let mut keys = client.store.side()?.list(None).await?;
    keys.retain(|key| key.name().as_str().starts_with(&sweep.prefix));
    min_hold::sweep(&*client.store, &keys).await?;
    client.modes.sweep(&keys).await
}

/// Does the same, observes the records that look abandoned for their TTL, and then removes those.
/// It returns how many it has removed in all.
pub(crate) async fn sweep_fully(client: &Client, sweep: &Sweep) -> Result<usize> {
    let first = sweep_once(client, sweep).await?;
    let Some(wait) = first.undecided_for else { return Ok(first.removed) };
    // A sleep can end a little before a moment on the store's clock.
    sleep(wait + wait / 100).await;
    Ok(first.removed + sweep_once(client, sweep).await?.removed)
}

/// Returns the time until a client's next sweep in the background. It is random, so that clients
/// do not sweep together.
pub(super) fn until_next_sweep(sweep_after: Duration) -> Duration {
    sweep_after.mul_f64(0.5 + fastrand::f64() / 2.0)
}
