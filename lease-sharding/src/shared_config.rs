//! What the nodes of a group must agree on. It is in the note of each of the group's leases.

use lease_cluster::internal::{Mismatch, SharedConfig};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct GroupConfig {
    pub(crate) shards: u32,
}

impl SharedConfig for GroupConfig {
    fn mismatch(&self, theirs: &Self) -> Option<Mismatch> {
        Mismatch::between("shards", &self.shards, &theirs.shards)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_pinned_and_opens_with_fields_from_a_later_release() {
        let config: GroupConfig = serde_json::from_str(r#"{"later":1,"shards":256}"#).unwrap();
        assert_eq!(serde_json::to_string(&config).unwrap(), r#"{"shards":256}"#);
    }
}
