//! The ways in which a name can be held.

use std::fmt;

use super::error::{Error, Result};

/// How a name is held. It is never held in two modes at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// By one holder.
    Exclusive,
    /// By any number of holders.
    Shared,
    /// By up to this many holders, each of which has one permit.
    Semaphore(u32),
}

impl Mode {
    /// The most permits that a semaphore can have.
    pub const MAX_PERMITS: usize = 10_000;

    /// Returns the mode of a semaphore, if `limit` is 1 to [`MAX_PERMITS`](Self::MAX_PERMITS).
    pub(crate) fn semaphore(limit: usize) -> Result<Self> {
        if (1..=Self::MAX_PERMITS).contains(&limit) {
            return Ok(Self::Semaphore(limit as u32));
        }
        let problem = format!("the limit is {limit}; it must be 1 to {}", Self::MAX_PERMITS);
        Err(Error::InvalidInput(problem.into()))
    }

    /// Returns the number of permits, if this is a semaphore.
    pub fn limit(self) -> Option<usize> {
        match self {
            Self::Semaphore(limit) => Some(limit as usize),
            Self::Exclusive | Self::Shared => None,
        }
    }
}

/// Writes `exclusive`, `shared` or `limit 3`.
impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exclusive => f.write_str("exclusive"),
            Self::Shared => f.write_str("shared"),
            Self::Semaphore(limit) => write!(f, "limit {limit}"),
        }
    }
}
