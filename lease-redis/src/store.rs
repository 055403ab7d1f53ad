use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use humantime::format_duration;
use lease_core::backend::{
    Claim, Claimed, Failover, Grant, Hints, LeaseStore, Occupant, Pace, Renewal, Revocation,
};
use lease_core::{
    Clock, Error, FencingToken, GrantId, Holder, LeaseName, Moment, OwnerName, Result, async_trait,
};
use parking_lot::Mutex;
use redis::{FromRedisValue, Pipeline, Script};

use crate::config::Settings;
use crate::connection::{Deployment, Primary};
use crate::error::convert;
use crate::scripts;

/// How long a grant on a connection spares its later scripts the slow look at the server's settings.
const RECHECK: Duration = Duration::from_secs(10);

/// A script's reply: a word that says what happened, and its details.
pub(crate) type Reply = Vec<Vec<u8>>;

pub(crate) struct RedisStore {
    pub(crate) connection: Failover<Deployment>,
    pub(crate) settings: Arc<Settings>,
    /// Zero if it is off.
    restart_wait: Duration,
    /// Each held grant's whole record, to write back if the server forgets it.
    held: Mutex<HashMap<GrantId, Box<Occupant>>>,
    /// When a script last ran. A marker that is missing soon after has been lost, not never written.
    saw_marker: Mutex<Option<Moment>>,
    has_sent_a_script: AtomicBool,
    /// What the last listing of each name showed, and when it was asked for.
    pub(crate) listed: Mutex<HashMap<LeaseName, (Holder, Moment)>>,
}

fn is_grant(reply: &Reply) -> bool {
    reply.first().is_some_and(|word| word == b"granted")
}

/// Whether a release or a revocation found its grant.
fn has_changed(reply: &Reply) -> bool {
    reply.get(1).is_some_and(|found| found == b"1")
}

fn number(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok()?.parse().ok()
}

impl RedisStore {
    pub(crate) fn new(settings: Settings, restart_wait: Duration) -> Self {
        let settings = Arc::new(settings);
        let connection = Failover::new(Deployment(Arc::clone(&settings)));
        Self {
            connection,
            settings,
            restart_wait,
            held: Mutex::default(),
            saw_marker: Mutex::default(),
            has_sent_a_script: false.into(),
            listed: Mutex::default(),
        }
    }

    /// Runs a script. If `counts` is true of the reply, a majority must then confirm the primary.
    pub(crate) async fn run(
        &self,
        script: &Script,
        arguments: &[&str],
        counts: fn(&Reply) -> bool,
    ) -> Result<Reply> {
        let reply = self.connection.call(|primary| async move {
            let mut confirmed = if primary.has_witnesses() { Vec::new() } else { b"*".to_vec() };
            for _ in 0..3 {
                let (now, checked) = (Clock::boot().now(), *primary.checked.lock());
                let is_checked = checked.is_some_and(|checked| now - checked < RECHECK);
                let reply =
                    self.invoke(&primary, script, (&confirmed, is_checked), arguments).await?;
                if !is_checked && is_grant(&reply) {
                    *primary.checked.lock() = Some(now);
                }
                if let [word, reign] = &reply[..]
                    && word == b"confirm"
                {
                    primary.confirm().await?;
                    confirmed.clone_from(reign);
                    continue;
                }
                if counts(&reply) {
                    // The script has written, so whatever this failure is, the engine must clean up.
                    primary
                        .confirm()
                        .await
                        .map_err(|error| Error::Unavailable(error.to_string().into()))?;
                }
                return Ok(reply);
            }
            Err(self.unexpected())
        });
        reply.await.inspect(|_| *self.saw_marker.lock() = Some(Clock::boot().now()))
    }

    async fn invoke(
        &self,
        primary: &Primary,
        script: &Script,
        (confirmed, is_checked): (&[u8], bool),
        arguments: &[&str],
    ) -> Result<Reply> {
        let keys = &self.settings.keys;
        let has_seen_marker = self
            .saw_marker
            .lock()
            .is_some_and(|seen| Clock::boot().now() - seen < self.restart_wait);
        let mut call = script.prepare_invoke();
        call.key(&keys.leases).key(&keys.state).key(&keys.abandoned);
        call.arg(&keys.channel)
            .arg(self.restart_wait.as_millis().to_string())
            .arg(u8::from(has_seen_marker));
        call.arg(confirmed).arg(u8::from(is_checked)).arg(arguments);
        self.has_sent_a_script.store(true, SeqCst);
        let reply = call.invoke_async(&mut primary.connection.clone()).await;
        reply.map_err(|error| convert(&self.describe(), error))
    }

    /// Reads, and gives the server's time in milliseconds just before.
    pub(crate) async fn read<T: FromRedisValue>(&self, command: redis::Cmd) -> Result<(u64, T)> {
        let mut commands = Pipeline::new();
        commands.cmd("TIME").add_command(command);
        let answers = self.connection.call(|primary| async move {
            let answers = commands.query_async(&mut primary.connection.clone()).await;
            answers.map_err(|error| convert(&self.describe(), error))
        });
        let ((seconds, micros), answer): ((u64, u64), T) = answers.await?;
        Ok((seconds * 1000 + micros / 1000, answer))
    }

    async fn free(&self, name: &LeaseName, id: GrantId, details: &[&str]) -> Result<bool> {
        self.held.lock().remove(&id);
        let reply = self
            .run(&scripts::RELEASE, &[&[name.as_str(), &id.to_string()], details].concat(), |_| {
                false
            })
            .await?;
        Ok(has_changed(&reply))
    }

    async fn send_heartbeats(&self, grants: &[Grant], with_records: bool) -> Result<Reply> {
        let record = |id| self.held.lock().get(id).filter(|_| with_records).map(|it| it.to_json());
        let texts: Vec<_> = grants
            .iter()
            .map(|it| (it.id.to_string(), record(&it.id).unwrap_or_default()))
            .collect();
        let arguments = grants
            .iter()
            .zip(&texts)
            .flat_map(|(grant, (id, record))| [grant.name.as_str(), id, record]);
        self.run(&scripts::RENEW, &arguments.collect::<Vec<_>>(), |_| true).await
    }

    fn not_yet(&self, millis: u64) -> Error {
        let left = format_duration(Duration::from_secs(millis.div_ceil(1000)));
        let detail = format!(
            "{} has started, failed over or been emptied, and may have forgotten a holder; it grants \
             nothing for {left} more (`restart-wait`, which can be `off` for a development server)",
            self.describe()
        );
        Error::NotYet { detail: detail.into(), ready_in: Duration::from_millis(millis) }
    }

    fn unexpected(&self) -> Error {
        Error::Unavailable(format!("{} gave an unexpected reply", self.describe()).into())
    }
}

#[async_trait]
impl LeaseStore for RedisStore {
    fn describe(&self) -> String {
        self.settings.describe()
    }

    async fn claim(&self, claim: &Claim) -> Result<Claimed> {
        let occupant = Occupant::new(claim);
        let replaces = claim.replaces.map(|grant| grant.to_string()).unwrap_or_default();
        let (id, is_infinite) =
            (claim.id.to_string(), if claim.timeout.finite().is_some() { "" } else { "1" });
        let arguments = [claim.name.as_str(), &id, &occupant.to_json(), &replaces, is_infinite];
        let reply = self.run(&scripts::CLAIM, &arguments, is_grant).await?;
        let number = |text| number(text).ok_or_else(|| self.unexpected());
        match reply.iter().map(Vec::as_slice).collect::<Vec<_>>()[..] {
            [b"granted", token] => {
                let token = FencingToken::new(number(token)?);
                self.held
                    .lock()
                    .insert(claim.id, Box::new(Occupant { token: Some(token), ..occupant }));
                Ok(Claimed::Granted { token, counted_from: claim.sent_at })
            }
            [b"taken", record, now] => {
                let holder = self.settings.keys.decode(&claim.name, record, number(now)?)?;
                Ok(Claimed::Taken(Box::new(holder.ok_or_else(|| self.unexpected())?)))
            }
            [b"wait", millis] => Err(self.not_yet(number(millis)?)),
            _ => Err(self.unexpected()),
        }
    }

    async fn renew(&self, grants: &[Grant], sent_at: Moment) -> Result<Vec<Renewal>> {
        let mut reply = self.send_heartbeats(grants, false).await?;
        if reply.iter().any(|answer| answer == b"?") {
            reply = self.send_heartbeats(grants, true).await?;
        }
        let renewal = |answer: &Vec<u8>| match answer.split_first() {
            Some((b'+', _)) => Renewal::Renewed { counted_from: sent_at },
            other => {
                let successor =
                    other.and_then(|(_, owner)| OwnerName::new(str::from_utf8(owner).ok()?).ok());
                Renewal::Gone { successor }
            }
        };
        Ok(reply.iter().skip(1).map(renewal).collect())
    }

    async fn release(&self, grant: &Grant) -> Result<bool> {
        self.free(&grant.name, grant.id, &[&grant.token.to_string()]).await
    }

    async fn revoke(&self, Revocation { grant, placeholder, .. }: &Revocation) -> Result<bool> {
        let arguments = [
            grant.name.as_str(),
            &grant.id.to_string(),
            &placeholder.grant.to_string(),
            placeholder.owner.as_str(),
        ];
        Ok(has_changed(&self.run(&scripts::REVOKE, &arguments, |_| false).await?))
    }

    async fn evict(&self, grant: &Grant) -> Result<bool> {
        self.free(&grant.name, grant.id, &[&grant.token.to_string(), "evicted"]).await
    }

    async fn abandon(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        if !self.has_sent_a_script.load(SeqCst) {
            return Ok(());
        }
        self.free(name, id, &[""]).await.map(drop)
    }

    async fn lookup(&self, name: &LeaseName) -> Result<Option<Holder>> {
        let keys = &self.settings.keys;
        let (now, record): (_, Option<Vec<u8>>) =
            self.read(redis::Cmd::hget(&keys.leases, name.as_str())).await?;
        record.map_or(Ok(None), |record| keys.decode(name, &record, now))
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Holder>> {
        self.holders(prefix).await
    }

    async fn sweep(&self, prefix: &str) -> Result<()> {
        let records = self.scan(prefix).await?;
        let dead = records.iter().filter(|(_, holder)| holder.is_none());
        for names in dead.map(|(name, _)| name.as_str()).collect::<Vec<_>>().chunks(1000) {
            self.run(&scripts::SWEEP, names, |_| false).await?;
        }
        Ok(())
    }

    async fn audit(&self) -> Result<()> {
        self.try_subscribe().await
    }

    async fn watch(&self, hints: &Hints) -> Result<()> {
        self.forward(hints).await
    }

    fn unanswered(&self, waited: Duration) {
        self.connection.unanswered(waited);
    }

    /// A script blocks the server, so one renews only so many.
    fn pace(&self) -> Pace {
        Pace { batch: const { NonZeroUsize::new(1000).unwrap() }, ..Pace::default() }
    }
}
