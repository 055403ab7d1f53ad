//! What the stores' record formats have in common.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::claim::Claim;
use crate::types::error::Result;
use crate::types::grant::{FencingToken, Grant, GrantId};
use crate::types::holder::Holder;
use crate::types::names::{LeaseName, Note, OwnerName};
use crate::types::settings::HeartbeatTimeout;
use crate::types::waiter::Waiter;

/// Who has a lease, as its record says. A free lease has a record with no occupant, or no record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Occupant {
    /// The grant's id.
    pub grant: GrantId,
    /// Its owner.
    pub owner: OwnerName,
    /// What the owner attached.
    pub note: Option<Note>,
    /// The holder's timeout.
    pub timeout: HeartbeatTimeout,
    /// The revision of the write that claimed the lease. That write cannot know its own revision,
    /// so it leaves this empty, and every later write fills it in.
    pub token: Option<FencingToken>,
    /// The holder's wall clock at the claim.
    pub since: Option<SystemTime>,
    /// The holder's wall clock at the last write.
    pub last_heartbeat: Option<SystemTime>,
}

/// Converts a wall-clock time to how records store it: milliseconds since 1970.
pub fn to_unix_millis(time: SystemTime) -> i64 {
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    i64::try_from(since_epoch.as_millis()).unwrap_or(i64::MAX)
}

/// Reverses [`to_unix_millis`]. A time outside the years 1970 to 9999 is unknown.
pub fn from_unix_millis(millis: i64) -> Option<SystemTime> {
    const YEAR_10000: u64 = 253_402_300_800_000;
    let millis = u64::try_from(millis).ok().filter(|millis| *millis < YEAR_10000)?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis))
}

impl HeartbeatTimeout {
    /// Returns the timeout as records store it: milliseconds, rounded up, or `None` if it is
    /// infinite.
    pub fn to_millis(self) -> Option<i64> {
        let millis = self.finite()?.as_nanos().div_ceil(1_000_000);
        Some(i64::try_from(millis).unwrap_or(i64::MAX))
    }

    /// Reverses [`to_millis`](Self::to_millis). It gives `None` for a number below one.
    pub fn from_millis(millis: Option<i64>) -> Option<Self> {
        let Some(millis) = millis else { return Some(Self::Infinite) };
        let millis = u64::try_from(millis).ok().filter(|millis| *millis > 0)?;
        Some(Self::Finite(Duration::from_millis(millis)))
    }
}

/// An [`Occupant`] in JSON. `format` and `grant` stay first, so that a store can match on the start.
#[derive(Serialize, Deserialize)]
struct Json {
    format: u32,
    grant: String,
    owner: String,
    /// It is `null` for an infinite timeout, and never absent.
    #[serde(deserialize_with = "Option::deserialize")]
    timeout_ms: Option<i64>,
    /// As a string, which no JSON reader rounds.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    since_unix_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    heartbeat_unix_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

/// The fields of a record that this release does not know. A rewrite of its grant keeps them.
#[derive(Clone, Debug, Default)]
pub struct UnknownFields {
    grant: Option<GrantId>,
    fields: Map<String, Value>,
}

impl UnknownFields {
    /// Collects the unknown fields of an occupant's JSON, except those that the backend `adds`.
    pub fn of(json: &[u8], adds: &[&str]) -> Self {
        let Ok(Json { grant, unknown: mut fields, .. }) = serde_json::from_slice(json) else {
            return Self::default();
        };
        fields.retain(|name, _| !adds.contains(&name.as_str()));
        Self { grant: grant.parse().ok(), fields }
    }
}

impl Holder {
    /// Returns what a listing shows for a record that cannot be understood.
    pub fn of_damaged_record(name: &LeaseName) -> Self {
        Occupant::of_damaged_record().into_holder(name, FencingToken::new(0))
    }
}

impl Occupant {
    /// The version of the JSON that [`to_json`](Self::to_json) writes.
    pub const FORMAT: u32 = 1;

    /// Returns the occupant that a claim makes.
    pub fn new(claim: &Claim) -> Self {
        Self {
            grant: claim.id,
            owner: claim.owner.clone(),
            note: claim.note.clone(),
            timeout: claim.timeout,
            token: None,
            since: Some(SystemTime::now()),
            last_heartbeat: None,
        }
    }

    /// Returns the occupant that stands for a record of this format, if that is newer than
    /// [`FORMAT`](Self::FORMAT). It never expires, since its timeout cannot be read.
    pub fn of_newer_format(format: u64) -> Option<Self> {
        let owner = || format!("(a newer release, format {format})");
        (format > Self::FORMAT.into()).then(|| Self::unreadable(GrantId::NEWER_FORMAT, &owner()))
    }

    /// Returns what a listing shows for a record that cannot be understood.
    pub fn of_damaged_record() -> Self {
        Self::unreadable(GrantId::DAMAGED, "(a damaged record)")
    }

    fn unreadable(grant: GrantId, owner: &str) -> Self {
        Self {
            grant,
            owner: owner.parse().expect("it is short"),
            note: None,
            timeout: HeartbeatTimeout::Infinite,
            token: Some(FencingToken::new(0)),
            since: None,
            last_heartbeat: None,
        }
    }

    /// Says whether this [stands for a record of a newer format](Self::of_newer_format).
    pub fn has_newer_format(&self) -> bool {
        self.grant == GrantId::NEWER_FORMAT
    }

    /// Says whether this [stands for a damaged record](Self::of_damaged_record).
    pub fn is_damaged(&self) -> bool {
        self.grant == GrantId::DAMAGED
    }

    /// Returns the occupant as a holder of `name`. Its own token, if it has one, beats `token`.
    pub fn into_holder(self, name: &LeaseName, token: FencingToken) -> Holder {
        let Self { grant, owner, note, timeout, since, last_heartbeat, .. } = self;
        let grant = Grant { name: name.clone(), id: grant, token: self.token.unwrap_or(token) };
        Holder { note, since, last_heartbeat, ..Holder::new(grant, owner, timeout) }
    }

    /// Returns the occupant of an entry in a queue as a waiter.
    pub fn into_waiter(self) -> Waiter {
        Waiter::new(self.owner, self.note, self.since)
    }

    /// Returns a JSON object that starts with `{"format":1,"grant":"ID"`.
    pub fn to_json(&self) -> String {
        self.to_json_keeping(&UnknownFields::default())
    }

    /// Returns the same JSON as [`to_json`](Self::to_json), plus the unknown fields of an earlier
    /// version of this grant.
    pub fn to_json_keeping(&self, unknown: &UnknownFields) -> String {
        let is_same_grant = unknown.grant == Some(self.grant);
        let json = Json {
            format: Self::FORMAT,
            grant: self.grant.to_string(),
            owner: self.owner.to_string(),
            timeout_ms: self.timeout.to_millis(),
            token: self.token.map(|token| token.to_string()),
            since_unix_ms: self.since.map(to_unix_millis),
            heartbeat_unix_ms: self.last_heartbeat.map(to_unix_millis),
            note: self.note.as_ref().map(Note::to_string),
            unknown: if is_same_grant { unknown.fields.clone() } else { Map::new() },
        };
        serde_json::to_string(&json).expect("strings and numbers always serialize")
    }

    /// Reads that object, and ignores unknown fields. One of a [newer format](Self::of_newer_format)
    /// is no error. The error says what is wrong with it.
    pub fn from_json(bytes: &[u8]) -> Result<Self, Box<dyn std::error::Error>> {
        #[derive(Deserialize)]
        struct Header {
            format: u64,
        }
        let Header { format } = serde_json::from_slice(bytes)?;
        if let Some(newer) = Self::of_newer_format(format) {
            return Ok(newer);
        } else if format != u64::from(Self::FORMAT) {
            return Err(format!("there is no format {format}").into());
        }
        let json: Json = serde_json::from_slice(bytes)?;
        Ok(Self {
            grant: json.grant.parse()?,
            owner: json.owner.parse()?,
            note: json.note.map(Note::new).transpose()?,
            timeout: HeartbeatTimeout::from_millis(json.timeout_ms)
                .ok_or("timeout_ms is not positive")?,
            token: json.token.map(|token| token.parse().map(FencingToken::new)).transpose()?,
            since: json.since_unix_ms.and_then(from_unix_millis),
            last_heartbeat: json.heartbeat_unix_ms.and_then(from_unix_millis),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = concat!(
        r#"{"format":1,"grant":"000102030405060708090a0b0c0d0e0f","owner":"a","timeout_ms":1500,"#,
        r#""token":"18446744073709551615","since_unix_ms":1000,"heartbeat_unix_ms":2000,"note":"n"}"#
    );

    #[test]
    fn format_1_opens_with_fields_from_a_later_release() {
        let later = FORMAT_1.replace(r#""note""#, r#""later":[1],"note""#);
        let occupant = Occupant::from_json(later.as_bytes()).unwrap();
        assert_eq!(occupant.grant, GrantId::from(0x000102030405060708090a0b0c0d0e0f));
        assert_eq!(occupant.timeout.finite(), Some(Duration::from_millis(1500)));
        assert_eq!(occupant.since, Some(SystemTime::UNIX_EPOCH + Duration::from_secs(1)));
        assert_eq!(occupant.to_json(), FORMAT_1);
    }

    #[test]
    fn rewrite_of_a_grant_keeps_its_unknown_fields() {
        let later = FORMAT_1.replace(r#""n"}"#, r#""n","later":[1]}"#);
        let unknown = UnknownFields::of(later.replace("}", r#","own":1}"#).as_bytes(), &["own"]);
        let occupant = Occupant::from_json(later.as_bytes()).unwrap();
        assert_eq!(occupant.to_json_keeping(&unknown), later);
        let successor = Occupant { grant: 7.into(), ..occupant };
        assert!(!successor.to_json_keeping(&unknown).contains("later"));
    }

    #[test]
    fn newer_format_is_held_and_a_missing_timeout_is_not_guessed_at() {
        let newer = Occupant::from_json(br#"{"format":2,"grant":[]}"#).unwrap();
        assert!(newer.has_newer_format() && newer.timeout == HeartbeatTimeout::Infinite);
        let problem = |text: &str| Occupant::from_json(text.as_bytes()).unwrap_err().to_string();
        assert!(problem(r#"{"format":0}"#).contains("format 0"));
        assert!(problem(&FORMAT_1.replace("timeout_ms", "other")).contains("timeout_ms"));
    }
}
