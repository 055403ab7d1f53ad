//! What a look-up shows of a lease's queue.

use std::time::SystemTime;

use super::names::{Note, OwnerName};

/// Who was in a lease's queue when the store was asked.
///
/// A waiter that has crashed may be shown until a living one, or a sweep, removes it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Waiter {
    /// Its owner name.
    pub owner: OwnerName,
    /// What it has attached.
    pub note: Option<Note>,
    /// When it joined the queue, by its own wall clock.
    pub since: Option<SystemTime>,
}

impl Waiter {
    /// Returns a waiter with these details.
    pub fn new(owner: OwnerName, note: Option<Note>, since: Option<SystemTime>) -> Self {
        Self { owner, note, since }
    }
}
