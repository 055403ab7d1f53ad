//! Waiting for a turn at a lease.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::SemaphorePermit;
use tokio::time::{Instant, timeout};

use super::contender::Attempt;
use super::context::BlockContext;
use super::guard_state::GuardState;
use super::instance::Instance;
use super::wait::{Wait, has_hints, poll_interval, until_next_claim, until_next_look};
use crate::backend::hints::Topic;
use crate::types::error::{Error, Result};
use crate::types::grant::GrantId;
use crate::types::holder::Holder;
use crate::types::mode::Mode;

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
    pub(crate) fn time_left(self) -> Duration {
        match self {
            Self::Never | Self::WhileAbandoned => Duration::ZERO,
            Self::Limited { start, limit } => limit.saturating_sub(start.elapsed()),
            Self::Unlimited => Duration::MAX,
        }
    }

    /// Says whether to try again after `error`.
    pub(crate) fn outlasts(self, error: &Error, context: &BlockContext) -> bool {
        let is_not_yet = matches!(error, Error::NotYet { .. });
        match self {
            Self::Never => false,
            Self::WhileAbandoned => is_not_yet,
            Self::Limited { .. } => error.is_transient() && !self.time_left().is_zero(),
            // A job that starts on a full store would wait unseen, and so would each later one.
            Self::Unlimited if matches!(error, Error::Full(_)) => context.has_had_room(),
            // A store that has never answered is more likely a mistake than an outage.
            Self::Unlimited => is_not_yet || (error.is_transient() && context.has_answered()),
        }
    }

    /// Cuts a delay short, so that a last try comes at the limit.
    pub(crate) fn shorten(self, delay: Duration) -> Duration {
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
    let may_wait = !mode.time_left().is_zero();
    if may_wait {
        let _ = timeout(mode.time_left(), instance.wait_for_handover()).await;
    }
    let mut wait = Wait::new(instance, may_wait);
    let mut backoff = context.backoff();
    let mut silence = Silence::default();
    loop {
        wait.catch_up();
        let delay = match try_once(instance, mode).await {
            Ok(Attempt::Held(guard_state)) => {
                wait.end(&guard_state, instance.settings.mode);
                return Ok(Some(guard_state));
            }
            // Its hints were those of the queue, so it may have missed one.
            Ok(Attempt::Taken(_)) if wait.has_lost_its_queue() => {
                wait = Wait::new(instance, false);
                continue;
            }
            Ok(Attempt::Taken(holder)) => {
                if !silence.lets_wait(mode, holder.as_deref())? {
                    return Ok(None);
                }
                wait.answered(None);
                backoff.reset();
                until_next_look(poll_interval(context, is_watched(instance)), holder.as_deref())
            }
            Ok(Attempt::Queued(entry, queued)) => {
                if !silence.lets_wait(mode, queued.holder.as_ref())? {
                    return Ok(None);
                }
                wait.answered(Some((entry, queued.behind)));
                backoff.reset();
                let driver = &instance.require_managed("keep a queue")?.driver;
                until_next_claim(driver, is_watched(instance), &queued)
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
        wait.sleep(mode.shorten(delay)).await;
    }
}

fn is_watched(instance: &Instance) -> bool {
    let topic = Topic::Name(instance.settings.name.clone());
    instance.managed().is_some_and(|managed| has_hints(&managed.driver, &topic))
}

/// Makes one acquire.
async fn try_once(instance: &Arc<Instance>, mode: WaitMode) -> Result<Attempt> {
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
    Ok(attempt)
}

/// Tells a dead holder from one whose wall clock is wrong, which looks dead only until it writes.
#[derive(Default)]
struct Silence {
    first_seen: Option<(GrantId, Option<SystemTime>)>,
}

impl Silence {
    /// Says whether a caller who was refused goes on waiting.
    fn lets_wait(&mut self, mode: WaitMode, holder: Option<&Holder>) -> Result<bool> {
        match (mode, holder.filter(|holder| self.goes_on(holder))) {
            _ if !mode.time_left().is_zero() => Ok(true),
            (WaitMode::WhileAbandoned, Some(_)) => Ok(true),
            (WaitMode::Limited { .. }, Some(holder)) => Err(not_yet_dead(holder)),
            _ => Ok(false),
        }
    }

    /// Says whether `holder` looks abandoned, and has not written since it first did.
    fn goes_on(&mut self, holder: &Holder) -> bool {
        // Of several holders, another is shown once this one has expired.
        if holder.mode != Mode::Exclusive {
            self.first_seen.take_if(|(grant, _)| *grant != holder.grant);
        }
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
