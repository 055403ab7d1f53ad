//! Running a script in the epoch that it was told of.
//!
//! A script compares the marker with the epoch that the client passes. `INFO` follows it on the same
//! connection, and the reply counts only if the server is still in that epoch. No epoch comes back,
//! so it was the present one when the script ran.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use lease_core::{Clock, Result};
use redis::{ErrorKind, FromRedisValue, Pipeline, RedisError, Script, ServerErrorKind};

use crate::connection::Connection;
use crate::error::convert;
use crate::info::Info;
use crate::primary::{Authority, Primary};
use crate::scripts;

/// A script's reply: a word that says what happened, and its details.
pub(crate) type Reply = Vec<Vec<u8>>;

/// The marker's `run_id`, `replid` and `wait_from_unix_ms`. Each is empty if it is missing.
type Marker = [Vec<u8>; 3];

/// How often a script is tried while other clients change the marker.
const MAX_ROUNDS: usize = 3;

/// Says whether a script that answers with a word and a flag has changed what it was to.
pub(crate) fn has_changed(reply: &Reply) -> bool {
    matches!(&reply[..], [_, found] if found == b"1")
}

/// Runs a block's scripts, and keeps the marker up to date.
pub(crate) struct ScriptRunner {
    connection: Arc<Connection>,
    has_sent_a_script: AtomicBool,
}

impl ScriptRunner {
    pub(crate) fn new(connection: Arc<Connection>) -> Self {
        Self { connection, has_sent_a_script: AtomicBool::new(false) }
    }

    /// Says whether any script may have reached a server.
    pub(crate) fn has_sent_a_script(&self) -> bool {
        self.has_sent_a_script.load(SeqCst)
    }

    /// Runs a script that grants and renews nothing.
    pub(crate) async fn call(&self, script: &Script, arguments: &[&[u8]]) -> Result<Reply> {
        let reply = self.connection.failover.call(|primary| async move {
            self.connection.check_name(&primary).await?;
            self.run(&primary, script, arguments).await
        });
        reply.await
    }

    /// Runs a script, after writing the marker of this epoch if that is still to do.
    pub(crate) async fn run(
        &self,
        primary: &Primary,
        script: &Script,
        arguments: &[&[u8]],
    ) -> Result<Reply> {
        self.run_with_keys(primary, script, &[], arguments).await
    }

    /// Does the same for a script that has more keys than the usual four.
    pub(crate) async fn run_with_keys(
        &self,
        primary: &Primary,
        script: &Script,
        more_keys: &[&str],
        arguments: &[&[u8]],
    ) -> Result<Reply> {
        let mut commands = self.command(primary, script, more_keys, arguments);
        commands.cmd("INFO").arg("replication");
        for _ in 0..MAX_ROUNDS {
            let (reply, info): (Reply, String) = self.send(primary, script, &commands).await?;
            primary.check_epoch(&Info::new(&info))?;
            match reply.split_first() {
                Some((word, marker)) if word == b"new-epoch" => {
                    let marker = marker.try_into().map_err(|_| self.connection.unexpected())?;
                    self.mark_epoch(primary, marker).await?;
                }
                _ => {
                    self.connection.restart_wait.script_ran();
                    return Ok(reply);
                }
            }
        }
        Err(self.connection.unexpected())
    }

    /// Runs a script once, without the check of the epoch. That serves a release that finds its
    /// record, which is right on any server that takes the write.
    pub(crate) async fn run_unchecked(
        &self,
        primary: &Primary,
        script: &Script,
        arguments: &[&[u8]],
    ) -> Result<Reply> {
        let commands = self.command(primary, script, &[], arguments);
        let (reply,) = self.send(primary, script, &commands).await?;
        Ok(reply)
    }

    fn command(
        &self,
        primary: &Primary,
        script: &Script,
        more_keys: &[&str],
        arguments: &[&[u8]],
    ) -> Pipeline {
        let keys = &self.connection.settings.keys;
        let mut commands = Pipeline::new();
        commands.cmd("EVALSHA").arg(script.get_hash());
        commands.arg(4 + more_keys.len());
        commands.arg(&keys.leases).arg(&keys.state).arg(&keys.abandoned).arg(&keys.queues);
        commands.arg(more_keys);
        commands
            .arg(&keys.channel)
            .arg(self.connection.restart_wait.length.as_millis().to_string());
        commands.arg(&primary.epoch.run_id).arg(&primary.epoch.replid);
        commands.arg(arguments);
        commands
    }

    /// Sends commands that call `script`, which is loaded if the server does not have it.
    async fn send<T: FromRedisValue>(
        &self,
        primary: &Primary,
        script: &Script,
        commands: &Pipeline,
    ) -> Result<T> {
        let mut connection = primary.connection.clone();
        self.has_sent_a_script.store(true, SeqCst);
        let answer = match commands.query_async(&mut connection).await {
            Err(error) if lacks_script(&error) => match script.load_async(&mut connection).await {
                Ok(_) => commands.query_async(&mut connection).await,
                Err(error) => Err(error),
            },
            answer => answer,
        };
        answer.map_err(|error| convert(&self.connection.describe(), error))
    }

    /// Replaces `marker`, which is missing or from another epoch, and starts the wait if one is due.
    async fn mark_epoch(&self, primary: &Primary, marker: &Marker) -> Result<()> {
        let mut questions = Pipeline::new();
        questions.cmd("INFO").cmd("INFO").arg("commandstats");
        let (general, commands): (String, String) = primary.query(&questions).await?;
        let info = Info::new(&(general + &commands));
        primary.check_epoch(&info)?;

        let [run_id, _, wait_from] = marker;
        // The `replid` also changes when a first replica attaches, and then has no predecessor.
        let has_lost_nothing = run_id == primary.epoch.run_id.as_bytes()
            && is_number(wait_from)
            && !info.was_promoted();
        let mut waited = String::new();
        if !has_lost_nothing {
            primary.confirm(Clock::boot().now()).await?;
            waited = self.waited_already(primary, marker, &info).as_millis().to_string();
        }

        let mut call = scripts::MARK_EPOCH.key(&self.connection.settings.keys.state);
        call.arg(&marker[..]).arg(&primary.epoch.run_id).arg(&primary.epoch.replid).arg(waited);
        let marked = call.invoke_async(&mut primary.connection.clone()).await;
        marked.map_err(|error| convert(&self.connection.describe(), error))
    }

    /// Returns how much of the wait is over already. A server that has only ever been the primary
    /// can have lost nothing since its start.
    fn waited_already(&self, primary: &Primary, [run_id, ..]: &Marker, info: &Info) -> Duration {
        let follows_another =
            matches!(primary.authority, Authority::Quorum(_)) && !run_id.is_empty();
        let may_have_lost_since = follows_another
            || self.connection.restart_wait.had_marker()
            || info.was_promoted()
            || info.was_reset()
            // It may have been given the slot of a node that died.
            || info.is_in_cluster();
        if may_have_lost_since { Duration::ZERO } else { info.uptime() }
    }
}

fn is_number(text: &[u8]) -> bool {
    str::from_utf8(text).is_ok_and(|text| text.parse::<i64>().is_ok())
}

fn lacks_script(error: &RedisError) -> bool {
    crate::error::first(error.clone()).kind() == ErrorKind::Server(ServerErrorKind::NoScript)
}
