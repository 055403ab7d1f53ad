//! One host's contender for the ticks of a recurring job.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::guard::{LeaseGuard, warn_on_failure};
use super::handle::LeaseHandle;
use super::tick_guard::TickGuard;
use crate::backend::ticks::{Due, Ticks};
use crate::runtime::driver::Driver;
use crate::runtime::waiting::WaitMode;
use crate::types::backoff::Backoff;
use crate::types::error::{Error, Result};
use crate::types::grant::GrantId;
use crate::types::schedule::Schedule;
use crate::types::settings::LeaseSettings;
use crate::types::tick::TickOutcome;

/// Timers do not follow a step of the wall clock, or a suspend. Short sleeps notice either.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// How soon a host that waits for the lease first looks whether another has started the tick.
const FIRST_LOOK: Duration = Duration::from_millis(100);

// The larger futures here are boxed, so that a caller's stack need not hold them.

/// Runs a job once for each tick of its [`Schedule`], across all hosts. Get one from
/// [`Leases::cron`](crate::Leases::cron).
///
/// Each run holds the lease of the job's name, so runs never overlap. Each tick starts at most once,
/// through crashes, restarts and clock offsets. Ticks that were missed become one late run.
///
/// # Examples
///
/// ```no_run
/// #[tokio::main(flavor = "current_thread")]
/// async fn main() -> lease_core::Result<()> {
///     let leases = lease_core::MemoryStore::new().leases();
///     let nightly = leases.cron("nightly-report", "0 3 * * *")?.with_timezone("Europe/Berlin")?;
///     nightly.run(async |guard| println!("the report of {:?}", guard.tick())).await
/// }
/// ```
pub struct Cron {
    lease: LeaseHandle,
    driver: Arc<Driver>,
    ticks: Ticks,
    /// When this was made, or earlier if the clock has been set back since.
    created: Mutex<SystemTime>,
}

impl Cron {
    pub(super) fn new(lease: LeaseHandle, driver: Arc<Driver>, schedule: &str) -> Result<Self> {
        let created = driver.client.clock.wall();
        let parsed: Schedule = schedule.parse()?;
        if parsed.next_after(created).is_none() {
            return Err(Error::InvalidInput(
                format!("the schedule {schedule:?} never fires again").into(),
            ));
        }
        let LeaseSettings { name, owner, .. } = lease.settings().clone();
        Ok(Self { lease, driver, ticks: Ticks::new(name, owner, parsed), created: created.into() })
    }

    /// Reads the cron expression in a time zone, in place of UTC.
    ///
    /// # Errors
    ///
    /// Those of [`Schedule::with_timezone`].
    pub fn with_timezone(mut self, name: &str) -> Result<Self> {
        self.ticks.schedule = self.ticks.schedule.with_timezone(name)?;
        Ok(self)
    }

    /// Makes this host start a tick again if its run was [cut short](TickOutcome::CutShort), unless a
    /// later tick is due by then. The work must be safe to repeat.
    #[must_use]
    pub fn at_least_once(mut self) -> Self {
        self.ticks.is_at_least_once = true;
        self
    }

    /// Returns the contender for the job's lease, which has its owner name and its note.
    pub fn lease(&self) -> &LeaseHandle {
        &self.lease
    }

    /// Returns the job's schedule.
    pub fn schedule(&self) -> &Schedule {
        &self.ticks.schedule
    }

    /// Runs `work` for each tick that this host starts, until the provider shuts down.
    ///
    /// `work` returns `()` or a `Result`. Its error is logged, and recorded as the tick's outcome. If the
    /// lease is lost, that run is dropped, and the next tick is waited for.
    ///
    /// # Errors
    ///
    /// Those of [`hold`](Self::hold), except [`Error::ShutDown`].
    pub async fn run<T: Into<TickOutcome>>(
        &self,
        mut work: impl AsyncFnMut(&TickGuard) -> T,
    ) -> Result<()> {
        loop {
            let guard = match self.hold().await {
                Err(Error::ShutDown) => return Ok(()),
                guard => guard?,
            };
            let run = guard.run_future(async { work(&guard).await });
            let outcome = run.await.map_or(TickOutcome::CutShort, T::into);
            if let TickOutcome::Failed(reason) = &outcome {
                tracing::warn!("the job {:?} has failed: {reason}", self.ticks.name);
            }
            warn_on_failure(guard.finish(outcome).await);
        }
    }

    /// Waits for a tick that this host is to run. If the job has never run, that is none from before
    /// this `Cron` was made.
    ///
    /// # Errors
    ///
    /// Those of [`LeaseHandle::hold`], and [`Error::InvalidInput`] once the schedule has no more ticks.
    pub async fn hold(&self) -> Result<TickGuard> {
        loop {
            if let Some(guard) = self.wait_for_a_tick(WaitMode::Unlimited).await? {
                return Ok(guard);
            }
        }
    }

    /// Does [`hold`](Self::hold) for up to `limit`, and returns `None` if this host has got no tick by
    /// then.
    ///
    /// # Errors
    ///
    /// Those of [`hold`](Self::hold), but a transient error only if the last try fails.
    pub async fn hold_timeout(&self, limit: Duration) -> Result<Option<TickGuard>> {
        self.wait_for_a_tick(WaitMode::Limited { start: Instant::now(), limit }).await
    }

    /// Starts the present tick, which is the latest by this host's clock, even if the job has never run.
    /// Use this in a program that another scheduler starts.
    ///
    /// It returns `None` as soon as another host has started that tick. It waits for the run of an
    /// earlier one to end.
    ///
    /// # Errors
    ///
    /// Those of [`LeaseHandle::hold`], and [`Error::Config`] if ticks are being skipped because a clock
    /// is over a minute off.
    pub async fn hold_present(&self) -> Result<Option<TickGuard>> {
        self.take_present(WaitMode::Unlimited).await
    }

    /// Does [`hold_present`](Self::hold_present), but waits for the lease for no more than `limit`.
    ///
    /// # Errors
    ///
    /// Those of `hold_present` and of [`LeaseHandle::hold_timeout`].
    pub async fn hold_present_timeout(&self, limit: Duration) -> Result<Option<TickGuard>> {
        self.take_present(WaitMode::Limited { start: Instant::now(), limit }).await
    }

    /// Does [`hold_present`](Self::hold_present), but also returns `None` if the lease is taken.
    ///
    /// # Errors
    ///
    /// Those of `hold_present`, and any other error of the store.
    pub async fn try_hold(&self) -> Result<Option<TickGuard>> {
        self.take_present(WaitMode::Never).await
    }

    /// Does [`try_hold`](Self::try_hold), but waits out a holder that seems to have crashed. See
    /// [`LeaseHandle::hold_unless_taken`].
    ///
    /// # Errors
    ///
    /// Those of `try_hold`.
    pub async fn hold_unless_taken(&self) -> Result<Option<TickGuard>> {
        self.take_present(WaitMode::WhileAbandoned).await
    }

    /// Says whether the present tick is still to be started.
    ///
    /// # Errors
    ///
    /// Those of [`try_hold`](Self::try_hold).
    pub async fn is_due(&self) -> Result<bool> {
        match self.look(WaitMode::Never, None).await? {
            Due::Tick | Due::Soon(_) => Ok(true),
            Due::Nothing => Ok(false),
            Due::Blocked(error) => Err(error),
        }
    }

    async fn take_present(&self, mode: WaitMode) -> Result<Option<TickGuard>> {
        let take = async {
            match self.look(mode, None).await? {
                Due::Blocked(error) => Err(error),
                due => self.take(due, mode, None).await,
            }
        };
        self.until_shutdown(Box::pin(take)).await
    }

    async fn wait_for_a_tick(&self, mode: WaitMode) -> Result<Option<TickGuard>> {
        let wait = async {
            loop {
                // Before the look, so that no tick falls between the two.
                let now = self.driver.client.clock.wall();
                let next = self.ticks.schedule.next_after(now);
                let first_after = Some(self.created_by(now));
                match self.look(mode, first_after).await? {
                    Due::Blocked(error) => tracing::error!("{error}"),
                    due => {
                        if let Some(guard) = self.take(due, mode, first_after).await? {
                            return Ok(Some(guard));
                        }
                    }
                }
                let next = next.ok_or_else(|| self.no_more_ticks())?;
                if mode.time_left().is_zero()
                    || timeout(mode.time_left(), self.sleep_towards(next, now)).await.is_err()
                {
                    return Ok(None);
                }
            }
        };
        self.until_shutdown(Box::pin(wait)).await
    }

    /// Asks the store whether a tick is due, through such outages as `mode` outlasts.
    async fn look(&self, mode: WaitMode, first_after: Option<SystemTime>) -> Result<Due> {
        let Driver { client, context, .. } = &*self.driver;
        let ask = || client.call(self.ticks.due(&*client.store, first_after));
        let mut backoff = context.backoff();
        loop {
            let mut due = ask().await;
            // As in an acquire, one dead connection does not reach the caller.
            if matches!(due, Err(Error::Unavailable(_))) {
                due = ask().await;
            }
            context.note_answer(&due);
            match due {
                Err(error) if mode.outlasts(&error, context) => context.telemetry.retrying(error),
                due => return due.inspect(|_| context.telemetry.answered()),
            }
            sleep(mode.shorten(backoff.next_delay())).await;
        }
    }

    /// Takes the lease for a tick that is `due`, and starts that, or a later one.
    async fn take(
        &self,
        due: Due,
        mode: WaitMode,
        first_after: Option<SystemTime>,
    ) -> Result<Option<TickGuard>> {
        match due {
            Due::Tick => {}
            Due::Soon(delay) => sleep(delay).await,
            Due::Nothing | Due::Blocked(_) => return Ok(None),
        }
        loop {
            let guard = tokio::select! {
                biased;
                guard = Box::pin(self.lease.wait_for(mode)) => guard?,
                () = self.started_elsewhere(first_after) => None,
            };
            let Some(guard) = guard else { return Ok(None) };
            match Box::pin(self.start(guard, first_after)).await {
                Err(Error::Lost(_)) if !mode.time_left().is_zero() => {}
                started => return started,
            }
        }
    }

    /// Resolves once no tick is due any more.
    async fn started_elsewhere(&self, first_after: Option<SystemTime>) {
        let interval = self.driver.context.timeouts.heartbeat_interval();
        let mut delay = Backoff::without_jitter(FIRST_LOOK.min(interval), interval);
        loop {
            sleep(delay.next_delay()).await;
            // The wait for the lease reports the errors.
            if matches!(self.look(WaitMode::Never, first_after).await, Ok(Due::Nothing)) {
                return;
            }
        }
    }

    /// Starts the tick that is due under `guard`. It tries for as long as that stands: a write whose
    /// answer was lost may have used the tick up.
    async fn start(
        &self,
        guard: LeaseGuard,
        first_after: Option<SystemTime>,
    ) -> Result<Option<TickGuard>> {
        let Driver { client, context, .. } = &*self.driver;
        let id = GrantId::random();
        let keep_trying = async {
            let mut backoff = context.backoff();
            loop {
                match client.call(self.ticks.start(&*client.store, id, first_after)).await {
                    Err(error) if error.is_transient() => context.telemetry.retrying(error),
                    started => return started,
                }
                sleep(backoff.next_delay()).await;
            }
        };
        match guard.run_future(keep_trying).await?? {
            Some(record) => Ok(Some(TickGuard::new(guard, Arc::clone(&self.driver), record))),
            None => {
                // After an error the release goes on in the background.
                let _ = guard.release().await;
                Ok(None)
            }
        }
    }

    /// Sleeps until `tick`, or until the clock is set back to before `since`.
    async fn sleep_towards(&self, tick: SystemTime, since: SystemTime) {
        let Driver { client, context, .. } = &*self.driver;
        // A tick is skipped if a failover is first noticed after it. So such a store is asked meanwhile.
        let may_forget = client.store.side_store().is_some_and(|side| side.may_forget());
        let end =
            if may_forget { tick.min(since + context.timeouts.heartbeat_interval()) } else { tick };
        loop {
            let now = client.clock.wall();
            if !(since..end).contains(&now) {
                return;
            }
            sleep(end.duration_since(now).unwrap_or_default().min(LONGEST_SLEEP)).await;
        }
    }

    /// Returns when this was made, and first moves that back to `now` if it is later.
    fn created_by(&self, now: SystemTime) -> SystemTime {
        let mut created = self.created.lock();
        *created = now.min(*created);
        *created
    }

    async fn until_shutdown<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let closing = &self.driver.context.closing;
        closing.run_until_cancelled(call).await.unwrap_or(Err(Error::ShutDown))
    }

    fn no_more_ticks(&self) -> Error {
        Error::InvalidInput(
            format!("the schedule of {:?} never fires again", self.ticks.name).into(),
        )
    }
}

impl fmt::Debug for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cron").field("lease", &self.lease).finish_non_exhaustive()
    }
}
