//! One subscription for all of a block's waiters. A message is `-NAME` or `+NAME`.

use futures_util::StreamExt;
use lease_core::Result;
use lease_core::backend::{Hints, LeaseStore};
use redis::aio::PubSub;

use crate::error::convert;
use crate::primary::Primary;
use crate::socket::connect_subscriber;
use crate::store::RedisStore;

impl RedisStore {
    async fn subscribe(&self, primary: &Primary) -> Result<PubSub> {
        let mut subscriber = connect_subscriber(&self.settings, &primary.address).await?;
        let subscribed = subscriber.subscribe(&self.settings.keys.channel).await;
        subscribed.map_err(|error| convert(&self.describe(), error))?;
        Ok(subscriber)
    }

    pub(crate) async fn try_subscribe(&self) -> Result<()> {
        self.connection
            .call(|primary| async move { self.subscribe(&primary).await.map(drop) })
            .await
    }

    pub(crate) async fn forward(&self, hints: &Hints) -> Result<()> {
        let watch = self.connection.follow(|primary| async move {
            let mut messages = match self.subscribe(&primary).await {
                Ok(subscriber) => subscriber.into_on_message(),
                Err(error) if error.is_transient() => return Err(error),
                // The waiters poll instead. The connection for commands is as good as before.
                Err(_) => return Ok(()),
            };
            hints.anything_changed();
            while let Some(message) = messages.next().await {
                match str::from_utf8(message.get_payload_bytes())
                    .ok()
                    .and_then(|it| it.split_at_checked(1))
                {
                    Some(("-", name)) => hints.freed(name),
                    Some((_, name)) => hints.taken(name),
                    None => {}
                }
            }
            Ok(())
        });
        watch.await
    }
}
