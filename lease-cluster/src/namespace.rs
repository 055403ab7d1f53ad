//! The leases under one name prefix.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::{Stream, StreamExt};
use lease_core::{Error, Holder, Inspector, LeaseHandle, LeaseProvider, OwnerName, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::sync::watch;

use crate::metadata::{NoConfig, NodeMetadata, SharedConfig, release_conflict};

/// With `/` escaped, no name can reach into another's leases.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// The most bytes in the name of a cluster, a singleton or a group. Escaped, two of them fit a lease's.
const MAX_NAME_BYTES: usize = 64;

/// The holders of a namespace's leases, as last listed. It is empty until the first listing.
pub type Holders = watch::Receiver<Arc<[Holder]>>;

/// The leases under one prefix of one block, as one node uses them.
#[derive(Clone, Debug)]
pub struct Namespace<C = NoConfig> {
    provider: LeaseProvider,
    block: String,
    /// It is empty, or ends in `/`.
    prefix: String,
    node_id: OwnerName,
    metadata: NodeMetadata<C>,
}

impl Namespace {
    /// Opens the namespace that holds every lease of `block`.
    pub(crate) fn root(
        provider: LeaseProvider,
        block: String,
        node_id: OwnerName,
        metadata: NodeMetadata,
    ) -> Self {
        Self { provider, block, prefix: String::new(), node_id, metadata }
    }

    /// Publishes `config` with these leases. Nodes that disagree on it cannot both join.
    pub fn with_config<C>(self, config: C) -> Namespace<C> {
        let Self { provider, block, prefix, node_id, metadata } = self;
        Namespace { provider, block, prefix, node_id, metadata: metadata.with_config(config) }
    }

    /// Changes what is published with these leases.
    pub(crate) fn with_metadata(mut self, change: impl FnOnce(&mut NodeMetadata)) -> Self {
        change(&mut self.metadata);
        self
    }
}

impl<C: SharedConfig> Namespace<C> {
    /// Returns the namespace `name` inside this one.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidInput`] unless the name has 1 to 64 bytes.
    pub fn child(&self, name: &str) -> Result<Self> {
        let prefix = format!("{}{}", self.prefix, prefix_of(name)?);
        Ok(Self { prefix, ..self.clone() })
    }

    /// Moves the namespace to another block, if one is given.
    #[must_use]
    pub fn in_block(self, block: Option<String>) -> Self {
        Self { block: block.unwrap_or(self.block), ..self }
    }

    /// Returns what the names of its leases start with.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Returns this node's id.
    pub fn node_id(&self) -> &OwnerName {
        &self.node_id
    }

    /// Returns what this node publishes with these leases.
    pub fn metadata(&self) -> &NodeMetadata<C> {
        &self.metadata
    }

    /// Returns this node's instance of the lease `name`, with its metadata as the note.
    pub fn lease(&self, name: &str) -> Result<LeaseHandle> {
        let name = format!("{}{name}", self.prefix);
        self.attach_metadata(self.provider.get_lease(name, &self.block, &self.node_id)?)
    }

    /// Returns a [`lease`](Self::lease) that expires even if the block's TTL is infinite.
    pub(crate) fn expiring_lease(&self, name: &str) -> Result<LeaseHandle> {
        let name = format!("{}{name}", self.prefix);
        self.attach_metadata(self.provider.get_expiring_lease(name, &self.block, &self.node_id)?)
    }

    fn attach_metadata(&self, lease: LeaseHandle) -> Result<LeaseHandle> {
        match lease.set_note(self.metadata.to_json()) {
            // A hand-written lease class has no notes, and a singleton runs without them.
            Ok(()) | Err(Error::Unsupported(_)) => Ok(lease),
            Err(error) => Err(error),
        }
    }

    /// Asks the store who holds the lease `name`.
    pub async fn holder(&self, name: &str) -> Result<Option<Holder>> {
        self.inspector()?.holder(format!("{}{name}", self.prefix)).await
    }

    pub(crate) fn provider(&self) -> &LeaseProvider {
        &self.provider
    }

    pub(crate) fn inspector(&self) -> Result<Inspector> {
        self.provider.inspect(&self.block)
    }

    /// Follows the holders until the last receiver is dropped. The last listing stands while the
    /// store cannot be reached.
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`] for a lease class that cannot list.
    pub fn watch_holders(&self) -> Result<Holders> {
        let listings = self.inspector()?.watch_all(&self.prefix);
        let prefix = self.prefix.clone();
        let (sender, holders) = watch::channel(Arc::default());
        tokio::spawn(async move {
            tokio::select! {
                () = sender.closed() => {}
                () = forward_listings(listings, &sender, &prefix) => {}
            }
        });
        Ok(holders)
    }
}

/// Returns what the namespace `name` adds to the names of its leases.
pub(crate) fn prefix_of(name: &str) -> Result<String> {
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
        let shown: String = name.chars().take(MAX_NAME_BYTES).collect();
        let problem = format!("the name {shown:?} must be 1 to {MAX_NAME_BYTES} bytes of UTF-8");
        return Err(Error::InvalidInput(problem.into()));
    }
    Ok(format!("{}/", utf8_percent_encode(name, ESCAPED)))
}

async fn forward_listings(
    mut listings: impl Stream<Item = Result<Vec<Holder>>> + Unpin,
    sender: &watch::Sender<Arc<[Holder]>>,
    prefix: &str,
) {
    let mut is_failing = false;
    let mut reported = HashSet::new();
    while let Some(listing) = listings.next().await {
        match listing {
            Ok(holders) => {
                is_failing = false;
                report_other_releases(&holders, &mut reported);
                sender.send_replace(active_holders(holders).into());
            }
            // An outage is logged once.
            Err(_) if is_failing => {}
            Err(error) => {
                is_failing = true;
                tracing::warn!("cannot list the leases under {prefix}: {error}");
            }
        }
    }
}

/// Logs each node of an incompatible release once. Release 0.1 joins a cluster without a check.
fn report_other_releases(holders: &[Holder], reported: &mut HashSet<OwnerName>) {
    for holder in holders {
        if let Some(conflict) = release_conflict(holder)
            && reported.insert(holder.owner.clone())
        {
            tracing::error!("{conflict}; stop all nodes of the older release");
        }
    }
}

/// Leaves out damaged records, and evicted holders, which are stopping. Neither is a member or
/// gets calls.
pub(crate) fn active_holders(mut holders: Vec<Holder>) -> Vec<Holder> {
    holders.retain(|holder| !holder.is_evicted() && !holder.is_damaged());
    holders
}
