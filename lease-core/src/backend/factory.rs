//! How a `lease-class` becomes a backend.

use std::sync::Arc;

use super::lease::Lease;
use super::store::LeaseStore;
use crate::config::block::Block;
use crate::config::resolve::Class;
use crate::types::error::{Error, Result};
use crate::types::settings::LeaseSettings;

/// Makes one instance of a hand-written [`Lease`].
pub type MakeLease = dyn Fn(LeaseSettings) -> Result<Arc<dyn Lease>> + Send + Sync;

/// What serves the leases of one configuration block.
#[non_exhaustive]
pub enum Backend {
    /// A store, driven by the engine.
    Store(Arc<dyn LeaseStore>),
    /// A source of hand-written leases.
    Leases(Box<MakeLease>),
}

impl Backend {
    /// Returns a backend whose leases are kept in `store`.
    pub fn store(store: impl LeaseStore) -> Self {
        Self::Store(Arc::new(store))
    }

    /// Returns a backend of the leases that `make` builds, one for each name and owner.
    pub fn leases<L: Lease>(
        make: impl Fn(LeaseSettings) -> Result<L> + Send + Sync + 'static,
    ) -> Self {
        Self::Leases(Box::new(move |settings| Ok(Arc::new(make(settings)?))))
    }
}

/// Opens the blocks that name one `lease-class`.
///
/// A closure `Fn(&Block) -> Result<Backend>` is a factory for a class with no keys of its own.
pub trait LeaseFactory: Send + Sync + 'static {
    /// Reads a block. It does no I/O: a backend connects when it is first used.
    fn open(&self, block: &Block) -> Result<Backend>;

    /// Returns the keys that this class adds to the common ones. A block with any other key is
    /// refused.
    fn keys(&self) -> &[&str] {
        &[]
    }

    /// Returns the URL schemes that mean this class, besides its own name.
    fn schemes(&self) -> &[&str] {
        &[]
    }

    /// Turns a URL's scheme and its middle, after the credentials and before the query, into keys
    /// and values. The middle comes percent-decoded, and may be empty. Empty values are dropped.
    fn locate(&self, _scheme: &str, location: &str) -> Result<Vec<(&'static str, String)>> {
        match location {
            "" => Ok(Vec::new()),
            _ => Err(Error::Config("the URL of this lease class takes no host or path".into())),
        }
    }

    /// Turns a whole URL into keys and values, for a store whose URLs have rules of their own. With
    /// `None`, the usual rules and [`locate`](Self::locate) apply.
    fn parse_url(&self, _url: &str) -> Option<Result<Vec<(String, String)>>> {
        None
    }
}

impl<F: Fn(&Block) -> Result<Backend> + Send + Sync + 'static> LeaseFactory for F {
    fn open(&self, block: &Block) -> Result<Backend> {
        self(block)
    }
}

impl Class for dyn LeaseFactory {
    fn keys(&self) -> &[&str] {
        LeaseFactory::keys(self)
    }

    fn schemes(&self) -> &[&str] {
        LeaseFactory::schemes(self)
    }

    fn locate(&self, scheme: &str, location: &str) -> Result<Vec<(&'static str, String)>> {
        LeaseFactory::locate(self, scheme, location)
    }

    fn parse_url(&self, url: &str) -> Option<Result<Vec<(String, String)>>> {
        LeaseFactory::parse_url(self, url)
    }
}
