//! One grant, as its guard and its callback see it.

use std::pin::pin;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;

use crate::backend::lease::{LossCallback, NO_TOKENS};
use crate::backend::queue_hints::QueueSubscription;
use crate::types::error::{Error, LossCause, Result};
use crate::types::grant::{FencingToken, GrantId};

#[derive(Default)]
pub(crate) struct GuardState {
    /// The engine's id for the grant. A hand-written lease has none.
    pub(super) grant: Option<GrantId>,
    /// Set before anyone else sees this, unless the lease class has no tokens.
    pub(super) token: OnceLock<FencingToken>,
    /// The grant was handed over, and has had no heartbeat yet.
    is_provisional: AtomicBool,
    /// Keeps the store's watch running, so that the release knows whom to hand the lease to.
    queue_watch: Mutex<Option<Box<QueueSubscription>>>,
    end: OnceLock<LossCause>,
    /// At each heartbeat, and at the end.
    changed: Notify,
    callback: Mutex<Option<LossCallback>>,
}

impl GuardState {
    pub(super) fn granted(grant: GrantId, token: FencingToken, is_provisional: bool) -> Self {
        let is_provisional = is_provisional.into();
        Self { grant: Some(grant), token: token.into(), is_provisional, ..Self::default() }
    }

    pub(crate) fn is_provisional(&self) -> bool {
        self.is_provisional.load(SeqCst)
    }

    /// Keeps `subscription` until the end of the grant.
    pub(super) fn watch_queue(&self, subscription: QueueSubscription) {
        let mut kept = self.queue_watch.lock();
        if self.cause().is_none() {
            *kept = Some(Box::new(subscription));
        }
    }

    pub(super) fn renewed(&self) {
        self.is_provisional.store(false, SeqCst);
        self.notify_deadline_moved();
    }

    pub(crate) fn token(&self) -> Result<FencingToken> {
        let unsupported = || Error::Unsupported(NO_TOKENS.into());
        self.token.get().copied().ok_or_else(unsupported)
    }

    pub(crate) fn cause(&self) -> Option<LossCause> {
        self.end.get().copied()
    }

    /// Installs `callback` if there is one, and leaves the replaced one in its place: that is the
    /// user's, and must not be dropped under a lock.
    pub(super) fn swap_callback(&self, callback: &mut Option<LossCallback>) {
        if callback.is_some() {
            std::mem::swap(&mut *self.callback.lock(), callback);
        }
    }

    /// Records the end, and says whether this was the first. [`announce`](Self::announce) follows.
    pub(super) fn end(&self, cause: LossCause) -> bool {
        self.end.set(cause).is_ok()
    }

    /// Tells the guard and the callback. No lock may be held.
    pub(super) fn announce(&self, runtime: &Handle) {
        self.changed.notify_waiters();
        self.queue_watch.lock().take();
        let callback = self.callback.lock().take();
        if let (Some(callback), Some(cause)) = (callback, self.cause())
            && cause != LossCause::Released
        {
            // On a thread of its own, where it can block or panic without delaying a heartbeat.
            runtime.spawn_blocking(move || callback(cause));
        }
    }

    pub(super) fn notify_deadline_moved(&self) {
        self.changed.notify_waiters();
    }

    pub(crate) fn deadline_moved(&self) -> impl Future<Output = ()> + '_ {
        let changed = self.changed.notified();
        async {
            changed.await;
            if self.cause().is_some() {
                std::future::pending().await
            }
        }
    }

    pub(crate) async fn ended(&self) -> LossCause {
        loop {
            let notified = pin!(self.changed.notified());
            match self.cause() {
                Some(cause) => return cause,
                None => notified.await,
            }
        }
    }
}
