//! The member list of a namespace: one lease for each live node.

use std::time::Duration;

use lease_core::{Error, GrantId, Holder, Inspector, LeaseGuard, LeaseHandle, OwnerName, Result};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::metadata::{NoConfig, SharedConfig};
use crate::namespace::{Holders, Namespace, active_holders};
use crate::restart::RestartDelay;

/// The time between two listings, while a node cannot yet tell whether it may join.
const RECHECK_INTERVAL: Duration = Duration::from_millis(500);

/// The nodes that take part in a namespace. Each holds a lease under `members/` in it.
#[derive(Clone, Debug)]
pub struct Membership<C = NoConfig> {
    members: Namespace<C>,
    inspector: Inspector,
    /// The holders under this prefix must be compatible with a node that joins.
    checked_prefix: Option<String>,
}

/// This node's lease in a [`Membership`]. While it exists, the node removes dead members' records.
#[derive(Debug)]
pub struct MemberLease {
    guard: LeaseGuard,
    lease: LeaseHandle,
    inspector: Inspector,
    _sweeper: AbortOnDropHandle<()>,
}

/// Why a node has not joined.
enum JoinError {
    /// A live node has another release or other shared settings. Trying again will not help.
    Incompatible(Error),
    /// The store has failed, or the provider has shut down.
    Store(Error),
}

impl From<Error> for JoinError {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

impl From<JoinError> for Error {
    fn from(error: JoinError) -> Self {
        match error {
            JoinError::Incompatible(error) | JoinError::Store(error) => error,
        }
    }
}

impl<C: SharedConfig> Membership<C> {
    /// Opens the member list of a namespace. A node that joins is compared with the holder of
    /// every lease in the namespace.
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`] for a lease class that cannot list.
    pub fn new(namespace: &Namespace<C>) -> Result<Self> {
        Ok(Self {
            members: namespace.child("members")?,
            inspector: namespace.inspector()?,
            checked_prefix: Some(namespace.prefix().to_owned()),
        })
    }

    /// Compares a node that joins with the members only.
    pub(crate) fn checking_members_only(self) -> Self {
        Self { checked_prefix: Some(self.prefix().to_owned()), ..self }
    }

    /// Compares a node that joins with nobody.
    #[must_use]
    pub fn unchecked(self) -> Self {
        Self { checked_prefix: None, ..self }
    }

    /// Returns what the names of the member leases start with.
    pub fn prefix(&self) -> &str {
        self.members.prefix()
    }

    pub(crate) fn node_id(&self) -> &OwnerName {
        self.members.node_id()
    }

    /// Returns the TTL of this node's member leases.
    pub(crate) fn ttl(&self) -> Result<Duration> {
        let lease = self.members.expiring_lease("any")?;
        Ok(lease.settings().timeouts.heartbeat_timeout().finite_or_default())
    }

    /// Takes a member lease. Once the store has answered, this rides out transient errors.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] if a live node is incompatible, or the error of a store that has never
    /// answered.
    pub async fn join(&self) -> Result<MemberLease> {
        Ok(self.try_join().await?)
    }

    /// Takes a member lease for a node that is already running. It retries every error of the store.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] if a live node is incompatible, or [`Error::ShutDown`].
    pub async fn rejoin(&self) -> Result<MemberLease> {
        let mut delay = RestartDelay::default();
        loop {
            match self.try_join().await {
                Ok(lease) => return Ok(lease),
                Err(JoinError::Incompatible(error)) => return Err(error),
                Err(JoinError::Store(Error::ShutDown)) => return Err(Error::ShutDown),
                Err(JoinError::Store(error)) => {
                    tracing::error!("cannot join {} again: {error}", self.prefix());
                }
            }
            delay.wait().await;
        }
    }

    /// Takes a new member lease after each loss, until the provider shuts down. Whenever the future
    /// is dropped, `lease` has the present one, if there is one.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] if the node finds on its return that a live node is incompatible.
    pub async fn stay_joined(&self, lease: &mut Option<MemberLease>) -> Result<()> {
        while let Some(present) = lease {
            present.wind_down().await;
            *lease = None;
            match self.rejoin().await {
                Ok(next) => *lease = Some(next),
                Err(Error::ShutDown) => {}
                Err(error) => {
                    tracing::error!("{error}");
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// Checks that this node could [`join`](Self::join), and takes no lease.
    pub async fn check_compatible(&self) -> Result<()> {
        Ok(self.compare_with_holders().await?)
    }

    /// Asks the store for the holders of the member leases.
    pub async fn list(&self) -> Result<Vec<Holder>> {
        self.inspector.list(self.prefix()).await.map(active_holders)
    }

    /// Does the same at less cost, for a caller who asks again and again. The answer may lag.
    pub(crate) async fn list_again(&self) -> Result<Vec<Holder>> {
        self.inspector.list_again(self.prefix()).await.map(active_holders)
    }

    /// Follows the holders of the member leases.
    pub fn watch_holders(&self) -> Result<Holders> {
        self.members.watch_holders()
    }

    async fn try_join(&self) -> Result<MemberLease, JoinError> {
        // No name is used twice, so a sweep cannot remove the record of a node that is joining.
        let lease = self.members.expiring_lease(&GrantId::random().to_string())?;
        // The first check keeps a node that will be refused from standing in the way of others.
        self.compare_with_holders().await?;
        let guard = lease.hold().await?;
        let interval = lease.settings().timeouts.heartbeat_interval();
        let sweeper = AbortOnDropHandle::new(tokio::spawn(self.clone().keep_sweeping(interval)));
        let inspector = self.inspector.clone();
        let member_lease = MemberLease { guard, lease, inspector, _sweeper: sweeper };

        // Of two nodes that join at once, at least one sees the other here.
        match self.compare_with_holders().await {
            Ok(()) => Ok(member_lease),
            Err(refusal @ JoinError::Incompatible(_)) => {
                member_lease.leave().await;
                Err(refusal)
            }
            Err(error) => Err(error),
        }
    }

    /// Fails if a live holder is incompatible. One that looks dead is first watched for its TTL.
    async fn compare_with_holders(&self) -> Result<(), JoinError> {
        let Some(prefix) = &self.checked_prefix else { return Ok(()) };
        let mut first_answer = None;
        loop {
            let (asked_at, holders) = self.list_with_retries(prefix).await?;
            let watched = asked_at.duration_since(*first_answer.get_or_insert_with(Instant::now));
            let mut is_undecided = false;
            // An evicted holder counts, since it may still be at work.
            for holder in holders.iter().filter(|holder| !holder.is_damaged()) {
                let Some(conflict) = self.members.metadata().conflict_with(holder) else {
                    continue;
                };
                if is_alive(holder, watched) {
                    let advice =
                        "correct this node, or to change it, stop all of those nodes first";
                    let problem = format!("cannot join {prefix}: {conflict}; {advice}");
                    return Err(JoinError::Incompatible(Error::Config(problem.into())));
                }
                is_undecided = true;
            }
            if !is_undecided {
                return Ok(());
            }
            sleep(RECHECK_INTERVAL).await;
        }
    }

    /// Returns the holders under `prefix`, and when the request that listed them was made.
    async fn list_with_retries(&self, prefix: &str) -> Result<(Instant, Vec<Holder>)> {
        let mut has_warned = false;
        loop {
            let asked_at = Instant::now();
            let error = match self.inspector.list(prefix).await {
                Ok(holders) => return Ok((asked_at, holders)),
                Err(error) => error,
            };
            // A store that has never answered may well be mistyped.
            if !error.is_transient() || !self.inspector.has_answered() {
                return Err(error);
            }
            if !has_warned {
                has_warned = true;
                tracing::warn!("{error}; trying again");
            }
            sleep(RECHECK_INTERVAL).await;
        }
    }

    /// Removes dead members' records. On a store without expiry, these reads are also what tells
    /// the dead from the living.
    async fn keep_sweeping(self, interval: Duration) {
        loop {
            sleep(interval.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            if let Err(error) = self.inspector.sweep(self.prefix()).await {
                tracing::debug!("cannot remove dead members: {error}");
            }
        }
    }
}

/// Says whether a holder is alive. One that looks abandoned is, if it has outlasted its TTL.
fn is_alive(holder: &Holder, watched_for: Duration) -> bool {
    !holder.looks_abandoned || holder.timeout.finite().is_none_or(|ttl| ttl < watched_for)
}

impl MemberLease {
    /// Says whether the other nodes still count this one.
    pub fn is_held(&self) -> bool {
        self.guard.check_lease()
    }

    pub(crate) fn token(&self) -> Option<u64> {
        self.guard.token().ok().map(|token| token.get())
    }

    /// Resolves when the lease is lost or about to be, or the provider shuts down.
    pub async fn wind_down(&self) {
        self.guard.wind_down().await;
    }

    /// Releases the lease, and removes its record.
    pub async fn leave(&self) {
        let name = &self.guard.settings().name;
        let release_and_remove = async {
            self.lease.release().await?;
            self.inspector.sweep(name.as_str()).await
        };
        if let Err(error) = release_and_remove.await {
            tracing::debug!("the record of {name:?} is left to expire: {error}");
        }
    }
}
