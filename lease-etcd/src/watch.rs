//! One etcd watch on the prefix, for all of a block's waiters.

use etcd_client::{Error as EtcdError, EventType, WatchClient, WatchOptions};
use futures_util::TryFutureExt;
use lease_core::Result;
use lease_core::backend::Hints;

use crate::connection::Connection;
use crate::error::convert;
use crate::record::Keys;

/// Reports changes to `hints`, until the watch ends.
pub(crate) async fn forward(connection: &Connection, keys: &Keys, hints: &Hints) -> Result<()> {
    let converted = |error| convert(&connection.describe(), error);
    connection
        .failover
        .follow(|client| follow(client.watch_client(), keys, hints).map_err(converted))
        .await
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
