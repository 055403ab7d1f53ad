//! The signs that etcd was wiped or restored: a revision that goes back, a session that is gone
//! before its time, or a history that lacks this client's last write.

use etcd_client::ResponseHeader;
use lease_core::{Clock, Moment};
use parking_lot::Mutex;

/// What this client has seen of those signs.
#[derive(Default)]
pub(crate) struct DataLoss(Mutex<State>);

#[derive(Default)]
struct State {
    highest_revision: i64,
    noticed_at: Option<Moment>,
    /// The key of the last session's fence, and a revision at which it was there.
    last_fence: Option<(String, i64)>,
}

impl DataLoss {
    pub(crate) fn noticed_at(&self) -> Option<Moment> {
        self.0.lock().noticed_at
    }

    pub(crate) fn notice(&self) {
        self.0.lock().noticed_at = Some(Clock::boot().now());
    }

    pub(crate) fn wrote_fence(&self, key: String, revision: i64) {
        self.0.lock().last_fence = Some((key, revision));
    }

    /// Returns the key of the last session's fence, and a revision at which it was there.
    pub(crate) fn last_fence(&self) -> Option<(String, i64)> {
        self.0.lock().last_fence.clone()
    }

    /// Returns the least revision that the answer to a quorum request can have, if it is sent now.
    pub(crate) fn least_revision(&self) -> i64 {
        self.0.lock().highest_revision
    }

    /// Compares an answer with the [least revision](Self::least_revision) from before its request.
    pub(crate) fn check(&self, header: Option<&ResponseHeader>, least: i64) {
        let Some(revision) = header.map(ResponseHeader::revision) else { return };
        let mut state = self.0.lock();
        if revision < least {
            state.highest_revision = revision;
            state.noticed_at = Some(Clock::boot().now());
        }
        state.highest_revision = state.highest_revision.max(revision);
    }
}
