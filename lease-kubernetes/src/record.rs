//! The stored format: a Lease's spec as client-go writes it, and the rest in annotations.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use lease_core::backend::{
    Occupant, SessionId, UnknownFields, Versioned, from_unix_millis, to_unix_millis,
};
use lease_core::{Error, LeaseName, Result};

use crate::labels;
use crate::names::{hash, object_name};

/// Who the server takes our writes to be from.
pub(crate) const MANAGER: &str = "leasehold";

/// The lease's name, where the object's differs.
pub(crate) const NAME: &str = "leasehold/name";
/// The occupant's JSON. client-go keeps annotations, so it may describe an earlier holder.
const GRANT: &str = "leasehold/grant";
/// The version that a write replaced. Without it, one that changes nothing would keep that version.
const REPLACES: &str = "leasehold/replaces";
/// It is there, for good, once another program has held or released the Lease.
const SHARED: &str = "leasehold/shared";

/// These bits of a grant id can say that it names a session, which no other program's grant does.
const UUID_VERSION: u128 = 0xf << 76;

pub(crate) type Record = Versioned<Arc<Lease>>;

/// Returns the lease that this object is, if it is one that we could name.
pub(crate) fn name(object: &Lease) -> Option<LeaseName> {
    let actual = object.metadata.name.as_ref()?;
    let name = LeaseName::new(object.annotations().get(NAME).unwrap_or(actual)).ok()?;
    (object_name(&name) == *actual).then_some(name)
}

pub(crate) fn decode(name: &LeaseName, object: Lease) -> Result<Record> {
    let occupant = occupant(&object).map_err(|problem| {
        Error::damaged(name, format_args!("the Lease {}", object.name_any()), problem)
    })?;
    versioned(object, occupant)
}

/// Decodes an object for a listing, which no damage fails.
pub(crate) fn decode_listed(object: Lease) -> Result<Record> {
    let occupant = occupant(&object).unwrap_or_else(|_| Some(Occupant::of_damaged_record()));
    versioned(object, occupant)
}

fn versioned(mut object: Lease, occupant: Option<Occupant>) -> Result<Record> {
    let revision = object.resource_version().and_then(|version| version.parse().ok());
    let revision = revision.ok_or_else(|| {
        Error::Unsafe(
            "the API server's resource versions are not numbers, so they give no tokens".into(),
        )
    })?;
    // They are large, and the server keeps them when they are left out. If they name nobody else, one
    // empty entry clears them, after which the server spares itself the tracking on every write.
    let managers = object.metadata.managed_fields.take().unwrap_or_default();
    if !managers.is_empty() && managers.iter().all(|it| it.manager.as_deref() == Some(MANAGER)) {
        object.metadata.managed_fields = Some(vec![Default::default()]);
    }
    Ok(Versioned { occupant, revision, version: Arc::new(object) })
}

fn millis(time: &Option<MicroTime>) -> Option<i64> {
    time.as_ref().map(|time| time.0.as_millisecond())
}

fn micro_time(time: Option<SystemTime>) -> Option<MicroTime> {
    Timestamp::from_millisecond(to_unix_millis(time?)).ok().map(MicroTime)
}

fn occupant(object: &Lease) -> Result<Option<Occupant>, Box<dyn std::error::Error>> {
    let Some(spec) = &object.spec else { return Ok(None) };
    let Some(identity) = spec.holder_identity.as_ref().filter(|it| !it.is_empty()) else {
        return Ok(None);
    };
    let last_heartbeat = millis(&spec.renew_time).and_then(from_unix_millis);
    let annotated = object
        .annotations()
        .get(GRANT)
        .map(|json| Occupant::from_json(json.as_bytes()))
        .transpose()?;
    if annotated.as_ref().is_some_and(Occupant::has_newer_format) {
        return Ok(annotated);
    }
    let ours = annotated.filter(|it| has_same_holder(it, spec));
    if let Some(ours) = ours.clone().filter(|it| has_same_duration(it, spec)) {
        return Ok(Some(Occupant { last_heartbeat, ..ours }));
    }
    // Somebody else's. Without a duration, as Pekko writes it, nothing says when it would be over.
    let seconds = spec
        .lease_duration_seconds
        .and_then(|seconds| u64::try_from(seconds).ok())
        .filter(|it| *it > 0);
    let timeout = match (ours, seconds.map(Duration::from_secs)) {
        // Something has changed our duration, and the holder still counts on its own.
        (Some(ours), Some(changed)) => ours.timeout.finite().map(|own| own.max(changed)),
        (_, theirs) => theirs,
    };
    let term = format!("{:?} {:?}", spec.lease_transitions, millis(&spec.acquire_time));
    Ok(Some(Occupant {
        grant: (hash(&[&object.uid().unwrap_or_default(), identity, &term]) & !UUID_VERSION).into(),
        owner: identity.parse()?,
        note: None,
        timeout: timeout.into(),
        token: None,
        since: millis(&spec.acquire_time).and_then(from_unix_millis),
        last_heartbeat,
    }))
}

/// Says whether the spec names the grant that this annotation was written for.
fn has_same_holder(occupant: &Occupant, spec: &LeaseSpec) -> bool {
    spec.holder_identity.as_deref() == Some(occupant.owner.as_str())
        && millis(&spec.acquire_time) == occupant.since.map(to_unix_millis)
}

fn has_same_duration(occupant: &Occupant, spec: &LeaseSpec) -> bool {
    spec.lease_duration_seconds == Some(duration_seconds(occupant))
}

/// Says whether another program contends for this Lease.
pub(crate) fn is_shared(object: &Lease) -> bool {
    object.annotations().contains_key(SHARED)
}

/// Says whether a sweep may delete this object: we have made it, and no other program has held it.
/// Of those without labels, only we make the ones with a mapped name.
pub(crate) fn is_removable(record: &Record) -> bool {
    let object = &record.version;
    let is_ours = labels::has(object, labels::CREATED) || object.annotations().contains_key(NAME);
    is_ours && !is_shared(object) && !was_held_by_another(record)
}

/// Returns the time of an object's last heartbeat or release, or else of its creation.
pub(crate) fn written_at(object: &Lease) -> Option<SystemTime> {
    let renewed = object.spec.as_ref().and_then(|spec| millis(&spec.renew_time));
    let created = || object.creation_timestamp().map(|time| time.0.as_millisecond());
    from_unix_millis(renewed.or_else(created)?)
}

/// Says whether the last holder was another program.
fn was_held_by_another(record: &Record) -> bool {
    let annotations = record.version.annotations();
    if let Some(occupant) = &record.occupant {
        return !annotations
            .get(GRANT)
            .is_some_and(|json| json.contains(&occupant.grant.to_string()));
    }
    // Our release leaves an annotation, and a time in whole milliseconds. client-go's has microseconds.
    let renewed = record.version.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
    renewed.is_some_and(|time| {
        time.0.as_microsecond() % 1000 != 0 || !annotations.contains_key(REPLACES)
    })
}

fn duration_seconds(occupant: &Occupant) -> i32 {
    occupant.timeout.finite().map_or(i32::MAX, |timeout| timeout.as_secs_f64().ceil() as i32)
}

/// Returns the object to write for a lease.
pub(crate) fn encode(
    name: &LeaseName,
    expected: Option<&Record>,
    occupant: Option<&Occupant>,
) -> Lease {
    let mut object = with_occupant(expected, occupant);
    if object.metadata.name.insert(object_name(name)) != name.as_str() {
        object.annotations_mut().insert(NAME.to_owned(), name.to_string());
    }
    labels::set(&mut object, labels::KIND, Some(labels::LEASE.to_owned()));
    let session = occupant.and_then(SessionId::of);
    labels::set(&mut object, labels::IN_SESSION, session.map(|id| id.to_string()));
    if expected.is_none() {
        labels::set(&mut object, labels::CREATED, Some(true.to_string()));
    }
    object
}

/// Returns the object of `expected`, or a new one, with this occupant. It keeps the `uid`: without
/// that, replacing a Lease that was deleted would create it again.
pub(crate) fn with_occupant(expected: Option<&Record>, occupant: Option<&Occupant>) -> Lease {
    let mut object = expected.map(|record| Lease::clone(&record.version)).unwrap_or_default();
    let annotations = object.metadata.annotations.get_or_insert_default();
    annotations.extend(expected.map(|record| (REPLACES.to_owned(), record.revision.to_string())));
    let follows_another = expected.is_some_and(was_held_by_another);
    if follows_another {
        annotations.insert(SHARED.to_owned(), "true".to_owned());
    }

    let spec = object.spec.get_or_insert_default();
    let Some(occupant) = occupant else {
        annotations.remove(GRANT);
        spec.holder_identity = Some(String::new());
        spec.lease_duration_seconds = Some(1);
        spec.renew_time = micro_time(expected.map(|_| SystemTime::now()));
        return object;
    };
    let before = expected.and_then(|record| record.occupant.as_ref());
    // A waiter that claims its own grant again starts a new term of it.
    let term = |it: &Occupant| (it.grant, it.since.map(to_unix_millis), it.timeout.to_millis());
    if before.is_none_or(|before| term(before) != term(occupant)) {
        spec.holder_identity = Some(occupant.owner.to_string());
        spec.lease_duration_seconds = Some(duration_seconds(occupant));
        spec.acquire_time = micro_time(occupant.since);
        spec.lease_transitions =
            Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
    } else if follows_another {
        // Only the version is to change, under a holder who is not one of ours.
        return object;
    }
    spec.renew_time = micro_time(occupant.last_heartbeat);
    let earlier = annotations.get(GRANT).map(String::as_bytes).unwrap_or_default();
    let annotated = Occupant { last_heartbeat: None, ..occupant.clone() };
    annotations
        .insert(GRANT.to_owned(), annotated.to_json_keeping(&UnknownFields::of(earlier, &[])));
    object
}
