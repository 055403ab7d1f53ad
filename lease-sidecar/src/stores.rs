//! Which stores the flags name.

use std::sync::Arc;

use leasehold::actors::state::{self, StateStore};
use leasehold::programs::{local_config, refuse_memory};
use leasehold::{Config, Error, Leases, Result};

use crate::args::StoreArgs;

const BLOCK: &str = "store";
const TTL_KEY: &str = "heartbeat-timeout";

/// With a lease's usual two minutes, a crashed sidecar's actors would be out of reach for that long.
const DEFAULT_TTL: &str = "15s";

const CHOICES: &str = "\
no store is named. Choose one:
  --store URL --state URL   (or LEASE_STORE and ACTOR_STATE), such as postgres://HOST/DATABASE
  --local                   SQLite files of your own, for the sidecars of this host";

impl StoreArgs {
    pub(crate) fn open_leases(&self) -> Result<Leases> {
        let mut config = match (&self.store, self.local) {
            (Some(url), false) => Config::from_url(BLOCK, url),
            (None, true) => local_config(BLOCK)?,
            (Some(_), true) => return Err(not_with_local("--store or LEASE_STORE")),
            (None, false) => return Err(Error::Config(CHOICES.into())),
        };
        let url_has_ttl = self.store.as_ref().is_some_and(|url| url.contains(TTL_KEY));
        if let Some(ttl) = self.ttl {
            config = config.with(BLOCK, TTL_KEY, ttl.to_string());
        } else if !url_has_ttl {
            config = config.with(BLOCK, TTL_KEY, DEFAULT_TTL);
        }
        leasehold::provider(config).register("memory", refuse_memory).leases(BLOCK)
    }

    pub(crate) fn open_state(&self) -> Result<Arc<dyn StateStore>> {
        match (&self.state, self.local) {
            (Some(url), false) => state::open(url),
            #[cfg(feature = "sqlite")]
            (None, true) => {
                let path = leasehold::programs::local_file("actors.db")?;
                Ok(Arc::new(state::SqliteState::new(path)?))
            }
            (Some(_), true) => Err(not_with_local("--state or ACTOR_STATE")),
            (None, _) => Err(Error::Config("--app-port needs --state URL, or ACTOR_STATE".into())),
        }
    }
}

fn not_with_local(other: &str) -> Error {
    Error::Config(format!("--local cannot be used with {other}").into())
}
