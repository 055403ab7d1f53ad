use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::Stream;

use crate::runtime::{Attempt, Instance};
use crate::waiting::{self, Patience};
use crate::{
    Error, FencingToken, Holder, Inspector, Lease, LeaseGuard, LeaseSettings, LossCallback,
    LossCause, Note, Result,
};

/// A cloneable handle on one lease instance: a name, in a block, for an owner.
///
/// It is a [`Lease`], and adds guards and waiting. Dropping it does not release the lease. Any of
/// its futures may be dropped at any point; a claim that was under way is then freed.
#[derive(Clone)]
pub struct LeaseHandle(pub(crate) Arc<Instance>);

impl LeaseHandle {
    /// See [`Lease::settings`].
    pub fn settings(&self) -> &LeaseSettings {
        &self.0.settings
    }

    /// See [`Lease::acquire`].
    pub async fn acquire(&self) -> Result<bool> {
        Ok(matches!(self.0.acquire(None).await?, Attempt::Held(_)))
    }

    /// See [`Lease::acquire_with_callback`]. The callback runs on Tokio's blocking pool.
    pub async fn acquire_with_callback(
        &self,
        callback: impl FnOnce(LossCause) + Send + 'static,
    ) -> Result<bool> {
        Ok(matches!(self.0.acquire(Some(Box::new(callback))).await?, Attempt::Held(_)))
    }

    /// See [`Lease::release`]. After an error the release goes on in the background.
    pub async fn release(&self) -> Result<bool> {
        self.0.release(None).await
    }

    /// See [`Lease::check_lease`].
    #[inline]
    pub fn check_lease(&self) -> bool {
        self.0.check()
    }

    /// See [`Lease::token`].
    pub fn token(&self) -> Result<FencingToken> {
        self.0.token()
    }

    /// Waits for the lease, and for any earlier guard on this instance to be dropped.
    ///
    /// It rides out transient errors with one log line for each outage, and returns the others. Put a
    /// `tokio::time::timeout` around it to bound the wait.
    pub async fn hold(&self) -> Result<LeaseGuard> {
        loop {
            if let Some(guard) = waiting::hold(&self.0, Patience::Endless).await? {
                return Ok(guard);
            }
        }
    }

    /// Tries once. `None` means that another owner, or another guard on this instance, has it.
    pub async fn try_hold(&self) -> Result<Option<LeaseGuard>> {
        waiting::hold(&self.0, Patience::None).await
    }

    /// [`try_hold`](Self::try_hold) for a process that will not ask again, such as a cron job.
    ///
    /// On a store with no expiry of its own, only watching a record for its whole timeout proves
    /// that its holder is dead. If the record [looks abandoned](Holder::looks_abandoned), this call
    /// does that; otherwise it answers at once.
    pub async fn hold_unless_taken(&self) -> Result<Option<LeaseGuard>> {
        waiting::hold(&self.0, Patience::OutlastTheDead).await
    }

    /// Waits for the lease, runs `work` under it, and releases.
    ///
    /// Once `work` has finished under the lease its output is returned, even if the release has to
    /// go on in the background.
    ///
    /// # Errors
    ///
    /// Those of [`hold`](Self::hold), and:
    ///
    /// - [`Error::Lost`] if the grant ended before `work` did. The work is dropped at its next
    ///   `await`, or its output if it finished without one.
    /// - [`Error::ShutDown`] if the provider shut down, and `work` was dropped after its grace.
    pub async fn run<T>(&self, work: impl AsyncFnOnce(&LeaseGuard) -> T) -> Result<T> {
        let guard = self.hold().await?;
        let output = tokio::select! {
            // After a pause, the loss is seen before the work gets another step.
            biased;
            cause = guard.lost() => return Err(cause.into()),
            () = self.0.scope.shutdown_grace_over() => return Err(Error::ShutDown),
            output = work(&guard) => output,
        };
        // The work's last step may have blocked past the deadline.
        if let Some(cause) = guard.loss() {
            return Err(cause.into());
        }
        if let Err(error) = guard.release().await {
            tracing::warn!("{error}");
        }
        Ok(output)
    }

    /// Attaches a note of up to 4,096 bytes, such as an address, to this instance's next grants.
    pub fn set_note(&self, note: impl AsRef<str>) -> Result<()> {
        *self.0.managed("keep a note")?.note.lock() = Some(Note::new(note)?);
        Ok(())
    }

    /// Asks the store who holds this lease.
    pub async fn holder(&self) -> Result<Option<Holder>> {
        Inspector::new(&self.0.scope)?.holder(&self.0.settings.name).await
    }

    /// Follows this lease's holder. See [`Inspector::watch`].
    pub fn watch(
        &self,
    ) -> Result<impl Stream<Item = Result<Option<Holder>>> + Send + Unpin + use<>> {
        Inspector::new(&self.0.scope)?.watch(self.0.settings.name.as_str())
    }
}

#[async_trait]
impl Lease for LeaseHandle {
    fn settings(&self) -> &LeaseSettings {
        self.settings()
    }

    async fn acquire(&self) -> Result<bool> {
        self.acquire().await
    }

    async fn acquire_with_callback(&self, callback: LossCallback) -> Result<bool> {
        self.acquire_with_callback(callback).await
    }

    async fn release(&self) -> Result<bool> {
        self.release().await
    }

    fn check_lease(&self) -> bool {
        self.check_lease()
    }

    fn token(&self) -> Result<FencingToken> {
        self.token()
    }
}

/// Handles are equal when they are on the same instance.
impl PartialEq for LeaseHandle {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for LeaseHandle {}

impl fmt::Debug for LeaseHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let LeaseSettings { name, owner, .. } = self.settings();
        f.debug_struct("LeaseHandle").field("name", name).field("owner", owner).finish()
    }
}
