//! One etcd watch on the prefix, for all of a block's waiters.

use etcd_client::{Error as EtcdError, EventType, WatchClient, WatchOptions};
use lease_core::Result;
use lease_core::backend::Hints;

use crate::connection::Connection;
use crate::record::Keys;

/// Ends with the connection: a watch on one that has gone silent would never say so.
pub(crate) async fn forward(connection: &Connection, keys: &Keys, hints: &Hints) -> Result<()> {
    let line = connection.line();
    let watching = connection.call_on(&line, |client| follow(client.watch_client(), keys, hints));
    line.retired.run_until_cancelled(watching).await.unwrap_or(Ok(()))
}

async fn follow(mut client: WatchClient, keys: &Keys, hints: &Hints) -> Result<(), EtcdError> {
    let mut stream = client.watch(keys.lease(""), Some(WatchOptions::new().with_prefix())).await?;
    while let Some(response) = stream.message().await? {
        // Compaction and an expired auth token both look like this. The error leads to a new
        // connection, and so to a new token.
        if response.canceled() {
            return Err(EtcdError::WatchError(response.cancel_reason().to_owned()));
        }
        if response.created() {
            hints.anything_changed();
        }
        for event in response.events() {
            let Some(name) = event.kv().and_then(|stored| keys.name(stored.key())) else {
                continue;
            };
            match event.event_type() {
                EventType::Delete => hints.freed(name.as_str()),
                EventType::Put => hints.taken(name.as_str()),
            }
        }
    }
    Ok(())
}
