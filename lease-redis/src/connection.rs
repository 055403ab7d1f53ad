//! Requests to whichever server is the primary, and what they show of data loss.

use std::sync::Arc;
use std::time::Duration;

use humantime::format_duration;
use lease_core::backend::Failover;
use lease_core::{Clock, Error, Moment, Result};
use redis::{FromRedisValue, Pipeline};

use crate::dial::Deployment;
use crate::expiry::ReadTime;
use crate::primary::Primary;
use crate::restart_wait::RestartWait;
use crate::settings::Settings;

/// A block's connection to Redis.
pub(crate) struct Connection {
    pub(crate) failover: Failover<Deployment>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) restart_wait: RestartWait,
}

impl Connection {
    pub(crate) fn new(settings: Arc<Settings>, restart_wait: Duration) -> Self {
        let failover = Failover::new(Deployment::new(Arc::clone(&settings)));
        Self { failover, settings, restart_wait: RestartWait::new(restart_wait) }
    }

    pub(crate) fn describe(&self) -> String {
        self.settings.describe()
    }

    /// Returns the error for a reply that no script gives.
    pub(crate) fn unexpected(&self) -> Error {
        Error::Unavailable(format!("{} gave an unexpected reply", self.describe()).into())
    }

    /// Notes that a script has refused a grant for this much more of the restart wait, and returns the error.
    pub(crate) fn not_yet(&self, left_ms: u64) -> Error {
        self.restart_wait.saw_wait(Duration::from_millis(left_ms));
        let left = self.restart_wait.left();
        let detail = format!(
            "{} has started, failed over or been emptied, and may have forgotten a holder; it grants \
             nothing for {} more (`restart-wait`, which can be `off` for a development server)",
            self.describe(),
            format_duration(Duration::from_secs(left.as_secs() + 1))
        );
        Error::NotYet { detail: detail.into(), ready_in: left }
    }

    /// Reads a number in a script's reply.
    pub(crate) fn number(&self, text: &[u8]) -> Result<u64> {
        let number = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
        number.ok_or_else(|| self.unexpected())
    }

    /// Does [`Primary::check_name`] for every request but a heartbeat. Those requests share one check
    /// in each heartbeat interval.
    pub(crate) async fn check_name(&self, primary: &Primary) -> Result<Moment> {
        primary.check_name(Clock::boot().now() - self.settings.timeouts.heartbeat_interval()).await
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
        let answers = self.failover.call(|primary| async move {
            self.check_name(&primary).await?;
            primary.query(&commands).await
        });
        let (answer, (seconds, micros), wait_from): (T, (u32, u32), Option<Vec<u8>>) =
            answers.await?;
        self.restart_wait.saw_marker(wait_from.as_deref());
        let millis = u64::from(seconds) * 1000 + u64::from(micros) / 1000;
        Ok((ReadTime::new(asked, millis), answer))
    }
}
