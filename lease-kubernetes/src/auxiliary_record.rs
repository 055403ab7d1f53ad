//! The stored format of entries and sessions. Each is a Lease too.
//!
//! Its name has the shape of a mapped one, so no lease has it. Nor does its `leasehold/name` map to
//! it, so no listing of leases shows it.

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use lease_core::backend::{AuxiliaryKey, Occupant, Place};
use lease_core::{GrantId, LeaseName};

use crate::labels;
use crate::record::{self, Record};

const ENTRY: &str = "leasehold-waiter--";
const SESSION: &str = "leasehold-session--0000000000000000";

pub(crate) fn entry_name(id: GrantId) -> String {
    format!("{ENTRY}{id}")
}

pub(crate) fn object_name(key: &AuxiliaryKey) -> String {
    match key {
        AuxiliaryKey::Entry(_, place) => entry_name(place.id),
        AuxiliaryKey::Session(id) => format!("{SESSION}{id}"),
    }
}

/// Returns the entry or the session that this object is, if it is one.
pub(crate) fn key(record: &Record) -> Option<AuxiliaryKey> {
    let name = record.version.metadata.name.as_ref()?;
    if let Some(id) = name.strip_prefix(SESSION) {
        return id.parse().ok().map(AuxiliaryKey::Session);
    }
    let id = name.strip_prefix(ENTRY)?.parse().ok()?;
    let lease = record.version.annotations().get(record::NAME)?.parse().ok()?;
    let waiter = record.occupant.as_ref()?;
    // An entry's place is the version of its creation, which its renewals store as a token.
    let created = waiter.token.map_or(record.revision, u64::from);
    let place = Place::new(created.cast_signed(), id, waiter.timeout.finite_or_default());
    Some(AuxiliaryKey::Entry(lease, place))
}

/// Returns the object to write for an entry or a session.
pub(crate) fn encode(
    key: &AuxiliaryKey,
    expected: Option<&Record>,
    occupant: Option<&Occupant>,
) -> Lease {
    let lease = match key {
        AuxiliaryKey::Entry(lease, _) => Some(lease),
        AuxiliaryKey::Session(_) => None,
    };
    with_metadata(record::with_occupant(expected, occupant), object_name(key), lease)
}

/// Returns the object of a new entry.
pub(crate) fn new_entry(lease: &LeaseName, waiter: &Occupant) -> Lease {
    with_metadata(record::with_occupant(None, Some(waiter)), entry_name(waiter.grant), Some(lease))
}

fn with_metadata(mut object: Lease, name: String, queue_of: Option<&LeaseName>) -> Lease {
    object.metadata.name = Some(name);
    let lease = queue_of.map(LeaseName::to_string).unwrap_or_default();
    object.annotations_mut().insert(record::NAME.to_owned(), lease);
    let kind = if queue_of.is_some() { labels::WAITER } else { labels::SESSION };
    labels::set(&mut object, labels::KIND, Some(kind.to_owned()));
    labels::set(&mut object, labels::IN_QUEUE, queue_of.map(labels::queue_of));
    object
}
