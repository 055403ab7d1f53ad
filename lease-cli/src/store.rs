//! Which store the flags and variables name.

use std::path::PathBuf;
use std::time::Duration;

use leasehold::programs::{local_config, refuse_memory, variable};
use leasehold::{
    Config, Error, HeartbeatTimeout, Holder, Inspector, LeaseName, LeaseProvider, Leases,
};

use crate::args::StoreArgs;
use crate::exit::Failure;

const CHOICES: &str = "\
no store is named. Choose one:
  --store URL                 (or LEASE_STORE), such as etcd://HOST:2379 or sqlite:///PATH
  --config FILE --use BLOCK   (or LEASE_CONFIG and LEASE_USE)
  --local                     a file of your own, which guards this host only";

/// How long the exit waits for what is left in the store to be removed.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Store {
    provider: LeaseProvider,
    block: String,
    is_local: bool,
    pub(crate) inspector: Inspector,
}

fn ttl_variable() -> Result<Option<HeartbeatTimeout>, Failure> {
    let ttl = variable("LEASE_TTL")?.map(|text| text.parse()).transpose();
    ttl.map_err(|error| Failure::config(format!("LEASE_TTL: {error}")))
}

impl Store {
    pub(crate) fn open(args: StoreArgs) -> Result<Self, Failure> {
        let ttl = match args.ttl {
            Some(ttl) => Some(ttl),
            None => ttl_variable()?,
        };
        let is_local = args.local;
        let (mut config, block) = choose(args)?;
        if let Some(ttl) = ttl.filter(|_| config.has_block(&block)) {
            config = config.with(&block, "heartbeat-timeout", ttl.to_string());
        }
        let provider = leasehold::provider(config).register("memory", refuse_memory);
        Ok(Self { inspector: provider.inspect(&block)?, provider, block, is_local })
    }

    pub(crate) fn leases(&self) -> leasehold::Result<Leases> {
        self.provider.leases(&self.block)
    }

    /// Fails for a file or a namespace that does not exist, where every lease would look free. The
    /// file of `--local` cannot have been mistyped.
    pub(crate) async fn verify_location(&self) -> leasehold::Result<()> {
        if self.is_local { Ok(()) } else { self.inspector.verify_location().await }
    }

    /// Returns who holds a lease. It is free only in a store that exists.
    pub(crate) async fn holders(&self, name: &LeaseName) -> leasehold::Result<Vec<Holder>> {
        let holders = self.inspector.holders(name).await?;
        if holders.is_empty() {
            self.verify_location().await?;
        }
        Ok(holders)
    }

    /// Removes what this process has left in the store, if that is quick.
    pub(crate) async fn close(&self) {
        let _ = self.provider.shutdown_within(CLOSE_TIMEOUT).await;
    }
}

/// Gives `None` for a call that this user lacks a right for. A right to the lease alone must do.
pub(crate) fn if_permitted<T>(result: leasehold::Result<T>) -> leasehold::Result<Option<T>> {
    match result {
        Err(Error::NotPermitted(_)) => Ok(None),
        result => result.map(Some),
    }
}

fn choose(args: StoreArgs) -> Result<(Config, String), Failure> {
    let StoreArgs { mut store, mut config, block, local, .. } = args;
    let names_a_url = store.is_some();
    let names_a_file = config.is_some() || block.is_some();
    match usize::from(names_a_url) + usize::from(names_a_file) + usize::from(local) {
        0 => store = variable("LEASE_STORE")?,
        1 => {}
        _ => {
            return Err(Failure::usage(
                "choose only one of --store, --config with --use, and --local",
            ));
        }
    }
    if local {
        return Ok((local_config("local")?, "local".to_owned()));
    }
    if config.is_none() && !names_a_url {
        config = variable("LEASE_CONFIG")?.map(PathBuf::from);
    }
    match (store, config, block.or(variable("LEASE_USE")?)) {
        (Some(url), None, _) => Ok((Config::from_url("store", url), "store".to_owned())),
        (None, Some(file), Some(block)) => Ok((Config::from_file(file)?, block)),
        (Some(_), Some(_), _) => {
            Err(Failure::config("LEASE_STORE and LEASE_CONFIG are both set; unset one"))
        }
        (None, Some(_), None) => Err(Failure::usage("--config needs --use BLOCK, or LEASE_USE")),
        (None, None, _) => Err(Failure::config(CHOICES)),
    }
}
