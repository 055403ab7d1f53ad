//! The stored format of entries, sessions and side records. Each is a Lease too.
//!
//! Its name has the shape of a mapped one, so no lease has it. Nor does its `leasehold/name` map to
//! it, so no listing of leases shows it.

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use lease_core::backend::{AuxiliaryKey, Occupant, Place, SideKey};
use lease_core::{GrantId, LeaseName};

use crate::labels;
use crate::names::hash;
use crate::record::{self, Record};

const ENTRY_PREFIX: &str = "leasehold-waiter--";
const SESSION_PREFIX: &str = "leasehold-session--0000000000000000";
const SIDE_PREFIX: &str = "leasehold-side--";

pub(crate) fn entry_name(id: GrantId) -> String {
    format!("{ENTRY_PREFIX}{id}")
}

pub(crate) fn object_name(key: &AuxiliaryKey) -> String {
    match key {
        AuxiliaryKey::Entry(_, place) => entry_name(place.id),
        AuxiliaryKey::Session(id) => format!("{SESSION_PREFIX}{id}"),
        AuxiliaryKey::Side(key) => {
            format!("{SIDE_PREFIX}{:032x}", hash(&[key.label(), key.name().as_str()]))
        }
    }
}

/// Returns the entry or the session that this object is, if it is one.
pub(crate) fn key(record: &Record) -> Option<AuxiliaryKey> {
    let name = record.version.metadata.name.as_ref()?;
    if let Some(id) = name.strip_prefix(SESSION_PREFIX) {
        return id.parse().ok().map(AuxiliaryKey::Session);
    }
    let id = name.strip_prefix(ENTRY_PREFIX)?.parse().ok()?;
    let lease = record.version.annotations().get(record::NAME)?.parse().ok()?;
    let waiter = record.occupant.as_ref()?;
    // An entry's place is the version of its creation, which its renewals store as a token.
    let created = waiter.token.map_or(record.revision, u64::from);
    let place = Place::new(created.cast_signed(), id, waiter.timeout.finite_or_default());
    Some(AuxiliaryKey::Entry(lease, place))
}

/// Returns the side record that this object is, if it is one.
pub(crate) fn side_key(object: &Lease) -> Option<SideKey> {
    let lease = object.annotations().get(record::NAME)?.parse().ok()?;
    SideKey::new(lease, object.labels().get(labels::SIDE_LABEL)?)
}

/// Returns the object to write for a record that is no lease.
pub(crate) fn encode(
    key: &AuxiliaryKey,
    expected: Option<&Record>,
    occupant: Option<&Occupant>,
) -> Lease {
    let mut object = record::with_occupant(expected, occupant);
    object.metadata.name = Some(object_name(key));
    match key {
        AuxiliaryKey::Entry(lease, _) => mark_as_entry(&mut object, lease),
        AuxiliaryKey::Session(_) => mark(&mut object, labels::SESSION, ""),
        AuxiliaryKey::Side(key) => {
            mark(&mut object, labels::SIDE, key.name().as_str());
            labels::set(&mut object, labels::SIDE_OF, Some(labels::hash_of(key.name())));
            labels::set(&mut object, labels::SIDE_LABEL, Some(key.label().to_owned()));
        }
    }
    object
}

/// Returns the object of a new entry.
pub(crate) fn new_entry(lease: &LeaseName, waiter: &Occupant) -> Lease {
    let mut object = record::with_occupant(None, Some(waiter));
    object.metadata.name = Some(entry_name(waiter.grant));
    mark_as_entry(&mut object, lease);
    object
}

fn mark_as_entry(object: &mut Lease, lease: &LeaseName) {
    mark(object, labels::WAITER, lease.as_str());
    labels::set(object, labels::IN_QUEUE, Some(labels::hash_of(lease)));
}

fn mark(object: &mut Lease, kind: &str, lease: &str) {
    object.annotations_mut().insert(record::NAME.to_owned(), lease.to_owned());
    labels::set(object, labels::KIND, Some(kind.to_owned()));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn side_record_has_the_same_object_in_every_release() {
        let tick = SideKey::new("job".parse().unwrap(), "tick").unwrap();
        let object = encode(&AuxiliaryKey::Side(tick.clone()), None, None);
        assert_eq!(object.name_any(), "leasehold-side--1e26ca6f4562e09ea2052dac5252fc2b");
        assert_eq!(side_key(&object), Some(tick));
        assert_eq!(record::name(&object), None);
    }
}
