//! The heartbeats of holders who share a name or have a permit.

use std::sync::Arc;

use super::MAX_ROUNDS;
use super::markers::{Markers, Purpose};
use super::own_entries::{Found, OwnEntries};
use crate::backend::claim::Renewal;
use crate::types::clock::Moment;
use crate::types::error::Result;
use crate::types::grant::GrantId;

const GONE: Renewal = Renewal::Gone { successor: None };

pub(super) struct Holdings {
    markers: Arc<Markers>,
    own: Arc<OwnEntries>,
}

impl Holdings {
    pub(super) fn new(markers: Arc<Markers>, own: Arc<OwnEntries>) -> Self {
        Self { markers, own }
    }

    /// Renews a grant's entry and its marker. If the store has forgotten either, it is written back.
    pub(super) async fn renew(&self, id: GrantId, sent_at: Moment) -> Result<Renewal> {
        let mut renewal = self.renew_both(id, Purpose::Heartbeat, sent_at).await?;
        for _ in 0..MAX_ROUNDS {
            if renewal != GONE || !self.own.restore(id).await? {
                break;
            }
            renewal = self.renew_both(id, Purpose::Joining, sent_at).await?;
        }
        Ok(renewal)
    }

    async fn renew_both(&self, id: GrantId, purpose: Purpose, sent_at: Moment) -> Result<Renewal> {
        match self.own.renew(id).await? {
            Found::Entry => {}
            Found::Placeholder(owner) => return Ok(Renewal::Gone { successor: Some(owner) }),
            Found::Nothing => return Ok(GONE),
        }
        let Some(marker) = self.own.marker(id) else { return Ok(GONE) };
        let extended = self.markers.extend(&marker, purpose, sent_at).await?;
        Ok(extended.map_or(GONE, |counted_from| Renewal::Renewed { counted_from }))
    }
}
