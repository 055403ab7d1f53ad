//! The server that a connection leads to, and the checks that it is still the primary.

use std::sync::Arc;
use std::time::Duration;

use lease_core::backend::Address;
use lease_core::{Clock, Error, Moment, Result};
use parking_lot::Mutex;
use redis::{FromRedisValue, Pipeline};

use crate::error::convert;
use crate::info::{Epoch, Info};
use crate::name_check::NameCheck;
use crate::quorum::PrimaryQuorum;
use crate::settings::Settings;
use crate::socket::ServerConnection;

/// For how long a look at the server's settings serves later claims.
const RECHECK: Duration = Duration::from_secs(10);

/// A connection to the server that was the primary when it was made.
pub(crate) struct Primary {
    pub(crate) settings: Arc<Settings>,
    pub(crate) connection: ServerConnection,
    pub(crate) address: Address,
    /// A connection serves one epoch. In the next its calls fail, and so it is replaced.
    pub(crate) epoch: Epoch,
    pub(crate) authority: Authority,
    /// The last look at the server's settings, and when it was taken.
    pub(crate) last_info: Mutex<(Moment, Info)>,
}

/// Who says which server is the primary. One that has been deposed may not know it.
pub(crate) enum Authority {
    /// The Sentinels, or the nodes of a Cluster.
    Quorum(PrimaryQuorum),
    /// The name of a standalone server.
    Name(NameCheck),
}

impl Primary {
    pub(crate) async fn query<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T> {
        let answer = commands.query_async(&mut self.connection.clone()).await;
        answer.map_err(|error| convert(&self.settings.describe(), error))
    }

    /// Makes sure that a standalone server's name led here at `oldest` or later, and returns the
    /// latest moment from which a grant may count. Call it before a request.
    pub(crate) async fn check_name(&self, oldest: Moment) -> Result<Moment> {
        match &self.authority {
            Authority::Name(name) => name.confirm(&self.settings, oldest).await,
            Authority::Quorum(_) => Ok(Moment::NEVER),
        }
    }

    /// Fails unless this server is still the primary. Call it after a request, sent at `sent_at`,
    /// that counts only there.
    ///
    /// Any two majorities share a member, and none goes back to a deposed primary. So if one still
    /// names this server, the request was sent before a successor's wait could start.
    pub(crate) async fn confirm(&self, sent_at: Moment) -> Result<()> {
        match &self.authority {
            Authority::Quorum(quorum) if quorum.primary().await? != self.address => {
                Err(self.deposed())
            }
            Authority::Name(name) if name.lacks_a_replica() => {
                name.confirm(&self.settings, sent_at).await?;
                Ok(())
            }
            Authority::Quorum(_) | Authority::Name(_) => Ok(()),
        }
    }

    /// Fails if `info` shows that this connection's epoch is over.
    pub(crate) fn check_epoch(&self, info: &Info) -> Result<()> {
        if let Authority::Name(name) = &self.authority {
            name.saw_replicas(info);
        }
        if info.is_in(&self.epoch) { Ok(()) } else { Err(self.deposed()) }
    }

    /// Fails if the server is set up in a way that could lose a lease.
    pub(crate) async fn check_settings(&self, is_infinite: bool) -> Result<()> {
        let now = Clock::boot().now();
        if now - self.last_info.lock().0 > RECHECK {
            let (text,): (String,) = self.query(Pipeline::new().cmd("INFO")).await?;
            *self.last_info.lock() = (now, Info::new(&text));
        }
        let Some(hazard) = self.last_info.lock().1.hazard(is_infinite) else { return Ok(()) };
        let store = self.settings.describe();
        Err(Error::Unsafe(format!("{store} could lose a lease: {hazard}").into()))
    }

    fn deposed(&self) -> Error {
        let problem = format!("Redis at {} is no longer the primary that it was", self.address);
        Error::Unavailable(problem.into())
    }
}
