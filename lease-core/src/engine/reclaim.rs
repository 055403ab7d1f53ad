//! Who may take a lease over from a process with the same owner name.

use std::collections::HashSet;

use crate::types::names::{LeaseName, OwnerName, fingerprint};

/// The most lost leases that are remembered one by one.
const MAX_LOST: usize = 4096;

/// The state of a block's `reclaim` setting.
pub(super) enum Reclaim {
    Off,
    /// On, except for the fingerprints of instances that have lost their lease. The holder may be a
    /// newer process there. They outlive the instance, so dropping a handle is no way to fight back.
    On {
        except: HashSet<u64>,
    },
}

impl Reclaim {
    pub(super) fn new(is_on: bool) -> Self {
        if is_on { Self::On { except: HashSet::new() } } else { Self::Off }
    }

    pub(super) fn allows(&self, name: &LeaseName, owner: &OwnerName) -> bool {
        match self {
            Self::Off => false,
            Self::On { except } => !except.contains(&fingerprint(name, owner)),
        }
    }

    /// Rules this instance out. Past the limit that goes for all, since forgetting one is unsafe.
    pub(super) fn lost(&mut self, name: &LeaseName, owner: &OwnerName) {
        if let Self::On { except } = self {
            except.insert(fingerprint(name, owner));
            if except.len() > MAX_LOST {
                *self = Self::Off;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_the_limit_no_lost_lease_is_reclaimed_and_none_is_remembered() {
        let owner = "a".parse().unwrap();
        let name = |index: usize| index.to_string().parse().unwrap();
        let mut reclaim = Reclaim::new(true);
        for index in 0..=MAX_LOST {
            assert!(reclaim.allows(&name(index), &owner));
            reclaim.lost(&name(index), &owner);
            assert!(!reclaim.allows(&name(index), &owner));
        }
        assert!(matches!(reclaim, Reclaim::Off));
    }
}
