//! Whether the one name of a standalone deployment still leads to this server.
//!
//! A hosted service fails over by pointing its name at another server, and old connections may stay
//! up. Whatever begins before a new connection finds the name unchanged also begins before the
//! successor's restart wait. So a grant's time counts from no later than the last such check.
//!
//! A server that has never had a replica cannot be failed over. There a check that gets no answer,
//! as when the server has all the clients that it takes, is no reason to lose a lease.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use lease_core::{Clock, Error, Moment, Result};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::error::convert;
use crate::info::Info;
use crate::settings::Settings;
use crate::socket::connect;

/// The least time between two checks, so that a flood of claims cannot use up the local ports.
const SPACING: Duration = Duration::from_millis(10);

/// The longest wait for a check whose answer is not needed.
const OPTIONAL_CHECK: Duration = Duration::from_secs(1);

/// After this long, a missing replica counts as removed for good.
const REPLICA_MISSED_FOR: Duration = Duration::from_secs(600);

pub(crate) struct NameCheck {
    run_id: String,
    /// When the last connection that led to this server was begun.
    confirmed_at: Mutex<Moment>,
    /// Callers who come during a check share the next one.
    one_at_a_time: tokio::sync::Mutex<()>,
    replicas: Mutex<Replicas>,
    /// Whether the server had a replica at any time that this client knows of.
    is_replicated: AtomicBool,
}

#[derive(Default)]
struct Replicas {
    usual: u32,
    missing_since: Option<Moment>,
}

impl NameCheck {
    /// Starts with the server of this `run_id`, to which a connection begun at `dialled_at` has led.
    pub(crate) fn new(run_id: String, dialled_at: Moment) -> Self {
        Self {
            run_id,
            confirmed_at: Mutex::new(dialled_at),
            one_at_a_time: Default::default(),
            replicas: Mutex::default(),
            is_replicated: AtomicBool::new(false),
        }
    }

    /// Makes sure that the name led here at `oldest` or later, and says when it did.
    pub(crate) async fn confirm(&self, settings: &Settings, oldest: Moment) -> Result<Moment> {
        let recent = || Some(*self.confirmed_at.lock()).filter(|at| *at >= oldest);
        if let Some(at) = recent() {
            return Ok(at);
        }
        let _turn = self.one_at_a_time.lock().await;
        if let Some(at) = recent() {
            return Ok(at);
        }
        let rest = *self.confirmed_at.lock() + SPACING - Clock::boot().now();
        if !rest.is_zero() {
            sleep(rest).await;
        }

        let begun = Clock::boot().now();
        let info = if self.is_replicated.load(SeqCst) {
            Some(info_from_new_connection(settings).await?)
        } else {
            let limit = OPTIONAL_CHECK.min(settings.timeouts.heartbeat_interval());
            let answer = timeout(limit, info_from_new_connection(settings)).await;
            answer.ok().and_then(Result::ok)
        };
        if info.is_some_and(|info| info.epoch().is_none_or(|epoch| epoch.run_id != self.run_id)) {
            let problem = format!("{} now leads to another server", settings.describe());
            return Err(Error::Unavailable(problem.into()));
        }
        *self.confirmed_at.lock() = begun;
        Ok(begun)
    }

    /// Notes which replicas the server has now.
    pub(crate) fn saw_replicas(&self, info: &Info) {
        let count = info.replicas();
        let mut replicas = self.replicas.lock();
        if info.has_had_replica() && !self.is_replicated.swap(true, SeqCst) {
            // It may have left before this connection was made.
            replicas.usual = 1;
        }
        if count < replicas.usual {
            let now = Clock::boot().now();
            if now - *replicas.missing_since.get_or_insert(now) < REPLICA_MISSED_FOR {
                return;
            }
        }
        *replicas = Replicas { usual: count, missing_since: None };
    }

    /// Says whether the server lacks a replica that it had, and that may have been promoted.
    pub(crate) fn lacks_a_replica(&self) -> bool {
        self.replicas.lock().missing_since.is_some()
    }
}

/// Asks whichever server the name leads to now.
async fn info_from_new_connection(settings: &Settings) -> Result<Info> {
    let mut connection = connect(settings, &settings.endpoints[0], &settings.login).await?;
    let text = redis::cmd("INFO").query_async::<String>(&mut connection).await;
    Ok(Info::new(&text.map_err(|error| convert(&settings.describe(), error))?))
}
