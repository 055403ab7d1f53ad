//! Which node holds each of the leases that calls go to.

use std::sync::Arc;

use lease_core::Holder;
use tokio::sync::watch;

use crate::member::{Member, member_of};
use crate::metadata::SharedConfig;
use crate::namespace::{Holders, Namespace};

/// The leases of a namespace that take calls. Each is known by its number.
#[derive(Clone, Debug)]
pub enum Targets {
    /// The one lease with this name, which has the number 0.
    One(&'static str),
    /// So many leases, each named after its number.
    Numbered(u32),
}

impl Targets {
    pub(super) fn count(&self) -> usize {
        match self {
            Self::One(_) => 1,
            Self::Numbered(count) => *count as usize,
        }
    }

    fn number_of(&self, name: &str) -> Option<usize> {
        match self {
            Self::One(only) => (name == *only).then_some(0),
            Self::Numbered(_) => name.parse().ok().filter(|number| *number < self.count()),
        }
    }
}

/// The holder of one target, as last listed.
#[derive(Clone)]
pub(super) enum Host {
    Nobody,
    Member(Arc<Member>),
    /// A holder that this one must not call, and why.
    Incompatible(String),
}

/// Keeps `table` up to date with the holders of the targets.
pub(super) async fn follow_hosts<C: SharedConfig>(
    namespace: Namespace<C>,
    targets: Targets,
    mut holders: Holders,
    table: watch::Sender<Vec<Host>>,
) {
    let host_of = |holder: &Holder| {
        if let Some(conflict) = namespace.metadata().conflict_with(holder) {
            return Host::Incompatible(conflict);
        }
        match member_of(holder) {
            Some(member) => Host::Member(Arc::new(member)),
            None => {
                Host::Incompatible(format!("{:?} holds the lease, and is no node", holder.owner))
            }
        }
    };
    holders.mark_changed();
    while holders.changed().await.is_ok() {
        let listing = Arc::clone(&holders.borrow_and_update());
        let mut hosts = vec![Host::Nobody; targets.count()];
        for holder in listing.iter() {
            let name = holder.name.as_str().strip_prefix(namespace.prefix());
            if let Some(number) = name.and_then(|name| targets.number_of(name)) {
                hosts[number] = host_of(holder);
            }
        }
        table.send_replace(hosts);
    }
}
