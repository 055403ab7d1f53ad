//! A heartbeat: one script that changes the text of each record.
//!
//! A contender takes only a record that it has seen [unchanged](crate::expiry) for one TTL, so each
//! change starts that time again. A heartbeat counts only if the server is confirmed to be the
//! primary. During the [restart wait](crate::restart_wait) it also writes back the records that the
//! server has forgotten, which is safe because nothing has been granted since.

use std::collections::HashMap;
use std::sync::Arc;

use lease_core::backend::{Grant, Occupant, Renewal};
use lease_core::{GrantId, Moment, OwnerName, Result};
use parking_lot::Mutex;

use crate::connection::Connection;
use crate::runner::{Reply, ScriptRunner};
use crate::scripts;

/// Renews a block's grants.
pub(crate) struct Heartbeats {
    connection: Arc<Connection>,
    runner: Arc<ScriptRunner>,
    /// Each held grant's whole record, to write back if the server forgets it.
    held: Mutex<HashMap<GrantId, Occupant>>,
}

/// What a heartbeat says of each grant.
#[derive(Clone, Copy)]
enum Payload {
    Id,
    WholeRecord,
}

impl Heartbeats {
    pub(crate) fn new(connection: Arc<Connection>, runner: Arc<ScriptRunner>) -> Self {
        Self { connection, runner, held: Mutex::default() }
    }

    /// Keeps the record of a new grant, to write it back if need be.
    pub(crate) fn add_grant(&self, id: GrantId, record: Occupant) {
        self.held.lock().insert(id, record);
    }

    /// Forgets the record of a grant that is ending.
    pub(crate) fn remove_grant(&self, id: GrantId) {
        self.held.lock().remove(&id);
    }

    /// Sends one heartbeat, and returns what became of each grant.
    pub(crate) async fn renew(&self, grants: &[Grant], sent_at: Moment) -> Result<Vec<Renewal>> {
        let mut reply = self.send(grants, sent_at, Payload::Id).await?;
        if reply.iter().any(|answer| answer == b"?") {
            reply = self.send(grants, sent_at, Payload::WholeRecord).await?;
        }
        Ok(reply.iter().skip(1).map(|answer| renewal(answer, sent_at)).collect())
    }

    async fn send(&self, grants: &[Grant], sent_at: Moment, payload: Payload) -> Result<Reply> {
        let mut texts = Vec::new();
        for grant in grants {
            let record = match payload {
                Payload::Id => None,
                Payload::WholeRecord => self.held.lock().get(&grant.id).map(Occupant::to_json),
            };
            texts.push(grant.name.as_str().to_owned());
            texts.push(grant.id.to_string());
            texts.push(record.unwrap_or_default());
        }
        let arguments: Vec<_> = texts.iter().map(String::as_bytes).collect();
        let reply = self.connection.failover.call(|primary| async move {
            primary.check_name(sent_at).await?;
            let reply = self.runner.run(&primary, &scripts::RENEW, &arguments).await?;
            primary.confirm(sent_at).await?;
            Ok(reply)
        });
        reply.await
    }
}

/// Reads the script's answer for one grant.
fn renewal(answer: &[u8], sent_at: Moment) -> Renewal {
    match answer.split_first() {
        Some((b'+', _)) => Renewal::Renewed { counted_from: sent_at },
        Some((_, owner)) => {
            let owner = str::from_utf8(owner).ok();
            Renewal::Gone { successor: owner.and_then(|owner| OwnerName::new(owner).ok()) }
        }
        None => Renewal::Gone { successor: None },
    }
}
