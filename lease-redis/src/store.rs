use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use humantime::format_duration;
use lease_core::backend::{
    Claim, Claimed, Failover, Grant, Hints, LeaseStore, ObservedRecords, Occupant, Pace, Renewal,
    Revocation,
};
use lease_core::{
    Clock, EndpointHealth, Error, FencingToken, GrantId, Holder, LeaseName, Moment, OwnerName,
    Result, async_trait,
};
use parking_lot::Mutex;
use redis::{FromRedisValue, Pipeline, Script};

use crate::config::{Mode, Settings};
use crate::connection::Deployment;
use crate::expiry::ReadTime;
use crate::primary::Primary;
use crate::restart_wait::RestartWait;
use crate::run::Reply;
use crate::scripts;
use crate::witnesses::Witnesses;

pub(crate) struct RedisStore {
    pub(crate) connection: Failover<Deployment>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) restart_wait: RestartWait,
    /// Each held grant's whole record, to write back if the server forgets it.
    held: Mutex<HashMap<GrantId, Box<Occupant>>>,
    pub(crate) observed: Mutex<ObservedRecords<Arc<[u8]>>>,
    pub(crate) has_sent_a_script: AtomicBool,
    /// What the last listing of each name showed, and when it was asked for.
    pub(crate) listed: Mutex<HashMap<LeaseName, (Holder, Moment)>>,
}

/// Whether a release or a revocation found its grant.
fn has_changed(reply: &Reply) -> bool {
    matches!(&reply[..], [_, found] if found == b"1")
}

/// The script has written, so whatever failed after it, the engine must clean up.
fn in_doubt(error: Error) -> Error {
    Error::Unavailable(error.to_string().into())
}

impl RedisStore {
    pub(crate) fn new(settings: Settings, restart_wait: Duration) -> Self {
        let settings = Arc::new(settings);
        Self {
            connection: Failover::new(Deployment(Arc::clone(&settings))),
            settings,
            restart_wait: RestartWait::new(restart_wait),
            held: Mutex::default(),
            observed: Mutex::default(),
            has_sent_a_script: false.into(),
            listed: Mutex::default(),
        }
    }

    /// [`Primary::check_name`] for all but heartbeats, which share one check in each interval.
    async fn check_name(&self, primary: &Primary) -> Result<Moment> {
        primary.check_name(Clock::boot().now() - self.settings.heartbeat_interval).await
    }

    /// Runs a script that grants and renews nothing.
    pub(crate) async fn call(&self, script: &Script, arguments: &[&[u8]]) -> Result<Reply> {
        let reply = self.connection.call(|primary| async move {
            self.check_name(&primary).await?;
            self.run(&primary, script, arguments).await
        });
        reply.await
    }

    /// Makes one read, and says when.
    pub(crate) async fn read<T: FromRedisValue>(
        &self,
        command: redis::Cmd,
    ) -> Result<(ReadTime, T)> {
        let asked = Clock::boot().now();
        let mut commands = Pipeline::new();
        commands
            .add_command(command)
            .cmd("TIME")
            .hget(&self.settings.keys.state, "wait_from_unix_ms");
        let answers = self.connection.call(|primary| async move {
            self.check_name(&primary).await?;
            primary.query(&commands).await
        });
        let (answer, (seconds, micros), wait_from): (T, (u32, u32), Option<Vec<u8>>) =
            answers.await?;
        self.restart_wait.saw_marker(wait_from.as_deref());
        let millis = u64::from(seconds) * 1000 + u64::from(micros) / 1000;
        Ok((ReadTime::new(asked, millis), answer))
    }

    /// Runs the claim's script, and gives the moment from which a grant counts.
    async fn send_claim(&self, claim: &Claim, occupant: &Occupant) -> Result<(Reply, Moment)> {
        let id = claim.id.to_string();
        let json = occupant.to_json();
        let replaces = claim.replaces.map(|grant| grant.to_string()).unwrap_or_default();
        let expired_text = self.expired_text(&claim.name, claim.sent_at).unwrap_or_default();
        let is_waiting: &[u8] = if self.restart_wait.left().is_zero() { b"" } else { b"1" };
        let arguments = [
            claim.name.as_str().as_bytes(),
            id.as_bytes(),
            json.as_bytes(),
            replaces.as_bytes(),
            &expired_text,
            is_waiting,
        ];
        let reply = self.connection.call(|primary| async move {
            let counted_from = self.check_name(&primary).await?.min(claim.sent_at);
            primary.check_settings(claim.timeout.finite().is_none()).await?;
            let reply = self.run(&primary, &scripts::CLAIM, &arguments).await?;
            if reply.first().is_some_and(|word| word == b"granted") {
                primary.confirm(claim.sent_at).await.map_err(in_doubt)?;
            }
            Ok((reply, counted_from))
        });
        reply.await
    }

    async fn free(&self, name: &LeaseName, id: GrantId, details: &[&str]) -> Result<bool> {
        self.held.lock().remove(&id);
        let id = id.to_string();
        let texts = [name.as_str(), &id].into_iter().chain(details.iter().copied());
        let arguments: &Vec<_> = &texts.map(str::as_bytes).collect();
        let freed = self.connection.call(|primary| async move {
            self.check_name(&primary).await?;
            Ok(has_changed(&self.run_unchecked(&primary, &scripts::RELEASE, arguments).await?)
                || has_changed(&self.run(&primary, &scripts::RELEASE, arguments).await?))
        });
        freed.await
    }

    async fn send_heartbeats(
        &self,
        grants: &[Grant],
        sent_at: Moment,
        with_records: bool,
    ) -> Result<Reply> {
        let record = |id| self.held.lock().get(id).filter(|_| with_records).map(|it| it.to_json());
        let texts: Vec<_> = grants
            .iter()
            .map(|it| (it.id.to_string(), record(&it.id).unwrap_or_default()))
            .collect();
        let arguments = grants
            .iter()
            .zip(&texts)
            .flat_map(|(grant, (id, record))| [grant.name.as_str(), id, record]);
        let arguments: Vec<_> = arguments.map(str::as_bytes).collect();
        let reply = self.connection.call(|primary| async move {
            primary.check_name(sent_at).await?;
            let reply = self.run(&primary, &scripts::RENEW, &arguments).await?;
            primary.confirm(sent_at).await.map(|()| reply)
        });
        reply.await
    }

    fn not_yet(&self) -> Error {
        let left = self.restart_wait.left();
        let detail = format!(
            "{} has started, failed over or been emptied, and may have forgotten a holder; it grants \
             nothing for {} more (`restart-wait`, which can be `off` for a development server)",
            self.describe(),
            format_duration(Duration::from_secs(left.as_secs() + 1))
        );
        Error::NotYet { detail: detail.into(), ready_in: left }
    }

    fn number(&self, text: &[u8]) -> Result<u64> {
        str::from_utf8(text)
            .ok()
            .and_then(|text| text.parse().ok())
            .ok_or_else(|| self.unexpected())
    }

    pub(crate) fn unexpected(&self) -> Error {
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
        let (reply, counted_from) = self.send_claim(claim, &occupant).await?;
        let [word, wait_from, details @ ..] = &reply[..] else { return Err(self.unexpected()) };
        self.restart_wait.saw_marker(Some(wait_from));
        match (&word[..], details) {
            (b"granted", [token]) => {
                let token = FencingToken::new(self.number(token)?);
                let record = Occupant { token: Some(token), ..occupant };
                self.held.lock().insert(claim.id, Box::new(record));
                Ok(Claimed::Granted { token, counted_from })
            }
            (b"taken", [record, now]) => {
                let time = ReadTime::new(claim.sent_at, self.number(now)?);
                let holder = self.observe(&claim.name, record, time)?;
                Ok(Claimed::Taken(Box::new(holder.ok_or_else(|| self.unexpected())?)))
            }
            (b"wait", [millis]) => {
                self.restart_wait.saw_wait(Duration::from_millis(self.number(millis)?));
                Err(self.not_yet())
            }
            _ => Err(self.unexpected()),
        }
    }

    async fn renew(&self, grants: &[Grant], sent_at: Moment) -> Result<Vec<Renewal>> {
        let mut reply = self.send_heartbeats(grants, sent_at, false).await?;
        if reply.iter().any(|answer| answer == b"?") {
            reply = self.send_heartbeats(grants, sent_at, true).await?;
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
        Ok(has_changed(&self.call(&scripts::REVOKE, &arguments.map(str::as_bytes)).await?))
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
        let (time, record): (_, Option<Vec<u8>>) =
            self.read(redis::Cmd::hget(&keys.leases, name.as_str())).await?;
        record.map_or(Ok(None), |record| self.observe(name, &record, time))
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Holder>> {
        self.holders(prefix).await
    }

    async fn sweep(&self, prefix: &str) -> Result<()> {
        self.delete_dead(prefix).await
    }

    async fn check_endpoints(&self, limit: Duration) -> Vec<EndpointHealth> {
        if matches!(self.settings.mode, Mode::Standalone) {
            return Vec::new();
        }
        Witnesses::new(&self.settings, self.settings.endpoints.clone()).check(limit).await
    }

    async fn audit(&self) -> Result<()> {
        self.try_subscribe().await
    }

    async fn watch(&self, hints: &Hints) -> Result<()> {
        self.forward(hints).await
    }

    fn data_loss(&self, _: &LeaseName) -> Option<Moment> {
        self.restart_wait.lost_at()
    }

    fn unanswered(&self, waited: Duration) {
        self.connection.unanswered(waited);
    }

    /// A script blocks the server, so one renews only so many.
    fn pace(&self) -> Pace {
        Pace { batch: const { NonZeroUsize::new(1000).unwrap() }, ..Pace::default() }
    }
}
