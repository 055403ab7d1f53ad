use std::sync::Arc;

use futures_util::StreamExt;
use lease_core::{Error, Holder, Inspector, LeaseHandle, LeaseProvider, OwnerName, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::sync::watch;

use crate::card::Card;

/// With `/` escaped, no name can reach into another's leases.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// The most bytes in the name of a cluster, a singleton or a group. Escaped, two of them fit a lease's.
const LONGEST_NAME: usize = 64;

/// The holders of a venue's leases, as last listed. It is empty until the first listing.
pub type Holders = watch::Receiver<Arc<[Holder]>>;

/// Leaves out damaged records, and evicted holders, which are stopping. Neither is a member or
/// gets calls.
pub(crate) fn without_evicted(mut holders: Vec<Holder>) -> Vec<Holder> {
    holders.retain(|holder| !holder.is_evicted() && !holder.is_damaged());
    holders
}

/// The leases under one prefix of one block, as one node uses them.
#[derive(Clone, Debug)]
pub struct Venue {
    pub(crate) provider: LeaseProvider,
    pub(crate) block: String,
    /// It is empty, or ends in `/`.
    pub(crate) prefix: String,
    pub(crate) node: OwnerName,
    /// What this node puts in the notes of these leases.
    pub card: Card,
}

impl Venue {
    /// The part of this venue that has this name.
    pub fn within(&self, name: &str) -> Result<Self> {
        if !(1..=LONGEST_NAME).contains(&name.len()) {
            let shown: String = name.chars().take(LONGEST_NAME).collect();
            let problem = format!("the name {shown:?} must be 1 to {LONGEST_NAME} bytes of UTF-8");
            return Err(Error::InvalidInput(problem.into()));
        }
        let prefix = format!("{}{}/", self.prefix, utf8_percent_encode(name, ESCAPED));
        Ok(Self { prefix, ..self.clone() })
    }

    /// The same names in another block, if one is given.
    #[must_use]
    pub fn using(self, block: Option<String>) -> Self {
        Self { block: block.unwrap_or(self.block), ..self }
    }

    /// This node's id.
    pub fn node(&self) -> &OwnerName {
        &self.node
    }

    /// This node's instance of a lease, with its card for a note if the lease class has notes.
    pub fn lease(&self, name: &str) -> Result<LeaseHandle> {
        self.signed(self.provider.get_lease(self.prefix.clone() + name, &self.block, &self.node)?)
    }

    pub(crate) fn signed(&self, lease: LeaseHandle) -> Result<LeaseHandle> {
        match lease.set_note(self.card.to_json()) {
            Ok(()) | Err(Error::Unsupported(_)) => Ok(lease),
            Err(error) => Err(error),
        }
    }

    /// It fails for a lease class that cannot list.
    pub fn inspector(&self) -> Result<Inspector> {
        self.provider.inspect(&self.block)
    }

    /// Follows the holders until the last receiver is dropped. The last listing stands while the
    /// store cannot be reached.
    pub fn follow(&self) -> Result<Holders> {
        let (mut listings, prefix) =
            (self.inspector()?.watch_all(&self.prefix), self.prefix.clone());
        let (sender, holders) = watch::channel(Arc::default());
        tokio::spawn(async move {
            let forward = async {
                let mut is_failing = false;
                while let Some(listing) = listings.next().await {
                    match listing {
                        Ok(holders) => {
                            is_failing = false;
                            let _ = sender.send(without_evicted(holders).into());
                        }
                        Err(_) if is_failing => {}
                        Err(error) => {
                            is_failing = true;
                            tracing::warn!("cannot list the leases under {prefix}: {error}");
                        }
                    }
                }
            };
            tokio::select! {
                () = sender.closed() => {}
                () = forward => {}
            }
        });
        Ok(holders)
    }
}
