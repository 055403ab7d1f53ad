//! The stored format: the JSON in the note of each of a cluster's leases.

use std::collections::BTreeMap;

use lease_core::Holder;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

/// What a node tells the others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    format: u32,
    /// Where it takes calls.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// What it may run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub roles: Vec<String>,
    /// Two nodes that both name a term must give it the same value.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub terms: BTreeMap<String, String>,
}

impl Card {
    pub(crate) fn new(address: Option<String>) -> Self {
        Self { format: FORMAT, address, roles: Vec::new(), terms: BTreeMap::new() }
    }

    /// The card in a holder's note, if this version can read it.
    pub fn of(holder: &Holder) -> Option<Self> {
        let card: Self = serde_json::from_str(holder.note.as_ref()?.as_str()).ok()?;
        (card.format == FORMAT).then_some(card)
    }

    /// Why a node with this card cannot work together with `holder`.
    pub fn objection(&self, holder: &Holder) -> Option<String> {
        let node = &holder.owner;
        let Some(theirs) = Self::of(holder) else {
            return (!self.terms.is_empty()).then(|| {
                format!("the live node {node:?} has a note that this version cannot read")
            });
        };
        self.terms.iter().find_map(|(term, ours)| {
            let theirs = theirs.terms.get(term).filter(|theirs| *theirs != ours)?;
            let (term, ours, theirs) =
                (term.escape_debug(), ours.escape_debug(), theirs.escape_debug());
            Some(format!("{term} is {ours} here, but {theirs} on the live node {node:?}"))
        })
    }

    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string(self).expect("strings always serialize")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens_with_fields_from_a_later_release() {
        let stored = r#"{"format":1,"address":"h:1","roles":["a"],"terms":{"shards":"256"}}"#;
        let card: Card = serde_json::from_str(&stored.replace("1,", r#"1,"later":[],"#)).unwrap();
        assert_eq!(card.to_json(), stored);
    }
}
