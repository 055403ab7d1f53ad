//! Eviction of a holder that may be alive.
//!
//! The grant is replaced by a placeholder, which every client takes for an ordinary holder. The
//! evicted holder's next heartbeat finds it, and extends nothing. That holder releases it once its
//! work has stopped. If it cannot, the placeholder expires like any grant, no sooner than the
//! evicted one would have. A mere flag on the record would not do: a holder that does not know the
//! flag would go on renewing.
//!
//! The placeholder's id and owner follow from the evicted grant's. So it needs no field of its
//! own, which another client might drop when it rewrites the record.

use std::time::SystemTime;

use super::claim::Claim;
use super::format::Occupant;
use crate::types::clock::Moment;
use crate::types::grant::Grant;
use crate::types::holder::Holder;

/// A request to replace a grant by its placeholder.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Revocation {
    /// The grant to replace.
    pub grant: Grant,
    /// What takes its place. It has that grant's token, timeout and note.
    pub placeholder: Occupant,
}

impl Revocation {
    /// Returns the revocation of `holder`, whose token must be as the store knows it.
    pub(crate) fn of(holder: &Holder) -> Self {
        let grant = holder.to_grant();
        let now = Some(SystemTime::now());
        let placeholder = Occupant {
            grant: holder.grant.placeholder(),
            owner: holder.owner.placeholder(),
            note: holder.note.clone(),
            timeout: holder.timeout,
            token: Some(holder.token),
            since: now,
            last_heartbeat: now,
        };
        Self { grant, placeholder }
    }

    /// Returns a claim that writes the placeholder.
    pub(super) fn to_claim(&self, sent_at: Moment) -> Claim {
        let Occupant { grant: id, owner, note, timeout, .. } = self.placeholder.clone();
        let claim = Claim::new(self.grant.name.clone(), owner, timeout, sent_at);
        Claim { id, note, replaces: Some(self.grant.id), ..claim }
    }
}

#[cfg(test)]
mod tests {
    use crate::types::grant::GrantId;
    use crate::types::names::OwnerName;

    #[test]
    fn placeholder_is_the_same_in_every_release() {
        let id: GrantId = "00010203040546078809aabbccddeeff".parse().unwrap();
        assert_eq!(id.placeholder().to_string(), "00010203e71c8ed08809aabbccddeeff");
        assert_eq!(OwnerName::new("web-1").unwrap().placeholder().as_str(), "(evicted) web-1");
    }

    #[test]
    fn longest_owner_has_a_placeholder() {
        let owner = OwnerName::new("节".repeat(170)).unwrap();
        assert_eq!(owner.placeholder().as_str(), format!("(evicted) {}", "节".repeat(167)));
    }
}
