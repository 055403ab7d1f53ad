//! One subscription for all of a block's waiters. A message is `-NAME` or `+NAME`.

use futures_util::StreamExt;
use lease_core::Result;
use lease_core::backend::Hints;
use redis::aio::PubSub;

use crate::connection::Connection;
use crate::error::convert;
use crate::primary::Primary;
use crate::socket::connect_subscriber;

/// Reports changes to `hints`, until the subscription ends.
pub(crate) async fn forward(connection: &Connection, hints: &Hints) -> Result<()> {
    let watch = connection.failover.follow(|primary| async move {
        let mut messages = match subscribe(connection, &primary).await {
            Ok(subscriber) => subscriber.into_on_message(),
            Err(error) if error.is_transient() => return Err(error),
            // The waiters poll instead. The connection for commands is as good as before.
            Err(_) => return Ok(()),
        };
        hints.anything_changed();
        while let Some(message) = messages.next().await {
            let Ok(text) = str::from_utf8(message.get_payload_bytes()) else { continue };
            match text.split_at_checked(1) {
                Some(("-", name)) => hints.freed(name),
                Some((_, name)) => hints.taken(name),
                None => {}
            }
        }
        Ok(())
    });
    watch.await
}

/// Fails if this client cannot subscribe.
pub(crate) async fn check(connection: &Connection) -> Result<()> {
    let check = connection.failover.call(|primary| async move {
        subscribe(connection, &primary).await?;
        Ok(())
    });
    check.await
}

async fn subscribe(connection: &Connection, primary: &Primary) -> Result<PubSub> {
    let settings = &connection.settings;
    let mut subscriber = connect_subscriber(settings, &primary.address).await?;
    let subscribed = subscriber.subscribe(&settings.keys.channel).await;
    subscribed.map_err(|error| convert(&connection.describe(), error))?;
    Ok(subscriber)
}
