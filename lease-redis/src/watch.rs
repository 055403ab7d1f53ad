//! One subscription for all of a block's waiters. A message is `-NAME` for a lease that is
//! free, `+NAME` for one that is taken, `>IDNAME` for a waiter that was served, or `<IDNAME` for one
//! that has left.

use futures_util::StreamExt;
use lease_core::backend::Hints;
use lease_core::{GrantId, Result};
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
            report(message.get_payload_bytes(), hints);
        }
        Ok(())
    });
    watch.await
}

fn report(message: &[u8], hints: &Hints) -> Option<()> {
    let (sign, rest) = str::from_utf8(message).ok()?.split_at_checked(1)?;
    match sign {
        "-" => hints.freed(rest),
        ">" => {
            let (id, name) = split_waiter(rest)?;
            hints.waiter_served(name, id);
        }
        "<" => {
            let (id, name) = split_waiter(rest)?;
            hints.waiter_left(name, id);
        }
        _ => hints.taken(rest),
    }
    Some(())
}

/// Splits `IDNAME`, whose id has 32 digits.
fn split_waiter(text: &str) -> Option<(GrantId, &str)> {
    let (id, name) = text.split_at_checked(32)?;
    Some((id.parse().ok()?, name))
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
