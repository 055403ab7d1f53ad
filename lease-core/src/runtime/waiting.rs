//! Waiting for a turn at a lease.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::SemaphorePermit;
use tokio::time::{Instant, sleep, timeout};

use super::contender::Attempt;
use super::context::BlockContext;
use super::driver::Driver;
use super::guard_state::GuardState;
use super::instance::Instance;
use crate::backend::hints::{Subscription, Topic};
use crate::types::error::{Error, Result};
use crate::types::grant::GrantId;
use crate::types::holder::Holder;

/// However short a wait is, the store gets this long to answer a try.
const LEAST_TIME_TO_ANSWER: Duration = Duration::from_secs(1);

/// How long to wait for a lease that is not free.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WaitMode {
    Never,
    /// Only while the holder looks dead, or the store grants nothing yet.
    WhileAbandoned,
    Limited {
        start: Instant,
        limit: Duration,
    },
    Unlimited,
}

impl WaitMode {
    /// Returns the time left for waiting behind a live holder.
    fn time_left(self) -> Duration {
        match self {
            Self::Never | Self::WhileAbandoned => Duration::ZERO,
            Self::Limited { start, limit } => limit.saturating_sub(start.elapsed()),
            Self::Unlimited => Duration::MAX,
        }
    }

    /// Says whether to try again after `error`.
    fn outlasts(self, error: &Error, context: &BlockContext) -> bool {
        let is_not_yet = matches!(error, Error::NotYet { .. });
        match self {
            Self::Never => false,
            Self::WhileAbandoned => is_not_yet,
            Self::Limited { .. } => error.is_transient() && !self.time_left().is_zero(),
            // A store that has never answered is more likely a mistake than an outage.
            Self::Unlimited => is_not_yet || (error.is_transient() && context.has_answered()),
        }
    }

    /// Cuts a delay short, so that a last try comes at the limit.
    fn shorten(self, delay: Duration) -> Duration {
        match self {
            Self::Limited { .. } => delay.min(self.time_left()),
            _ => delay,
        }
    }
}

/// Waits for the instance's guard permit, and then for the lease. The caller must make a guard of
/// the two with no `await` in between, so that a dropped wait holds nothing.
pub(crate) async fn hold(
    instance: &Arc<Instance>,
    mode: WaitMode,
) -> Result<Option<(Arc<GuardState>, SemaphorePermit<'_>)>> {
    let wait = async {
        let Some(permit) = guard_permit(instance, mode).await else { return Ok(None) };
        Ok(contend(instance, mode).await?.map(|guard_state| (guard_state, permit)))
    };
    tokio::select! {
        biased;
        () = instance.context.closing.cancelled() => Err(Error::ShutDown),
        result = wait => result,
    }
}

async fn guard_permit(instance: &Instance, mode: WaitMode) -> Option<SemaphorePermit<'_>> {
    let permit = instance.guard_permit.try_acquire().ok();
    if permit.is_some() || mode.time_left().is_zero() {
        return permit;
    }
    timeout(mode.time_left(), instance.guard_permit.acquire()).await.ok()?.ok()
}

async fn contend(instance: &Arc<Instance>, mode: WaitMode) -> Result<Option<Arc<GuardState>>> {
    let context = &instance.context;
    if !mode.time_left().is_zero() {
        let _ = timeout(mode.time_left(), instance.wait_for_handover()).await;
    }
    let topic = Topic::Name(instance.settings.name.clone());
    let driver = instance.managed().map(|managed| &*managed.driver);
    let mut hints = driver.map(|driver| driver.watcher.hints.subscribe(topic));
    let mut backoff = context.backoff();
    let mut silence = Silence::default();
    loop {
        let delay = match try_once(instance, mode, hints.as_mut()).await {
            Ok(Attempt::Held(guard_state)) => return Ok(Some(guard_state)),
            Ok(Attempt::Taken(holder)) => {
                let silent = holder.as_deref().filter(|holder| silence.goes_on(holder));
                match (mode, silent) {
                    _ if !mode.time_left().is_zero() => {}
                    (WaitMode::WhileAbandoned, Some(_)) => {}
                    (WaitMode::Limited { .. }, Some(holder)) => return Err(not_yet_dead(holder)),
                    _ => return Ok(None),
                }
                backoff.reset();
                until_next_look(context, driver, holder.as_deref())
            }
            Err(error) if !mode.outlasts(&error, context) => return Err(error),
            Err(Error::NotYet { detail, ready_in }) => {
                context.telemetry.waiting(detail, ready_in);
                ready_in
            }
            Err(error) => {
                context.telemetry.retrying(error);
                backoff.next_delay()
            }
        };
        let delay = mode.shorten(delay);
        match driver.zip(hints.as_mut()) {
            Some((driver, hints)) => {
                driver.watcher.start();
                let _ = timeout(delay, hints.freed()).await;
            }
            None => sleep(delay).await,
        }
    }
}

/// Makes one acquire, whose answer covers every hint so far.
async fn try_once(
    instance: &Arc<Instance>,
    mode: WaitMode,
    mut hints: Option<&mut Subscription>,
) -> Result<Attempt> {
    if let Some(hints) = &mut hints {
        hints.catch_up();
    }
    let attempt = match mode {
        WaitMode::Limited { .. } => {
            let limit = mode.time_left().max(LEAST_TIME_TO_ANSWER);
            let silent =
                |_| Error::Timeout("the store did not answer before the wait was over".into());
            timeout(limit, instance.acquire(None)).await.map_err(silent)??
        }
        _ => instance.acquire(None).await?,
    };
    instance.context.telemetry.answered();
    if let Some(hints) = hints {
        hints.answered();
    }
    Ok(attempt)
}

/// Tells a dead holder from one whose wall clock is wrong, which looks dead only until it writes.
#[derive(Default)]
struct Silence {
    first_seen: Option<(GrantId, Option<SystemTime>)>,
}

impl Silence {
    /// Says whether `holder` looks abandoned, and has not written since it first did.
    fn goes_on(&mut self, holder: &Holder) -> bool {
        let last_write = (holder.grant, holder.last_heartbeat);
        holder.looks_abandoned && *self.first_seen.get_or_insert(last_write) == last_write
    }
}

/// Returns the error for a holder that seems to have crashed. "Taken" would be a false answer here,
/// and a process that always waits so briefly would get it for ever.
fn not_yet_dead(holder: &Holder) -> Error {
    let Holder { name, owner, timeout, .. } = holder;
    let detail = format!(
        "the holder {owner:?} of lease {name:?} seems to have crashed, but only watching it for \
         {timeout} can prove that; wait longer, or use `hold_unless_taken`"
    );
    Error::NotYet { detail: detail.into(), ready_in: holder.expires_in.unwrap_or_default() }
}

/// Returns the delay of the poll behind the hints, cut short if the holder's time runs out sooner.
pub(crate) fn until_next_look(
    context: &BlockContext,
    driver: Option<&Driver>,
    holder: Option<&Holder>,
) -> Duration {
    let has_hints = driver.is_some_and(|driver| driver.watcher.hints.is_watching());
    let longest = if has_hints { context.timeouts.heartbeat_interval() } else { context.poll };
    // So that waiters do not ask together.
    let poll = longest.mul_f64(0.5 + fastrand::f64() / 2.0);
    let expiry = holder.and_then(|holder| holder.expires_in).unwrap_or(Duration::MAX);
    poll.min(expiry.max(Duration::from_millis(1)))
}
