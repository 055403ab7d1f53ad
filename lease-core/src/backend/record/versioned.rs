//! A record, as it was at one moment.

use crate::backend::format::Occupant;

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
