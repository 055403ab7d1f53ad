//! A record, as it was at one moment.

use crate::backend::format::Occupant;
use crate::types::grant::{FencingToken, GrantId};
use crate::types::names::LeaseName;

/// Leases and their records.
pub type Listing<V> = Vec<(LeaseName, Versioned<V>)>;

/// One version of a record.
#[derive(Clone, Debug)]
pub struct Versioned<V> {
    /// Who has the lease.
    pub occupant: Option<Occupant>,
    /// Grows with every write to this name, also when the record is deleted and made again.
    pub revision: u64,
    /// Whatever else the store needs to swap exactly this version.
    pub version: V,
}

impl<V> Versioned<V> {
    /// Returns the occupant, with its token filled in.
    pub(super) fn full_occupant(&self) -> Option<Occupant> {
        let occupant = self.occupant.clone()?;
        let token = occupant.token.unwrap_or(FencingToken::new(self.revision));
        Some(Occupant { token: Some(token), ..occupant })
    }

    pub(super) fn has_grant(&self, id: GrantId) -> bool {
        self.occupant.as_ref().is_some_and(|occupant| occupant.grant == id)
    }
}
