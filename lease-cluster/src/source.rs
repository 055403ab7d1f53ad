//! Where a cluster gets its leases from.

use std::sync::Arc;

use lease_core::{LeaseProvider, Leases};

/// What a cluster can be joined from: [`Leases`], or a [`LeaseProvider`].
pub trait LeaseSource: Sync {
    /// Returns the provider that makes the cluster's leases.
    fn provider(&self) -> &LeaseProvider;

    /// Returns the lease block to use if the cluster's settings name none.
    fn default_block(&self) -> Option<&str>;
}

impl LeaseSource for Leases {
    fn provider(&self) -> &LeaseProvider {
        Leases::provider(self)
    }

    fn default_block(&self) -> Option<&str> {
        Some(self.block())
    }
}

impl LeaseSource for LeaseProvider {
    fn provider(&self) -> &LeaseProvider {
        self
    }

    fn default_block(&self) -> Option<&str> {
        None
    }
}

impl<T: LeaseSource> LeaseSource for &T {
    fn provider(&self) -> &LeaseProvider {
        T::provider(self)
    }

    fn default_block(&self) -> Option<&str> {
        T::default_block(self)
    }
}

impl<T: LeaseSource + Send> LeaseSource for Arc<T> {
    fn provider(&self) -> &LeaseProvider {
        T::provider(self)
    }

    fn default_block(&self) -> Option<&str> {
        T::default_block(self)
    }
}
