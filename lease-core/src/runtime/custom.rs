//! An instance around a hand-written [`Lease`], which gains guards and waiting from it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::contender::{Attempt, Contender};
use super::context::BlockContext;
use super::guard_state::GuardState;
use crate::backend::lease::{Lease, LossCallback};
use crate::types::error::{LossCause, Result};

pub(super) struct Custom {
    pub(super) lease: Arc<dyn Lease>,
    context: Arc<BlockContext>,
    current: Mutex<Option<CurrentGrant>>,
    /// The grant has been given up, and the lease has not been told. Whoever next has the
    /// instance's turn tells it, so a release cannot slip in behind a later acquire.
    release_pending: AtomicBool,
}

struct CurrentGrant {
    state: Arc<GuardState>,
    /// Keeps a held instance alive without a handle.
    instance: Arc<dyn Contender>,
    runtime: Handle,
}

impl Custom {
    pub(super) fn new(lease: Arc<dyn Lease>, context: &Arc<BlockContext>) -> Arc<Self> {
        Arc::new(Self {
            lease,
            context: Arc::clone(context),
            current: Mutex::default(),
            release_pending: AtomicBool::new(false),
        })
    }

    pub(super) fn check(&self) -> bool {
        !self.release_pending.load(SeqCst) && self.lease.check_lease()
    }

    /// Makes one acquire. The caller has the instance's turn, and applies the time limit.
    pub(super) async fn acquire(
        self: &Arc<Self>,
        instance: &Arc<dyn Contender>,
        mut callback: Option<LossCallback>,
    ) -> Result<Attempt> {
        loop {
            self.send_release().await?;
            if !self.lease.check_lease() {
                self.end(None, LossCause::Expired);
            }
            let held = self.current.lock().as_ref().map(|current| Arc::clone(&current.state));
            let state = held.unwrap_or_default();
            if !self.lease.acquire_with_callback(self.on_loss(&state)).await? {
                return Ok(Attempt::Taken(None));
            }
            // Another token means that the grant we knew is over.
            if let Ok(token) = self.lease.token()
                && *state.token.get_or_init(|| token) != token
            {
                self.end(Some(&state), LossCause::Expired);
            }
            if self.begin(instance, &state, &mut callback) {
                return Ok(Attempt::Held(state));
            }
            // It ended meanwhile. Yielding keeps the time limit in force if that goes on.
            tokio::task::yield_now().await;
        }
    }

    fn on_loss(self: &Arc<Self>, state: &Arc<GuardState>) -> LossCallback {
        let custom = Arc::downgrade(self);
        let state = Arc::clone(state);
        Box::new(move |cause| {
            if let Some(custom) = custom.upgrade() {
                custom.end(Some(&state), cause);
            }
        })
    }

    /// Makes `state` the current grant's, unless it has ended.
    fn begin(
        &self,
        instance: &Arc<dyn Contender>,
        state: &Arc<GuardState>,
        callback: &mut Option<LossCallback>,
    ) -> bool {
        let mut current = self.current.lock();
        if state.cause().is_some() {
            return false;
        }
        state.swap_callback(callback);
        if current.is_none() {
            *current = Some(CurrentGrant {
                state: Arc::clone(state),
                instance: Arc::clone(instance),
                runtime: Handle::current(),
            });
            drop(current);
            self.context.telemetry.acquired(instance.settings());
        }
        true
    }

    /// Ends `only`, or else the current grant. It returns the runtime if the current one ended.
    fn end(&self, only: Option<&GuardState>, cause: LossCause) -> Option<Handle> {
        let mut current = self.current.lock();
        if let Some(only) = only {
            only.end(cause);
        }
        let ended = current.take_if(|it| only.is_none_or(|only| std::ptr::eq(only, &*it.state)))?;
        ended.state.end(cause);
        if cause == LossCause::Released {
            self.release_pending.store(true, SeqCst);
            self.context.handover.released(ended.instance.settings());
        }
        drop(current);
        ended.state.announce(&ended.runtime);
        self.context.telemetry.ended(ended.instance.settings(), cause);
        Some(ended.runtime)
    }

    /// Ends the grant here and now, and returns a runtime on which the release can be sent.
    pub(super) fn give_up(&self, only: Option<&GuardState>) -> Option<Handle> {
        if !self.lease.check_lease() {
            self.end(only, LossCause::Expired);
        }
        if only.is_none() {
            self.release_pending.store(true, SeqCst);
        }
        self.end(only, LossCause::Released)
    }

    /// Tells the lease of a pending release. The caller has the instance's turn.
    pub(super) async fn send_release(&self) -> Result<bool> {
        if !self.release_pending.load(SeqCst) {
            return Ok(false);
        }
        // An acquire that was under way may have begun a grant since.
        self.end(None, LossCause::Released);
        let freed = self.lease.release().await?;
        self.release_pending.store(false, SeqCst);
        Ok(freed)
    }
}
