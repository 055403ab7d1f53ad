//! Side records, and grants that outlast the client that wrote them.
//!
//! As with a claim, no new side record is made during the [restart wait](crate::restart_wait), and a
//! write counts only if the server is confirmed to be the primary.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::try_join_all;
use lease_core::backend::{Occupant, SideKey, SideStore, TickLimits};
use lease_core::{Clock, FencingToken, GrantId, LeaseName, Result, async_trait};
use redis::{Cmd, Script};

use crate::connection::Connection;
use crate::error::in_doubt;
use crate::record::QUEUE_ENDS;
use crate::renew::Heartbeats;
use crate::runner::{Reply, ScriptRunner, has_changed};
use crate::scan::scan;
use crate::scripts;

/// For so many leases at once, so that heartbeats do not queue behind a listing of them all.
const LISTS_AT_ONCE: usize = 256;

pub(crate) struct SideRecords {
    connection: Arc<Connection>,
    runner: Arc<ScriptRunner>,
    heartbeats: Arc<Heartbeats>,
}

fn text(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn decode(json: &[u8]) -> Occupant {
    let occupant = Occupant::from_json(json).ok().filter(|it| it.token.is_some());
    occupant.unwrap_or_else(Occupant::of_damaged_record)
}

impl SideRecords {
    pub(crate) fn new(
        connection: Arc<Connection>,
        runner: Arc<ScriptRunner>,
        heartbeats: Arc<Heartbeats>,
    ) -> Self {
        Self { connection, runner, heartbeats }
    }

    /// Runs a script on a lease and its side records. `details` are its arguments after the name.
    async fn run(
        &self,
        script: &Script,
        name: &LeaseName,
        details: &[impl AsRef<[u8]>],
    ) -> Result<Reply> {
        let settings = &self.connection.settings;
        let keys = &[&*settings.keys.side_of(name), &settings.keys.side];
        let details = details.iter().map(AsRef::as_ref);
        let arguments: &Vec<_> = &[name.as_str().as_bytes()].into_iter().chain(details).collect();
        let sent_at = Clock::boot().now();
        // Calls that come together share a check of the server's name. Its age is under a hundredth
        // of the TTL, which the holder's deadline leaves room for.
        let oldest_check = sent_at - settings.timeouts.heartbeat_interval() / 50;
        let reply = self.connection.failover.call(|primary| async move {
            primary.check_name(oldest_check).await?;
            let reply = self.runner.run_with_keys(&primary, script, keys, arguments).await?;
            primary.confirm(sent_at).await.map_err(in_doubt)?;
            Ok(reply)
        });
        reply.await
    }

    async fn read_json(&self, key: &SideKey) -> Result<Option<Vec<u8>>> {
        let get = Cmd::hget(self.connection.settings.keys.side_of(key.name()), key.label());
        let (_, json) = self.connection.read(get).await?;
        Ok(json)
    }

    /// Removes a record if it is what the script's `expected` names, and says whether it is gone.
    async fn remove_if(&self, key: &SideKey, expected: &[u8]) -> Result<bool> {
        let details = [key.label().as_bytes(), expected];
        Ok(has_changed(&self.run(&scripts::REMOVE_SIDE, key.name(), &details).await?))
    }

    async fn keys_of(&self, name: &LeaseName) -> Result<Vec<SideKey>> {
        let list = Cmd::hkeys(self.connection.settings.keys.side_of(name));
        let (_, labels): (_, Vec<Vec<u8>>) = self.connection.read(list).await?;
        let key = |label: &Vec<u8>| SideKey::new(name.clone(), str::from_utf8(label).ok()?);
        Ok(labels.iter().filter_map(key).collect())
    }
}

#[async_trait]
impl SideStore for SideRecords {
    async fn replace_grant(
        &self,
        name: &LeaseName,
        id: GrantId,
        successor: &Occupant,
    ) -> Result<bool> {
        self.heartbeats.remove_grant(id);
        let reply =
            self.run(&scripts::REPLACE, name, &[&id.to_string(), &successor.to_json()]).await?;
        Ok(has_changed(&reply))
    }

    async fn first_waiters(&self, name: &LeaseName, most: usize) -> Result<Vec<GrantId>> {
        let most = most.to_string();
        let arguments = [name.as_str(), &most].map(str::as_bytes);
        let reply = self.runner.call(&scripts::FIRST_WAITERS, &arguments).await?;
        Ok(reply.iter().skip(1).filter_map(|id| str::from_utf8(id).ok()?.parse().ok()).collect())
    }

    async fn has_waiters(&self, name: &LeaseName) -> Result<bool> {
        let ends = Cmd::hget(&self.connection.settings.keys.queues, format!("{QUEUE_ENDS}{name}"));
        let (_, ends): (_, Option<Vec<u8>>) = self.connection.read(ends).await?;
        Ok(ends.is_some())
    }

    async fn read(&self, key: &SideKey) -> Result<Option<Occupant>> {
        Ok(self.read_json(key).await?.as_deref().map(decode))
    }

    async fn write(
        &self,
        key: &SideKey,
        expected: Option<GrantId>,
        occupant: &Occupant,
    ) -> Result<Option<FencingToken>> {
        let is_infinite = key.is_holder() && occupant.timeout.finite().is_none();
        if expected.is_none() || is_infinite {
            let failover = &self.connection.failover;
            failover
                .call(|primary| async move { primary.check_settings(is_infinite).await })
                .await?;
        }
        let is_waiting = if self.connection.restart_wait.left().is_zero() { "0" } else { "1" };
        let details =
            [key.label(), &text(expected), &occupant.to_json(), &text(occupant.token), is_waiting];
        match &self.run(&scripts::WRITE_SIDE, key.name(), &details).await?[..] {
            [word, token] if word == b"written" => {
                Ok(Some(FencingToken::new(self.connection.number(token)?)))
            }
            [word, left] if word == b"wait" => {
                Err(self.connection.not_yet(self.connection.number(left)?))
            }
            _ => Ok(None),
        }
    }

    async fn remove(&self, key: &SideKey, expected: Option<GrantId>) -> Result<bool> {
        if self.remove_if(key, text(expected).as_bytes()).await? {
            return Ok(true);
        }
        match self.read_json(key).await? {
            // It was damaged or edited by hand, so only its whole text can name it.
            Some(json) if Some(decode(&json).grant) == expected => {
                self.remove_if(key, &[b"=", &*json].concat()).await
            }
            _ => Ok(false),
        }
    }

    async fn list(&self, name: Option<&LeaseName>) -> Result<Vec<SideKey>> {
        if let Some(name) = name {
            return self.keys_of(name).await;
        }
        let mut names = Vec::new();
        let index = &self.connection.settings.keys.side;
        scan(&self.connection, index, "", "", |name, _, _| names.push(name)).await?;
        names.sort_unstable();
        names.dedup();
        let mut keys = Vec::new();
        for names in names.chunks(LISTS_AT_ONCE) {
            keys.extend(try_join_all(names.iter().map(|name| self.keys_of(name))).await?.concat());
        }
        Ok(keys)
    }

    async fn count(&self, name: &LeaseName, _enough: usize) -> Result<usize> {
        let count = Cmd::hlen(self.connection.settings.keys.side_of(name));
        let (_, count) = self.connection.read(count).await?;
        Ok(count)
    }

    fn may_forget(&self) -> bool {
        true
    }

    async fn restore(&self, key: &SideKey, holder: &Occupant, marker: &Occupant) -> Result<bool> {
        let details = [key.label(), &holder.to_json(), &marker.to_json()];
        Ok(has_changed(&self.run(&scripts::RESTORE, key.name(), &details).await?))
    }

    /// With `restart-wait = "off"`, the user has said that the server forgets nothing that matters.
    async fn tick_limits(&self) -> Result<Option<TickLimits>> {
        if self.connection.restart_wait.length.is_zero() {
            return Ok(None);
        }
        let [_, wait_from, now] = &self.runner.call(&scripts::TIMES, &[]).await?[..] else {
            return Err(self.connection.unexpected());
        };
        let time = |text| {
            self.connection
                .number(text)
                .map(|ms| SystemTime::UNIX_EPOCH + Duration::from_millis(ms))
        };
        Ok(Some(TickLimits::new(time(wait_from)?, time(now)?)))
    }
}
