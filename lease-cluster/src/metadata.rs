//! What a node publishes, as JSON in the note of each of its leases.
//!
//! A later release may add fields, which this one ignores, so such an upgrade can roll. Only a change
//! that older nodes must not ignore raises the format, and nodes of two formats refuse each other.

use std::fmt;

use lease_core::Holder;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::health::{Health, one_short_line};

/// The format that this release writes and reads. Release 0.1 has format 1.
const FORMAT: u32 = 2;

/// The most problems that a node publishes, so that they fit in a note.
const MAX_PROBLEMS: usize = 4;

/// Settings that all nodes in a namespace must agree on. They serialize as a JSON object.
pub trait SharedConfig:
    Clone + fmt::Debug + Serialize + DeserializeOwned + Send + Sync + 'static
{
    /// Returns the first setting that keeps this node from working with one that has `theirs`.
    fn mismatch(&self, theirs: &Self) -> Option<Mismatch>;
}

/// The [`SharedConfig`] of a namespace whose nodes need not agree on anything.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NoConfig {}

impl SharedConfig for NoConfig {
    fn mismatch(&self, _: &Self) -> Option<Mismatch> {
        None
    }
}

/// A setting that has different values on two nodes.
#[derive(Debug)]
pub struct Mismatch {
    setting: String,
    ours: String,
    theirs: String,
}

impl Mismatch {
    /// Compares two values of `setting`, and returns `None` if they are equal.
    pub fn between<T>(setting: impl fmt::Display, ours: &T, theirs: &T) -> Option<Self>
    where
        T: PartialEq + fmt::Display,
    {
        (ours != theirs).then(|| Self {
            setting: setting.to_string(),
            ours: ours.to_string(),
            theirs: theirs.to_string(),
        })
    }
}

/// What a node tells the others about itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeMetadata<C = NoConfig> {
    format: u32,
    /// Where the node takes calls.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) address: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) roles: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) encryption: Option<Encryption>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) app_version: Option<String>,
    #[serde(default, skip_serializing_if = "NodeStatus::is_ready")]
    pub(crate) status: NodeStatus,
    /// The token of an earlier member lease, which this one has replaced without a break.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) first_token: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shared_config: Option<C>,
}

/// Where the keys for a node's TLS come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Encryption {
    Secret,
    Certificates,
    /// A way that a later release has added.
    #[serde(other)]
    Unknown,
}

/// The part of a node's [`Health`] that the others see.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct NodeStatus {
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) draining: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) problems: Vec<String>,
}

impl NodeStatus {
    pub(crate) fn of(health: &Health) -> Self {
        let problems = health.problems.iter().take(MAX_PROBLEMS);
        Self {
            draining: health.is_draining,
            problems: problems
                .map(|(check, why)| one_short_line(&format!("{check}: {why}")))
                .collect(),
        }
    }

    fn is_ready(&self) -> bool {
        !self.draining && self.problems.is_empty()
    }
}

/// The one field that every format has.
#[derive(Deserialize)]
struct Header {
    format: u32,
}

impl Default for NodeMetadata {
    fn default() -> Self {
        Self {
            format: FORMAT,
            address: None,
            roles: Vec::new(),
            encryption: None,
            app_version: None,
            status: NodeStatus::default(),
            first_token: None,
            shared_config: None,
        }
    }
}

impl NodeMetadata {
    pub(crate) fn with_config<C>(self, config: C) -> NodeMetadata<C> {
        NodeMetadata {
            format: self.format,
            address: self.address,
            roles: self.roles,
            encryption: self.encryption,
            app_version: self.app_version,
            status: self.status,
            first_token: self.first_token,
            shared_config: Some(config),
        }
    }
}

impl<C: SharedConfig> NodeMetadata<C> {
    /// Returns the shared settings in a holder's note, if this release can read them.
    pub fn shared_config_of(holder: &Holder) -> Option<C> {
        let metadata: Self = parse_note(holder)?;
        metadata.shared_config.filter(|_| metadata.format == FORMAT)
    }

    /// Says why this node cannot work together with `holder`, if it cannot.
    ///
    /// A holder that is no node, such as a `lease run`, does no work of the cluster's. It only has to
    /// be waited for.
    pub fn conflict_with(&self, holder: &Holder) -> Option<String> {
        if holder.has_newer_format() {
            return Some(format!("{:?} is held by a newer release of Leasehold", holder.name));
        }
        if !is_node(holder) {
            return None;
        }
        if let Some(conflict) = release_conflict(holder) {
            return Some(conflict);
        }
        let node = &holder.owner;
        let ours = self.shared_config.as_ref()?;
        let Some(theirs) = parse_note::<Self>(holder) else {
            return Some(format!(
                "the live node {node:?} has a note that this version cannot read"
            ));
        };
        let mismatch = ours.mismatch(&theirs.shared_config?)?;
        Some(format!(
            "{} is {} here, but {} on the live node {node:?}",
            mismatch.setting.escape_debug(),
            mismatch.ours.escape_debug(),
            mismatch.theirs.escape_debug(),
        ))
    }

    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string(self).expect("strings and numbers always serialize")
    }
}

/// Says whether a holder is a node of any release.
pub(crate) fn is_node(holder: &Holder) -> bool {
    parse_note::<Header>(holder).is_some()
}

/// Describes a holder whose release cannot share a cluster with this one.
pub(crate) fn release_conflict(holder: &Holder) -> Option<String> {
    let Header { format } = parse_note(holder)?;
    let age = if format < FORMAT { "an older" } else { "a newer" };
    (format != FORMAT).then(|| {
        format!(
            "the live node {:?} runs {age} release of Leasehold, which cannot share a cluster \
             with this one (it has format {format}, and this one has {FORMAT})",
            holder.owner
        )
    })
}

pub(crate) fn parse_note<T: DeserializeOwned>(holder: &Holder) -> Option<T> {
    serde_json::from_str(holder.note.as_ref()?.as_str()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_2_is_pinned_and_opens_with_fields_from_a_later_release() {
        let stored = concat!(
            r#"{"format":2,"address":"h:1","roles":["a"],"encryption":"secret","app_version":"1.2","#,
            r#""status":{"draining":true,"problems":["a: b"]},"first_token":7,"shared_config":{}}"#
        );
        let later = stored.replace(r#"{""#, r#"{"x":[],""#).replace("{}", r#"{"x":1}"#);
        let metadata: NodeMetadata = serde_json::from_str(&later).unwrap();
        assert_eq!(metadata.to_json(), stored);
        assert_eq!(NodeMetadata::default().to_json(), r#"{"format":2}"#);
        assert!(serde_json::from_str::<NodeMetadata>(&stored.replace("secret", "x")).is_ok());
    }
}
