//! The signs that etcd was wiped or restored: a revision that goes back, or a session that is gone
//! before its time.

use etcd_client::ResponseHeader;
use lease_core::{Clock, Moment};
use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct DataLoss(Mutex<State>);

#[derive(Default)]
struct State {
    highest_revision: i64,
    noticed_at: Option<Moment>,
}

impl DataLoss {
    pub(crate) fn noticed_at(&self) -> Option<Moment> {
        self.0.lock().noticed_at
    }

    pub(crate) fn notice(&self) {
        self.0.lock().noticed_at = Some(Clock::boot().now());
    }

    /// The least revision that the answer to a quorum request can have, if it is sent now.
    pub(crate) fn least_revision(&self) -> i64 {
        self.0.lock().highest_revision
    }

    /// Compares an answer with the [least revision](Self::least_revision) from before its request.
    pub(crate) fn check(&self, header: Option<&ResponseHeader>, least: i64) {
        let Some(revision) = header.map(ResponseHeader::revision) else { return };
        let mut state = self.0.lock();
        if revision < least {
            *state = State { highest_revision: revision, noticed_at: Some(Clock::boot().now()) };
        }
        state.highest_revision = state.highest_revision.max(revision);
    }
}
