//! One grant of a lease, released when it is dropped.

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use crate::runtime::guard_state::GuardState;
use crate::runtime::instance::Instance;
use crate::runtime::waiting::{WaitMode, hold};
use crate::types::clock::Moment;
use crate::types::error::{Error, LossCause, Result};
use crate::types::grant::FencingToken;
use crate::types::settings::LeaseSettings;

/// One grant of a lease. Dropping it releases that grant, and no later one, in the background.
///
/// # Examples
///
/// ```
/// #[tokio::main(flavor = "current_thread")]
/// async fn main() -> lease_core::Result<()> {
///     let leases = lease_core::MemoryStore::new().leases();
///     let guard = leases.lease("nightly-report")?.hold().await?;
///     let token = guard.token()?;
///     guard.run(async |_| println!("writing with token {token}")).await?;
///     guard.release().await?;
///     leases.shutdown().await
/// }
/// ```
#[must_use = "dropping the guard releases the lease"]
pub struct LeaseGuard {
    instance: Arc<Instance>,
    state: Arc<GuardState>,
}

impl LeaseGuard {
    /// Waits for the lease as `mode` says.
    pub(super) async fn wait_for(instance: &Arc<Instance>, mode: WaitMode) -> Result<Option<Self>> {
        let Some((state, permit)) = hold(instance, mode).await? else { return Ok(None) };
        // The guard gives it back when it is dropped.
        permit.forget();
        Ok(Some(Self { instance: Arc::clone(instance), state }))
    }

    /// Returns the name, owner and timing of the lease.
    pub fn settings(&self) -> &LeaseSettings {
        &self.instance.settings
    }

    /// Returns this grant's fencing token, which stays the same after the grant has ended. It fails
    /// only for a lease class without tokens.
    pub fn token(&self) -> Result<FencingToken> {
        self.state.token()
    }

    /// Says whether this grant stands at this instant. It never blocks, locks or allocates.
    #[inline]
    pub fn check_lease(&self) -> bool {
        // In this order: if the first sees a later grant, the second sees that this one has ended.
        self.instance.check() && self.state.cause().is_none()
    }

    /// Runs `work` for as long as this grant stands, and returns its output. The lease stays held.
    ///
    /// # Errors
    ///
    /// - [`Error::Lost`] if the grant ended before `work` did. The work is dropped at its next
    ///   `await`, or its output if it finished without one.
    /// - [`Error::ShutDown`] if the provider shut down, and `work` was dropped after its grace.
    pub async fn run<T>(&self, work: impl AsyncFnOnce(&Self) -> T) -> Result<T> {
        self.run_future(async { work(self).await }).await
    }

    /// Does [`run`](Self::run) for work that needs no guard passed to it.
    pub(super) async fn run_future<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        run_under(slice::from_ref(self), self.lost(), work).await
    }

    fn require_lease(&self) -> Result<()> {
        if self.check_lease() {
            return Ok(());
        }
        Err(self.state.cause().unwrap_or(LossCause::Expired).into())
    }

    /// Returns when the grant ends if no more heartbeats are confirmed, or `None` once it has
    /// ended. For every store outside this process, the moment is on
    /// [`Clock::boot`](crate::Clock::boot).
    pub fn deadline(&self) -> Result<Option<Moment>> {
        let deadline = self.instance.require_managed("tell its deadline")?.deadline();
        Ok(deadline.filter(|_| self.state.cause().is_none()))
    }

    /// Returns the time until the [deadline](Self::deadline): zero once the grant has ended, and
    /// `Duration::MAX` with an infinite timeout.
    pub fn remaining(&self) -> Result<Duration> {
        let clock = self.instance.require_managed("tell the time that remains")?.clock;
        Ok(match self.deadline()? {
            None => Duration::ZERO,
            Some(Moment::NEVER) => Duration::MAX,
            Some(deadline) => deadline - clock.now(),
        })
    }

    /// Resolves at the first answered heartbeat after this call, which may have made the deadline
    /// later, or earlier if the lease was evicted.
    pub fn renewed(&self) -> impl Future<Output = ()> + Send + '_ {
        self.state.deadline_moved()
    }

    /// Resolves once the grant has its whole TTL, or has ended. Most grants have it from the start.
    ///
    /// One that its last holder handed over has a [deadline](Self::deadline) under 15s away until its
    /// first heartbeat, a few milliseconds later. Await this before you pass that deadline on.
    pub async fn confirmed(&self) {
        let Some(managed) = self.instance.managed() else { return };
        loop {
            let renewed = self.renewed();
            if !self.state.is_provisional() {
                return;
            }
            managed.confirm_now();
            tokio::select! {
                () = renewed => {}
                _ = self.lost() => return,
            }
        }
    }

    /// Resolves when the grant ends, for any reason. Work under the lease must stop at once.
    pub async fn lost(&self) -> LossCause {
        let mut ended = pin!(self.state.ended());
        poll_fn(|context| {
            // The deadline is looked at on every poll. In a `select!` that wakes from a pause, the
            // loss is then ready at once, without the heartbeat task having run.
            if let Some(managed) = self.instance.managed()
                && managed.deadline().is_none()
            {
                managed.catch_up();
            }
            ended.as_mut().poll(context)
        })
        .await
    }

    /// Resolves when work should start to stop: `stop-grace` before the deadline, when the lease is
    /// evicted, when the provider shuts down, or when the grant ends.
    ///
    /// A heartbeat may still get through afterwards, so only [`lost`](Self::lost) is final.
    pub async fn wind_down(&self) {
        let close_to_deadline = async {
            loop {
                let moved = self.renewed();
                let grace = self.grace();
                // A lease class that cannot tell its deadline gives no early signal.
                let left = self.remaining().unwrap_or(Duration::MAX).saturating_sub(grace);
                if left.is_zero() {
                    return;
                }
                let _ = timeout(left, moved).await;
            }
        };
        tokio::select! {
            () = close_to_deadline => {}
            () = self.instance.context.closing.cancelled() => {}
            _ = self.state.ended() => {}
        }
    }

    /// Returns how long before the deadline work should wind down. The whole `stop-grace` may be more
    /// than a provisional grant has.
    fn grace(&self) -> Duration {
        let timeouts = &self.settings().timeouts;
        match self.state.is_provisional() {
            true => timeouts.stop_grace().min(timeouts.entry_timeout() / 5),
            false => timeouts.stop_grace(),
        }
    }

    /// Releases this grant. The result is that of [`Lease::release`](crate::Lease::release).
    pub async fn release(self) -> Result<bool> {
        self.instance.release(Some(&self.state)).await
    }
}

/// Runs `work` for as long as all of `guards` stand. They are one or more of one block, and `lost`
/// resolves when any of them ends.
pub(super) async fn run_under<T>(
    guards: &[LeaseGuard],
    lost: impl Future<Output = LossCause>,
    work: impl Future<Output = T>,
) -> Result<T> {
    guards.iter().try_for_each(LeaseGuard::require_lease)?;
    let output = tokio::select! {
        // After a pause, the loss is seen before the work gets another step.
        biased;
        cause = lost => return Err(cause.into()),
        () = guards[0].instance.context.shutdown_grace_over() => return Err(Error::ShutDown),
        output = work => output,
    };
    // The work's last step may have blocked past the deadline.
    guards.iter().try_for_each(LeaseGuard::require_lease)?;
    Ok(output)
}

/// Logs the failure of a release that follows finished work. That release goes on in the background.
pub(super) fn warn_on_failure(released: Result<bool>) {
    if let Err(error) = released {
        tracing::warn!("{error}");
    }
}

impl Drop for LeaseGuard {
    fn drop(&mut self) {
        if self.state.cause() != Some(LossCause::Released) {
            self.instance.release_in_background(&self.state);
        }
        self.instance.guard_permit.add_permits(1);
    }
}

impl fmt::Debug for LeaseGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LeaseGuard")
            .field("name", &self.settings().name)
            .field("token", &self.token().ok())
            .finish()
    }
}
