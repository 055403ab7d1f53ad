//! The grants of several leases, which stand and fall together.

use std::future::pending;

use futures_util::future::{join_all, select_all};

use super::guard::{LeaseGuard, run_under};
use crate::types::clock::Moment;
use crate::types::error::{Error, LossCause, Result};
use crate::types::grant::FencingToken;
use crate::types::names::LeaseName;

/// One grant of each lease in a [`LeaseSet`](crate::LeaseSet). Dropping it releases them all.
///
/// Losing one loses all. The others stay held until the guard is dropped, so that their next
/// holders do not start beside work that has yet to stop.
#[must_use = "dropping the guard releases the leases"]
#[derive(Debug)]
pub struct LeaseSetGuard {
    /// At least one, all of one block.
    guards: Vec<LeaseGuard>,
}

impl LeaseSetGuard {
    pub(super) fn new(guards: Vec<LeaseGuard>) -> Self {
        Self { guards }
    }

    /// Returns the fencing token of the lease `name`. Tokens of different names cannot be compared.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidInput`] if the set has no such name, and those of [`LeaseGuard::token`].
    pub fn token(&self, name: impl AsRef<str>) -> Result<FencingToken> {
        let name = name.as_ref();
        let guard = self.guards.iter().find(|guard| guard.settings().name.as_str() == name);
        let missing = || Error::InvalidInput(format!("lease {name:?} is not in this set").into());
        guard.ok_or_else(missing)?.token()
    }

    /// Says whether every grant stands at this instant. It never blocks, locks or allocates.
    pub fn check_lease(&self) -> bool {
        self.guards.iter().all(LeaseGuard::check_lease)
    }

    /// Runs `work` for as long as every grant stands, and returns its output. The leases stay held.
    ///
    /// # Errors
    ///
    /// Those of [`LeaseGuard::run`].
    pub async fn run<T>(&self, work: impl AsyncFnOnce(&Self) -> T) -> Result<T> {
        run_under(&self.guards, self.lost(), async { work(self).await }).await
    }

    /// Returns the earliest [deadline](LeaseGuard::deadline), or `None` once a grant has ended.
    pub fn deadline(&self) -> Result<Option<Moment>> {
        let mut earliest = Moment::NEVER;
        for guard in &self.guards {
            let Some(deadline) = guard.deadline()? else { return Ok(None) };
            earliest = earliest.min(deadline);
        }
        Ok(Some(earliest))
    }

    /// Resolves at the first answered heartbeat of any grant after this call. See
    /// [`LeaseGuard::renewed`].
    pub fn renewed(&self) -> impl Future<Output = ()> + Send + '_ {
        first_of(self.guards.iter().map(LeaseGuard::renewed))
    }

    /// Resolves once every grant is [confirmed](LeaseGuard::confirmed).
    pub async fn confirmed(&self) {
        join_all(self.guards.iter().map(LeaseGuard::confirmed)).await;
    }

    /// Resolves when any grant ends. Work under the leases must stop at once.
    pub async fn lost(&self) -> LossCause {
        first_of(self.guards.iter().map(LeaseGuard::lost)).await
    }

    /// Resolves when any grant says that work should [start to stop](LeaseGuard::wind_down).
    pub async fn wind_down(&self) {
        first_to_wind_down(&self.guards).await;
    }

    /// Releases all the grants together, and says whether this call freed every one. After an error
    /// the releases go on in the background.
    pub async fn release(self) -> Result<bool> {
        release_all(self.guards).await
    }
}

/// Releases grants together, and says whether that freed every one.
pub(super) async fn release_all(guards: Vec<LeaseGuard>) -> Result<bool> {
    let results = join_all(guards.into_iter().map(LeaseGuard::release)).await;
    results.into_iter().try_fold(true, |freed_all, freed| Ok(freed? && freed_all))
}

/// Waits until one of these grants [winds down](LeaseGuard::wind_down), and returns its lease.
pub(super) async fn first_to_wind_down(guards: &[LeaseGuard]) -> &LeaseName {
    first_of(guards.iter().map(name_at_wind_down)).await
}

async fn name_at_wind_down(guard: &LeaseGuard) -> &LeaseName {
    guard.wind_down().await;
    &guard.settings().name
}

/// Resolves with the first of `futures`, or never if there are none.
///
/// It makes them all at once, and polls them all each time. So a loss is seen on waking from a
/// pause, before its task has been woken.
fn first_of<F: Future>(futures: impl Iterator<Item = F>) -> impl Future<Output = F::Output> {
    let futures: Vec<_> = futures.map(Box::pin).collect();
    async move {
        if futures.is_empty() {
            return pending().await;
        }
        let (output, ..) = select_all(futures).await;
        output
    }
}
