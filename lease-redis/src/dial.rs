//! Connecting to the primary that has the prefix's keys.
//!
//! The library's own managers neither follow a failover nor notice a silent connection, and its
//! cluster client may run a script twice. So only its plain connections are used.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use lease_core::backend::Dial;
use lease_core::{Clock, Error, Result, async_trait};
use parking_lot::Mutex;

use crate::error::convert;
use crate::info::Info;
use crate::name_check::NameCheck;
use crate::primary::{Authority, Primary};
use crate::quorum::PrimaryQuorum;
use crate::settings::{Mode, Settings};
use crate::socket::connect;

/// Finds the primary of a standalone server, of Sentinels or of a Cluster, and connects to it.
///
/// It counts as one endpoint. If a Cluster's seeds raced here, each would connect to all of its nodes.
pub(crate) struct Deployment {
    settings: Arc<Settings>,
    /// Each dial starts with another seed, since one may know only nodes that are gone.
    next_seed: AtomicUsize,
}

impl Deployment {
    pub(crate) fn new(settings: Arc<Settings>) -> Self {
        Self { settings, next_seed: AtomicUsize::new(0) }
    }
}

#[async_trait]
impl Dial for Deployment {
    type Client = Primary;

    async fn dial(&self, _: usize) -> Result<Primary> {
        let settings = &self.settings;
        let dialled_at = Clock::boot().now();
        let quorum = match &settings.mode {
            Mode::Standalone => None,
            Mode::Sentinel { .. } => Some(PrimaryQuorum::new(settings, settings.endpoints.clone())),
            Mode::Cluster => {
                let first_seed = self.next_seed.fetch_add(1, Relaxed);
                Some(PrimaryQuorum::of_cluster(settings, first_seed).await?)
            }
        };
        let address = match &quorum {
            Some(quorum) => quorum.primary().await?,
            None => settings.endpoints[0].clone(),
        };
        let mut connection = connect(settings, &address, &settings.login).await?;

        let store = format!("Redis at {address}");
        let text = redis::cmd("INFO").query_async::<String>(&mut connection).await;
        let info = Info::new(&text.map_err(|error| convert(&store, error))?);
        let refuse = |kind: fn(_) -> Error, problem| kind(format!("{store} {problem}").into());
        if info.is_sentinel() {
            return Err(refuse(Error::Config, "is a Sentinel; use redis+sentinel://"));
        } else if info.is_in_cluster() && matches!(settings.mode, Mode::Standalone) {
            return Err(refuse(Error::Config, "is part of a Cluster; use redis+cluster://"));
        } else if !info.is_primary() {
            return Err(refuse(Error::Unavailable, "is a replica"));
        }
        let epoch = info.epoch().ok_or_else(|| {
            let problem =
                "shows no run_id and master_replid in INFO, by which a restart is noticed";
            refuse(Error::Unsafe, problem)
        })?;

        let authority = match quorum {
            Some(quorum) => Authority::Quorum(quorum),
            None => {
                let name = NameCheck::new(epoch.run_id.clone(), dialled_at);
                name.saw_replicas(&info);
                Authority::Name(name)
            }
        };
        let settings = Arc::clone(settings);
        let last_info = Mutex::new((dialled_at, info));
        Ok(Primary { settings, connection, address, epoch, authority, last_info })
    }
}
