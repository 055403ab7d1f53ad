//! The signs that etcd was wiped or restored: a revision that goes back, a session that is gone
//! before its time, or a history that lacks this client's last write.

use etcd_client::{Error as EtcdError, GetOptions, ResponseHeader};
use lease_core::{Clock, Moment, Result};
use parking_lot::Mutex;
use tonic::Code;

use crate::connection::Connection;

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

    /// Looks for the last fence in etcd's history. An idle client's session ends by itself, and a
    /// new store may have passed the old revision since.
    pub(crate) async fn check_history(&self, connection: &Connection) -> Result<()> {
        let Some((key, revision)) = self.0.lock().last_fence.clone() else { return Ok(()) };
        let is_missing = connection.call(|client| {
            let mut kv = client.kv_client();
            async move {
                match kv.get(key, Some(GetOptions::new().with_revision(revision))).await {
                    Ok(then) => Ok(then.kvs().is_empty()),
                    // That revision was compacted, or it is yet to come, which shows by itself.
                    Err(EtcdError::GRpcStatus(status)) if status.code() == Code::OutOfRange => {
                        Ok(false)
                    }
                    Err(error) => Err(error),
                }
            }
        });
        if is_missing.await? {
            self.notice();
        }
        Ok(())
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
            state.highest_revision = revision;
            state.noticed_at = Some(Clock::boot().now());
        }
        state.highest_revision = state.highest_revision.max(revision);
    }
}
