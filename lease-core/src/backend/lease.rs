//! Akka's `Lease` trait. Every handle implements it, and so may a backend that does without the engine.

use async_trait::async_trait;

use crate::types::error::{Error, LossCause, Result};
use crate::types::grant::FencingToken;
use crate::types::settings::LeaseSettings;

pub(crate) const NO_TOKENS: &str = "this lease class gives no fencing tokens";

/// Called once if the grant is lost.
pub type LossCallback = Box<dyn FnOnce(LossCause) + Send + 'static>;

/// One owner's access to one named lease.
///
/// [`LeaseProvider::get_lease`](crate::LeaseProvider::get_lease) returns one, as a
/// [`LeaseHandle`](crate::LeaseHandle). To add a backend, prefer
/// [`LeaseStore`](crate::backend::LeaseStore): whoever implements this trait directly must keep
/// deadlines, heartbeats and clean-up right without the engine's help.
#[async_trait]
pub trait Lease: Send + Sync + 'static {
    /// Returns the name, owner and timing of this instance.
    fn settings(&self) -> &LeaseSettings;

    /// Tries once to take the lease: `true` if it is now held, `false` if another owner holds it,
    /// and an error if the store could not say.
    ///
    /// The holder's acquire succeeds again and keeps its token and callback. It is not counted.
    async fn acquire(&self) -> Result<bool>;

    /// Tries once to take the lease, and registers `callback` for the loss of that grant.
    ///
    /// It is called at most once, before another owner can have the lease, and never for a
    /// release.
    async fn acquire_with_callback(&self, callback: LossCallback) -> Result<bool>;

    /// Gives the lease up: `true` if this call freed it, `false` if this instance had nothing to
    /// free, and an error if that is unknown. The check is false from the future's first poll.
    async fn release(&self) -> Result<bool>;

    /// Says whether the lease is held at this instant. It never blocks, locks or allocates.
    fn check_lease(&self) -> bool;

    /// Returns the fencing token of the current grant, or [`Error::NotHeld`].
    fn token(&self) -> Result<FencingToken> {
        Err(Error::Unsupported(NO_TOKENS.into()))
    }
}
