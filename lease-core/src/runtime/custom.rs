//! An instance around a hand-written [`Lease`], which gains guards and waiting from it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::{Attempt, Instance, Kind, Tenure};
use crate::{Lease, LossCallback, LossCause, Result};

pub(crate) struct Custom {
    pub(super) lease: Arc<dyn Lease>,
    current: Mutex<Option<Current>>,
    /// The grant has been given up, and the lease has not been told. Whoever next has the
    /// instance's turn tells it, so a release cannot slip in behind a later acquire.
    owes_release: AtomicBool,
}

struct Current {
    tenure: Arc<Tenure>,
    /// Keeps a held instance alive without a handle.
    instance: Arc<Instance>,
    runtime: Handle,
}

impl Custom {
    pub(super) fn new(lease: Arc<dyn Lease>) -> Self {
        Self { lease, current: Mutex::default(), owes_release: AtomicBool::new(false) }
    }

    pub(super) fn check(&self) -> bool {
        !self.owes_release.load(SeqCst) && self.lease.check_lease()
    }

    /// One acquire. The caller has the instance's turn, and applies the time limit.
    pub(super) async fn acquire(
        &self,
        instance: &Arc<Instance>,
        mut callback: Option<LossCallback>,
    ) -> Result<Attempt> {
        loop {
            self.pay_release().await?;
            if !self.lease.check_lease() {
                self.end(None, LossCause::Expired);
            }
            let held = self.current.lock().as_ref().map(|current| Arc::clone(&current.tenure));
            let tenure = held.unwrap_or_default();
            let (weak, lost) = (Arc::downgrade(instance), Arc::clone(&tenure));
            let on_loss = Box::new(move |cause| {
                if let Some(Kind::Custom(custom)) = weak.upgrade().as_ref().map(|it| &it.kind) {
                    custom.end(Some(&lost), cause);
                }
            });
            if !self.lease.acquire_with_callback(on_loss).await? {
                return Ok(Attempt::Taken(None));
            }
            if let Ok(token) = self.lease.token()
                && *tenure.token.get_or_init(|| token) != token
            {
                self.end(Some(&tenure), LossCause::Expired);
            }
            if self.begin(instance, &tenure, &mut callback) {
                return Ok(Attempt::Held(tenure));
            }
            // It ended meanwhile. Yielding keeps the time limit in force if that goes on.
            tokio::task::yield_now().await;
        }
    }

    fn begin(
        &self,
        instance: &Arc<Instance>,
        tenure: &Arc<Tenure>,
        callback: &mut Option<LossCallback>,
    ) -> bool {
        let mut current = self.current.lock();
        if tenure.cause().is_some() {
            return false;
        }
        tenure.swap_callback(callback);
        if current.is_none() {
            let (tenure, runtime) = (Arc::clone(tenure), Handle::current());
            *current = Some(Current { tenure, instance: Arc::clone(instance), runtime });
            drop(current);
            instance.acquired();
        }
        true
    }

    /// Ends `only`, or else the current tenure. Gives the runtime if the current one ended.
    fn end(&self, only: Option<&Tenure>, cause: LossCause) -> Option<Handle> {
        let mut current = self.current.lock();
        if let Some(only) = only {
            only.end(cause);
        }
        let ended =
            current.take_if(|it| only.is_none_or(|only| std::ptr::eq(only, &*it.tenure)))?;
        ended.tenure.end(cause);
        if cause == LossCause::Released {
            self.owes_release.store(true, SeqCst);
        }
        drop(current);
        ended.tenure.announce(&ended.runtime);
        ended.instance.ended(cause);
        Some(ended.runtime)
    }

    /// Ends the grant here and now, and gives a runtime on which the release can be paid.
    pub(super) fn give_up(&self, only: Option<&Tenure>) -> Option<Handle> {
        if !self.lease.check_lease() {
            self.end(only, LossCause::Expired);
        }
        if only.is_none() {
            self.owes_release.store(true, SeqCst);
        }
        self.end(only, LossCause::Released)
    }

    /// Tells the lease of a release that is owed. The caller has the instance's turn.
    pub(super) async fn pay_release(&self) -> Result<bool> {
        if !self.owes_release.load(SeqCst) {
            return Ok(false);
        }
        // An acquire that was under way may have begun a tenure since.
        self.end(None, LossCause::Released);
        let freed = self.lease.release().await?;
        self.owes_release.store(false, SeqCst);
        Ok(freed)
    }
}
