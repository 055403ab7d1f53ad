//! What this client must hear of each queue: its first waiter needs the lease's record, and a holder
//! that will hand over needs to know who is next.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::auxiliary::Place;
use crate::types::grant::GrantId;
use crate::types::names::LeaseName;

/// Clones share the roles.
#[derive(Clone, Default)]
pub(super) struct QueueRoles(Arc<Mutex<HashMap<LeaseName, HashMap<GrantId, Role>>>>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    First,
    Holder {
        /// The first waiter, as last listed.
        next: Option<Place>,
        /// The holder has written its grant itself, and changes of the queue are followed.
        is_following: bool,
    },
}

impl QueueRoles {
    pub(super) fn set(&self, name: &LeaseName, id: GrantId, role: Role) {
        self.0.lock().entry(name.clone()).or_default().insert(id, role);
    }

    pub(super) fn get(&self, name: &LeaseName, id: GrantId) -> Option<Role> {
        self.0.lock().get(name)?.get(&id).copied()
    }

    pub(super) fn remove(&self, name: &LeaseName, id: GrantId) -> Option<Role> {
        let mut names = self.0.lock();
        let roles = names.get_mut(name)?;
        let role = roles.remove(&id);
        if roles.is_empty() {
            names.remove(name);
        }
        role
    }

    pub(super) fn has_first(&self, name: &LeaseName) -> bool {
        self.any(name, |role| *role == Role::First)
    }

    pub(super) fn is_following(&self, name: &LeaseName) -> bool {
        self.any(name, |role| matches!(role, Role::Holder { is_following: true, .. }))
    }

    /// Makes a holder follow the queue, and says whether it had not until now.
    pub(super) fn start_following(&self, name: &LeaseName, id: GrantId) -> bool {
        match self.0.lock().get_mut(name).and_then(|roles| roles.get_mut(&id)) {
            Some(Role::Holder { is_following, .. }) => !std::mem::replace(is_following, true),
            _ => false,
        }
    }

    pub(super) fn saw_queue(&self, name: &LeaseName, places: &[Place]) {
        for (id, role) in self.0.lock().get_mut(name).into_iter().flatten() {
            if let Role::Holder { next, .. } = role {
                *next = places.iter().filter(|place| place.id != *id).min().copied();
            }
        }
    }

    fn any(&self, name: &LeaseName, test: impl Fn(&Role) -> bool) -> bool {
        self.0.lock().get(name).is_some_and(|roles| roles.values().any(test))
    }
}
