//! How a record store reports what its watch has seen.

use std::sync::Arc;

use parking_lot::Mutex;

use super::auxiliary::Place;
use super::observed::ObservedRecords;
use super::other_sessions::OtherSessions;
use super::queue_roles::QueueRoles;
use super::session_id::SessionId;
use super::versioned::Versioned;
use crate::backend::hints::Hints;
use crate::types::clock::Clock;
use crate::types::grant::GrantId;
use crate::types::names::LeaseName;

/// Where a [`RecordStore`](crate::backend::RecordStore) reports the records that its watch has seen.
///
/// Each counts as a look at that record. So a waiter knows when the holder last wrote without
/// asking, and can claim a freed record without reading it first.
#[derive(Clone)]
pub struct Changes<V> {
    pub(super) hints: Hints,
    pub(super) observed: Arc<Mutex<ObservedRecords<V>>>,
    pub(super) sessions: OtherSessions<V>,
    pub(super) roles: QueueRoles,
    pub(super) clock: Clock,
}

impl<V: Clone> Changes<V> {
    /// Reports that the watch has started. Whoever waits now looks once, to cover what came before.
    pub fn started(&self) {
        self.hints.anything_changed();
    }

    /// Reports that a record has been made, and the store does not say which. Whoever follows a
    /// prefix looks.
    pub fn appeared(&self) {
        self.hints.wake_prefixes();
    }

    /// Says whether anybody waits on this lease, or follows it. Changes to others need not be
    /// reported.
    pub fn is_wanted(&self, name: &LeaseName) -> bool {
        self.hints.is_wanted(name) || self.roles.has_first(name)
    }

    /// Says whether this client needs to hear of [changes of the lease's queue](Self::saw_queue).
    pub fn is_queue_wanted(&self, name: &LeaseName) -> bool {
        self.roles.is_following(name)
    }

    /// Reports the places that a lease's queue has now.
    pub fn saw_queue(&self, name: &LeaseName, places: &[Place]) {
        self.roles.saw_queue(name, places);
    }

    /// Reports that an entry which this client has read may be gone.
    pub fn waiter_left(&self, name: &LeaseName, id: GrantId) {
        self.hints.waiter_left(name.as_str(), id);
    }

    /// Reports that a session's record has this version now.
    pub fn saw_session(&self, session: SessionId, record: Versioned<V>) {
        self.sessions.saw(session, Some(record));
    }

    /// Reports that the record has this version now. `None` says that it is gone, or cannot be
    /// read.
    pub fn saw(&self, name: &LeaseName, record: Option<Versioned<V>>) {
        let mut observed = self.observed.lock();
        let known = observed.last(name).map(|seen| seen.record.revision);
        let is_free = record.as_ref().is_none_or(|record| record.occupant.is_none());
        // A grant that was handed over has no `since`. The first waiter looks whose it is.
        let occupant = record.as_ref().and_then(|record| record.occupant.as_ref());
        let may_be_handed_over = occupant.is_some_and(|occupant| occupant.since.is_none());
        match record {
            // A request of our own may have seen a later version already.
            Some(record) if known >= Some(record.revision) => {}
            Some(record) => {
                observed.saw(name, record, self.clock.now());
            }
            // The waiters read it themselves, and so find out whether it was lost.
            None => {}
        }
        // A heartbeat is no news.
        let is_taken = !is_free && observed.announce(name);
        drop(observed);
        if is_free || (is_taken && may_be_handed_over) {
            self.hints.freed(name.as_str());
        } else if is_taken {
            self.hints.taken(name.as_str());
        }
    }
}
