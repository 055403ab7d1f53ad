//! One etcd watch on the leases and their queues, for all of a block's waiters.

use etcd_client::{Error as EtcdError, Event, EventType, WatchClient, WatchOptions};
use futures_util::TryFutureExt;
use lease_core::Result;
use lease_core::backend::{Hints, Occupant};

use crate::connection::Connection;
use crate::error::convert;
use crate::queue::Queues;
use crate::record::Keys;
use crate::release::Releases;

/// Those who are told of changes. The entries that it has shown are forgotten when it is dropped.
pub(crate) struct Watch<'a> {
    pub(crate) keys: &'a Keys,
    pub(crate) hints: &'a Hints,
    pub(crate) queues: &'a Queues,
    pub(crate) releases: &'a Releases,
}

impl Watch<'_> {
    /// Reports changes, until the watch ends.
    pub(crate) async fn forward(&self, connection: &Connection) -> Result<()> {
        let converted = |error| convert(&connection.describe(), error);
        connection
            .failover
            .follow(|client| self.follow(client.watch_client()).map_err(converted))
            .await
    }

    async fn follow(&self, mut client: WatchClient) -> Result<(), EtcdError> {
        let (start, end) = self.keys.watched_range();
        let mut stream = client.watch(start, Some(WatchOptions::new().with_range(end))).await?;
        while let Some(response) = stream.message().await? {
            // Compaction and an expired auth token both look like this. The error leads to a new
            // connection, and so to a new token.
            if response.canceled() {
                return Err(EtcdError::WatchError(response.cancel_reason().to_owned()));
            }
            if response.created() {
                self.hints.anything_changed();
            }
            for event in response.events() {
                self.report(event);
            }
        }
        Ok(())
    }

    fn report(&self, event: &Event) {
        let Some(stored) = event.kv() else { return };
        let is_put = event.event_type() == EventType::Put;
        if let Some(name) = self.keys.name(stored.key()) {
            let name = name.as_str();
            if !is_put {
                return self.hints.freed(name);
            }
            self.hints.taken(name);
            if self.hints.has_waiter(name)
                && let Ok(holder) = Occupant::from_json(stored.value())
            {
                self.queues.saw_grant(holder.grant, stored);
                self.hints.handed_over(name, holder.grant);
                self.hints.waiter_served(name, holder.grant);
            }
        } else if let Some((name, id)) = self.keys.parse_entry(stored.key()) {
            self.releases.saw_entry(&name, id, is_put.then_some(stored));
            if !is_put {
                self.hints.waiter_left(name.as_str(), id);
            }
        }
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.releases.forget_entries();
    }
}
