//! One contender for several leases at once.
//!
//! Every set takes its names in byte order, and waits for one only while it holds none that is
//! later. So no two sets can each wait for the other.

use std::convert::Infallible;
use std::fmt;
use std::future::pending;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::guard::{LeaseGuard, warn_on_failure};
use super::handle::LeaseHandle;
use super::set_guard::{LeaseSetGuard, first_to_wind_down, release_all};
use crate::runtime::waiting::WaitMode;
use crate::types::error::{Error, Result};
use crate::types::names::{LeaseName, OwnerName};
use crate::types::settings::TimeoutSettings;

/// A lease that is taken within this time costs no look-up of the later ones.
const FIRST_LOOK: Duration = Duration::from_millis(100);

/// A cloneable handle that takes all of its leases, or none. Get one from
/// [`Leases::all`](crate::Leases::all).
///
/// Each lease is an ordinary one, so a set also excludes whoever takes a single name. While it waits
/// for one name, it holds those that sort before it.
///
/// # Examples
///
/// ```
/// #[tokio::main(flavor = "current_thread")]
/// async fn main() -> lease_core::Result<()> {
///     let leases = lease_core::MemoryStore::new().leases();
///     let accounts = leases.all(["account/7", "account/3"])?;
///     let token = accounts.run(async |guard| guard.token("account/7")).await??;
///     println!("account 7 was written with token {token}");
///     leases.shutdown().await
/// }
/// ```
#[derive(Clone)]
pub struct LeaseSet {
    /// At least one, sorted by name, all with one owner.
    leases: Vec<LeaseHandle>,
}

/// What came of one pass over the names.
enum Pass {
    Held(LeaseSetGuard),
    Taken,
    /// A lease was lost, or told to wind down, during the wait for a later one.
    Lost(LeaseName),
}

impl LeaseSet {
    /// The most names that a set can have.
    pub const MAX_NAMES: usize = 64;

    /// Checks and sorts `names`, and gets the lease of each from `lease`.
    pub(super) fn new(
        names: impl IntoIterator<Item: AsRef<str>>,
        lease: impl Fn(&LeaseName) -> Result<LeaseHandle>,
    ) -> Result<Self> {
        let names = names.into_iter().take(Self::MAX_NAMES + 1).map(LeaseName::new);
        let mut names = names.collect::<Result<Vec<_>>>()?;
        if !(1..=Self::MAX_NAMES).contains(&names.len()) {
            let found = if names.is_empty() { "no" } else { "too many" };
            let problem = format!("{found} lease names are given; give 1 to {}", Self::MAX_NAMES);
            return Err(Error::InvalidInput(problem.into()));
        }
        names.sort_unstable();
        if let Some(pair) = names.windows(2).find(|pair| pair[0] == pair[1]) {
            let problem = format!("the lease name {:?} is given twice", pair[0]);
            return Err(Error::InvalidInput(problem.into()));
        }
        Ok(Self { leases: names.iter().map(lease).collect::<Result<_>>()? })
    }

    /// Returns the names, in the order in which they are taken.
    pub fn names(&self) -> impl Iterator<Item = &LeaseName> {
        self.leases.iter().map(|lease| &lease.settings().name)
    }

    /// Returns the owner name under which all the leases are held.
    pub fn owner(&self) -> &OwnerName {
        &self.leases[0].settings().owner
    }

    /// Returns the timing of the leases.
    pub fn timeouts(&self) -> &TimeoutSettings {
        &self.leases[0].settings().timeouts
    }

    /// Attaches a note to the next grants. See [`LeaseHandle::set_note`].
    pub fn set_note(&self, note: impl AsRef<str>) -> Result<()> {
        self.leases.iter().try_for_each(|lease| lease.set_note(&note))
    }

    /// Waits for all the leases. If one is lost or evicted meanwhile, it starts again.
    ///
    /// # Errors
    ///
    /// Those of [`LeaseHandle::hold`].
    pub async fn hold(&self) -> Result<LeaseSetGuard> {
        loop {
            if let Some(guard) = self.wait_for(WaitMode::Unlimited).await? {
                return Ok(guard);
            }
        }
    }

    /// Waits for up to `limit` in all. It returns `None` if somebody else still has a lease then.
    ///
    /// # Errors
    ///
    /// Those of [`LeaseHandle::hold_timeout`].
    pub async fn hold_timeout(&self, limit: Duration) -> Result<Option<LeaseSetGuard>> {
        self.wait_for(WaitMode::Limited { start: Instant::now(), limit }).await
    }

    /// Tries each lease once. It returns `None` if one is taken.
    ///
    /// # Errors
    ///
    /// Those of [`LeaseHandle::try_hold`].
    pub async fn try_hold(&self) -> Result<Option<LeaseSetGuard>> {
        self.wait_for(WaitMode::Never).await
    }

    /// Takes the leases unless a live process holds one.
    ///
    /// # Errors
    ///
    /// Those of [`LeaseHandle::hold_unless_taken`].
    pub async fn hold_unless_taken(&self) -> Result<Option<LeaseSetGuard>> {
        self.wait_for(WaitMode::WhileAbandoned).await
    }

    /// Waits for all the leases, runs `work` under them, and releases. See [`LeaseHandle::run`].
    ///
    /// # Errors
    ///
    /// Those of [`hold`](Self::hold) and of [`LeaseSetGuard::run`].
    pub async fn run<T>(&self, work: impl AsyncFnOnce(&LeaseSetGuard) -> T) -> Result<T> {
        let guard = self.hold().await?;
        let output = guard.run(work).await?;
        warn_on_failure(guard.release().await);
        Ok(output)
    }

    async fn wait_for(&self, mode: WaitMode) -> Result<Option<LeaseSetGuard>> {
        loop {
            match self.take_in_order(mode).await? {
                Pass::Held(guard) => return Ok(Some(guard)),
                Pass::Taken => return Ok(None),
                Pass::Lost(name) if mode.time_left().is_zero() => {
                    let problem = format!("lease {name:?} was lost before the others were taken");
                    return Err(Error::Unavailable(problem.into()));
                }
                Pass::Lost(_) => {}
            }
        }
    }

    async fn take_in_order(&self, mode: WaitMode) -> Result<Pass> {
        let mut guards: Vec<LeaseGuard> = Vec::with_capacity(self.leases.len());
        for (index, lease) in self.leases.iter().enumerate() {
            let next = tokio::select! {
                biased;
                name = first_to_wind_down(&guards) => return Ok(Pass::Lost(name.clone())),
                next = lease.wait_for(mode) => next?,
                never = observe(&self.leases[index + 1..]) => match never {},
            };
            let Some(next) = next else {
                // After an error the releases go on in the background.
                let _ = release_all(guards).await;
                return Ok(Pass::Taken);
            };
            guards.push(next);
        }
        Ok(Pass::Held(LeaseSetGuard::new(guards)))
    }
}

/// Looks `leases` up now and then, for ever.
///
/// On some stores a dead holder's TTL counts from when this client first sees its record. Without
/// these look-ups, the names of a crashed set would expire one after another.
async fn observe(leases: &[LeaseHandle]) -> Infallible {
    let Some(first) = leases.first() else { return pending().await };
    let interval = first.settings().timeouts.heartbeat_interval();
    sleep(FIRST_LOOK.min(interval)).await;
    loop {
        // The wait for each reports its own errors.
        join_all(leases.iter().map(LeaseHandle::holder)).await;
        sleep(interval).await;
    }
}

/// Makes a set of one lease, in that handle's mode.
impl From<LeaseHandle> for LeaseSet {
    fn from(lease: LeaseHandle) -> Self {
        Self { leases: vec![lease] }
    }
}

impl fmt::Debug for LeaseSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.names().collect();
        f.debug_struct("LeaseSet").field("names", &names).field("owner", self.owner()).finish()
    }
}
