//! The labels on our objects, by which listings and the watch leave other programs' Leases out.
//!
//! Other programs keep them when they write an object, so a label may be out of date. None decides who
//! holds a lease.

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use lease_core::LeaseName;

use crate::names::hash;

/// On all that this release has written. It is [`LEASE`], [`WAITER`], [`SESSION`] or [`SIDE`].
pub(crate) const KIND: &str = "leasehold/kind";
pub(crate) const LEASE: &str = "lease";
pub(crate) const WAITER: &str = "waiter";
pub(crate) const SESSION: &str = "session";
pub(crate) const SIDE: &str = "side";

/// On a lease whose object we have made, and so may delete.
pub(crate) const CREATED: &str = "leasehold/created";

/// On an entry: [the hash](hash_of) of its lease's name.
pub(crate) const IN_QUEUE: &str = "leasehold/queue";

/// On a side record: that hash too, and its [label](lease_core::backend::SideKey::label).
pub(crate) const SIDE_OF: &str = "leasehold/side-of";
pub(crate) const SIDE_LABEL: &str = "leasehold/label";

/// On a lease: the session that keeps it alive.
pub(crate) const IN_SESSION: &str = "leasehold/session";

pub(crate) fn hash_of(name: &LeaseName) -> String {
    format!("{:032x}", hash(&[name.as_str()]))
}

pub(crate) fn has(object: &Lease, label: &str) -> bool {
    object.labels().contains_key(label)
}

/// Sets a label, or with `None` removes it.
pub(crate) fn set(object: &mut Lease, label: &str, value: Option<String>) {
    match value {
        Some(value) => object.labels_mut().insert(label.to_owned(), value),
        None => object.labels_mut().remove(label),
    };
}
