//! The heartbeats of holders who share a name or have a permit.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::PIPELINE;
use super::markers::{Markers, Purpose};
use super::own_entries::{Found, OwnEntries};
use crate::backend::claim::Renewal;
use crate::types::clock::Moment;
use crate::types::error::{Error, Result};
use crate::types::grant::{Grant, GrantId};

const GONE: Renewal = Renewal::Gone { successor: None };

pub(super) struct Holdings {
    markers: Arc<Markers>,
    own: Arc<OwnEntries>,
}

impl Holdings {
    pub(super) fn new(markers: Arc<Markers>, own: Arc<OwnEntries>) -> Self {
        Self { markers, own }
    }

    /// Renews the entry and the marker of each grant, and answers for each in order.
    pub(super) async fn renew(&self, grants: &[Grant], sent_at: Moment) -> Result<Vec<Renewal>> {
        let renewals: Vec<_> = grants.iter().map(|it| self.renew_one(it.id, sent_at)).collect();
        stream::iter(renewals).buffered(PIPELINE).try_collect().await
    }

    async fn renew_one(&self, id: GrantId, sent_at: Moment) -> Result<Renewal> {
        let renewal = match self.renew_both(id, sent_at).await {
            Ok(GONE) if self.own.restore(id).await? => self.renew_both(id, sent_at).await,
            renewal => renewal,
        };
        match renewal {
            // One damaged record must not fail the heartbeat of the others.
            Err(Error::Damaged(_)) => Ok(Renewal::NOT_EXTENDED),
            renewal => renewal,
        }
    }

    async fn renew_both(&self, id: GrantId, sent_at: Moment) -> Result<Renewal> {
        match self.own.renew(id).await? {
            Found::Entry => {}
            Found::Placeholder(owner) => return Ok(Renewal::Gone { successor: Some(owner) }),
            Found::Nothing => return Ok(GONE),
        }
        let Some(marker) = self.own.marker(id) else { return Ok(GONE) };
        let extended = self.markers.extend(&marker, Purpose::Heartbeat, sent_at).await?;
        Ok(extended.map_or(GONE, |counted_from| Renewal::Renewed { counted_from }))
    }
}
