//! A recurring job under each lease, which its exclusive holders try to start.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use crate::backend::store::LeaseStore;
use crate::backend::ticks::Ticks;
use crate::types::grant::Grant;
use crate::types::names::{LeaseName, OwnerName};
use crate::types::tick::TickOutcome;

/// Several grants fall in each tick.
const SCHEDULE: &str = "15s";

/// The ticks that one process has started, and that the oracle has yet to hear of.
#[derive(Clone, Default)]
pub(super) struct Jobs(Rc<RefCell<Vec<(LeaseName, SystemTime)>>>);

impl Jobs {
    /// Starts the tick that is due under `grant`, and records its end. It goes on even if the grant
    /// ends, as a host that is paused just before its write would.
    pub(super) async fn run(self, store: Arc<dyn LeaseStore>, grant: Grant, owner: OwnerName) {
        // Each time anew, as in a crontab, so that only the store remembers.
        let ticks = Ticks::new(grant.name.clone(), owner, SCHEDULE.parse().unwrap());
        let started = match ticks.start(&*store, grant.id, None).await {
            Err(_) => ticks.start(&*store, grant.id, None).await,
            started => started,
        };
        if let Ok(Some(record)) = started {
            self.0.borrow_mut().push((grant.name, record.last.tick));
            let _ = record.finish(&*store, grant.id.placeholder(), TickOutcome::Succeeded).await;
        }
    }

    pub(super) fn take_started(&self) -> Vec<(LeaseName, SystemTime)> {
        self.0.take()
    }
}
