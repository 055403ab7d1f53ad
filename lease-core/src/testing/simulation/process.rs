//! One simulated process: an engine, its store client, and the part that the Tokio driver plays.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::client::SimulatedClient;
use super::jobs::Jobs;
use super::oracle::Oracle;
use super::plan::{Plan, Protocol, TTL, pick};
use crate::backend::hints::Hints;
use crate::backend::modes::protocol::Modes;
use crate::backend::queue::QueueSupport;
use crate::backend::record::protocol::CompareAndSwap;
use crate::backend::store::LeaseStore;
use crate::backend::sweep::Sweep;
use crate::engine::Engine;
use crate::engine::deadline::Deadline;
use crate::engine::messages::{Event, Outcome, Reply, Request};
use crate::engine::slot::SlotId;
use crate::runtime::send::send;
use crate::types::clock::{Clock, Moment};
use crate::types::error::{Error, LossCause};
use crate::types::grant::{Grant, GrantId};
use crate::types::holder::Holder;
use crate::types::mode::Mode;
use crate::types::names::{LeaseName, OwnerName};
use crate::types::settings::TimeoutSettings;

/// Never used twice in a run, so a restarted process has a new one.
pub(super) type Pid = u64;

pub(super) struct Process {
    pub(super) pid: Pid,
    pub(super) owner: OwnerName,
    pub(super) client: SimulatedClient,
    pub(super) leases: Vec<Instance>,
    pub(super) clock: Drift,
    timeouts: TimeoutSettings,
    engine: Engine,
    modes: Arc<Modes>,
    /// Those of its next instances, in turn.
    pub(super) next_modes: Vec<Mode>,
    /// It has them if it takes part in modes.
    jobs: Option<Jobs>,
    calls: Vec<Call>,
}

/// One lease, as the application sees it.
pub(super) struct Instance {
    pub(super) name: LeaseName,
    pub(super) mode: Mode,
    /// From the acquire's outcome until the application is told of the end.
    pub(super) grant: Option<Grant>,
    /// Whether the engine has anything left to do for it.
    pub(super) is_busy: bool,
    /// When the acquire under way times out.
    acquire_ends: Option<Moment>,
    is_waiting: bool,
    /// When the wait makes its next acquire.
    next_try: Option<Moment>,
    is_releasing: bool,
    slot: SlotId,
    deadline: Arc<Deadline>,
}

struct Call {
    /// An operator's eviction has none, since the engine takes no part in it.
    request: Option<Request>,
    reply: LocalBoxFuture<'static, Option<Reply>>,
    ends: Moment,
}

/// A clock with a zero of its own, that ticks up to 5% faster than true time.
#[derive(Clone, Copy, Debug)]
pub(super) struct Drift {
    zero: u64,
    per_mille: u64,
}

impl Drift {
    pub(super) fn new(rng: &mut Rng) -> Self {
        Self { zero: rng.u64(1..1 << 50), per_mille: pick(rng, &[1000, 1000, 1020, 1050, 1050]) }
    }

    /// Returns a clock whose offset is a few ticks at most. It is also the wall clock.
    fn near_the_others(rng: &mut Rng) -> Self {
        Self { zero: pick(rng, &[1, 1, 2_000_000_000, 40_000_000_000]), ..Self::new(rng) }
    }

    pub(super) fn local(self, time: Moment) -> Moment {
        Moment::from_nanos(self.zero + time.as_nanos() * self.per_mille / 1000)
    }

    fn true_time(self, local: Moment) -> Moment {
        let ticks = local.as_nanos().saturating_sub(self.zero);
        Moment::from_nanos((ticks * 1000).div_ceil(self.per_mille))
    }
}

impl std::fmt::Debug for Instance {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.grant {
            Some(grant) => write!(f, "token {} ({})", grant.token, self.mode),
            None => f.write_str(if self.is_busy { "busy" } else { "idle" }),
        }
    }
}

impl Instance {
    /// Returns what `check_lease` would say. Unlike the real one, it leaves a passed deadline in
    /// place, as an application that seldom checks would.
    pub(super) fn check(&self, now: Moment) -> bool {
        self.deadline.get(|| Moment::from_nanos(0)).is_some_and(|deadline| now < deadline)
    }
}

impl Process {
    pub(super) fn new(pid: Pid, owner: OwnerName, plan: &Plan, rng: &mut Rng) -> Self {
        let is_old = rng.f64() < plan.first_release_share;
        let protocol = if is_old { Protocol::FirstRelease } else { plan.protocol };
        let client = SimulatedClient::new(protocol, plan.hides_heartbeats);
        let timeouts = plan.timeouts(rng);
        let session = Some(timeouts).filter(|_| rng.f64() < plan.session_share);
        let store: Arc<dyn LeaseStore> = match plan.is_native {
            true => Arc::new(client.clone()),
            false => Arc::new(CompareAndSwap::with_session(client.clone(), session)),
        };
        if rng.bool() {
            store.watch(&Hints::new()).now_or_never();
        }
        let mut ids = (u128::from(pid) << 32..).map(GrantId::from);
        let for_ids = Arc::clone(&store);
        let new_id = move || for_ids.grant_id(ids.next().unwrap());
        let max_batch = if plan.is_native && !is_old { plan.max_batch } else { NonZeroUsize::MIN };
        let mut engine =
            Engine::new(timeouts, plan.pace, plan.reclaims, new_id).with_batches_of(max_batch);
        let mut next_modes = if is_old { vec![Mode::Exclusive] } else { plan.modes.to_vec() };
        if next_modes.len() > 1 {
            rng.shuffle(&mut next_modes);
        }
        let open = |name: &LeaseName| {
            let (slot, deadline) = engine.open(name.clone(), owner.clone(), next_modes[0]);
            Instance {
                name: name.clone(),
                mode: next_modes[0],
                grant: None,
                is_busy: false,
                acquire_ends: None,
                is_waiting: false,
                next_try: None,
                is_releasing: false,
                slot,
                deadline,
            }
        };
        let leases = plan.names.iter().map(open).collect();
        let jobs = (next_modes != [Mode::Exclusive]).then(Jobs::default);
        let clock = if jobs.is_some() { Drift::near_the_others(rng) } else { Drift::new(rng) };
        let other_ids = AtomicU64::new(pid << 32 | 1 << 31);
        let new_id = move || u128::from(other_ids.fetch_add(1, Relaxed)).into();
        let modes = Arc::new(Modes::new(store, timeouts, new_id));
        Self {
            pid,
            owner,
            client,
            leases,
            clock,
            timeouts,
            engine,
            modes,
            next_modes,
            jobs,
            calls: Vec::new(),
        }
    }

    /// Starts a run of acquires that ends with a grant, as `hold` does.
    pub(super) fn wait(&mut self, lease: usize, oracle: &mut Oracle) {
        let instance = &mut self.leases[lease];
        instance.is_waiting = true;
        if self.modes.store.queue_support() != QueueSupport::None {
            self.engine.start_wait(instance.slot);
        }
        self.acquire(lease, oracle);
    }

    /// Wakes a wait that is asleep.
    pub(super) fn hint(&mut self, lease: usize, oracle: &mut Oracle) {
        if self.leases[lease].next_try.is_some() {
            self.acquire(lease, oracle);
        }
    }

    pub(super) fn acquire(&mut self, lease: usize, oracle: &mut Oracle) {
        let now = Clock::simulated().now();
        let instance = &mut self.leases[lease];
        if instance.acquire_ends.is_none() {
            instance.acquire_ends = Some(now + self.timeouts.operation_timeout());
            instance.next_try = None;
            instance.is_busy = true;
            self.engine.start_acquire(instance.slot, None, now);
            self.collect(lease, oracle);
        }
    }

    /// Polls the acquire's future.
    pub(super) fn collect(&mut self, lease: usize, oracle: &mut Oracle) {
        let instance = &mut self.leases[lease];
        let outcome = instance
            .acquire_ends
            .and_then(|_| self.engine.poll_acquire(instance.slot, Clock::simulated().now()));
        let Some(outcome) = outcome else { return };
        instance.acquire_ends = None;
        let now = Clock::simulated().now();
        let next_try = match outcome {
            Outcome::Held { grant, is_provisional } => {
                if let Some(held) = &instance.grant {
                    assert_eq!(&grant, held, "callbacks: none came");
                } else {
                    oracle.granted(&grant, instance.mode);
                    oracle.counts.handed_over += u64::from(is_provisional);
                    instance.grant = Some(grant.clone());
                    if let Some(jobs) =
                        self.jobs.clone().filter(|_| instance.mode == Mode::Exclusive)
                    {
                        let job =
                            jobs.run(Arc::clone(&self.modes.store), grant, self.owner.clone());
                        self.start_call(None, job.map(|()| None));
                    }
                }
                return self.end_wait(lease);
            }
            Outcome::Queued(_, queued) => {
                let expiry = queued.holder.and_then(|holder| holder.expires_in);
                let delay =
                    queued.retry_in.into_iter().chain(expiry).min().unwrap_or(Duration::MAX);
                let renewal = queued.renewed_at + self.timeouts.entry_timeout() / 3;
                renewal.min(now + delay).max(now + TTL / 100)
            }
            Outcome::Taken(_) | Outcome::Failed(_) => now + TTL / 10,
        };
        instance.next_try = instance.is_waiting.then_some(next_try);
    }

    /// Drops the future of the acquire, and of the wait.
    pub(super) fn give_up(&mut self, lease: usize) {
        self.cancel_acquire(lease);
        self.end_wait(lease);
    }

    fn cancel_acquire(&mut self, lease: usize) {
        let instance = &mut self.leases[lease];
        if instance.acquire_ends.take().is_some() {
            self.engine.cancel_acquire(instance.slot);
            instance.next_try = instance.is_waiting.then(|| Clock::simulated().now() + TTL / 10);
        }
    }

    fn end_wait(&mut self, lease: usize) {
        let instance = &mut self.leases[lease];
        instance.is_waiting = false;
        instance.next_try = None;
        self.engine.end_wait(instance.slot);
    }

    pub(super) fn release(&mut self, lease: usize) {
        let now = Clock::simulated().now();
        let instance = &mut self.leases[lease];
        instance.is_releasing = instance.grant.is_some();
        self.engine.release(instance.slot, None, now);
        assert!(!instance.check(now), "release: the check is still true");
    }

    pub(super) fn evict(&mut self, holder: Holder) {
        let modes = Arc::clone(&self.modes);
        self.start_call(None, async move {
            modes.revoke(&shown(&modes, holder).await?).await.ok().and(None)
        });
    }

    pub(super) fn force_evict(&mut self, holder: Holder) {
        let modes = Arc::clone(&self.modes);
        self.start_call(None, async move {
            match holder.mode {
                Mode::Exclusive => modes.store.evict(&holder.to_grant()).await,
                _ => modes.evict(&shown(&modes, holder).await?).await,
            }
            .ok()
            .and(None)
        });
    }

    /// Frees a lease of all its holders, as an operator would.
    pub(super) fn force_evict_all(&mut self, lease: usize) {
        let modes = Arc::clone(&self.modes);
        let name = self.leases[lease].name.clone();
        self.start_call(None, async move {
            // A marker is shown once it has no holder.
            while let Some(recorded) = modes.store.lookup(&name).await.ok()? {
                modes.evict(&modes.holders(recorded).await.ok()?[0]).await.ok()?;
            }
            None
        });
    }

    pub(super) fn sweep(&mut self) {
        let modes = Arc::clone(&self.modes);
        let has_modes = self.jobs.is_some();
        self.start_call(None, async move {
            let sweep = Sweep::new("", Duration::ZERO);
            let unused = modes.store.find_unused(&sweep).await.ok()?;
            modes.store.remove_unused(&sweep, &unused.names).await.ok()?;
            let keys = modes.store.side_store().filter(|_| has_modes)?.list(None).await.ok()?;
            modes.sweep(&keys).await.ok().and(None)
        });
    }

    /// Does all that is due. It gives the leases whose acquires have been answered.
    pub(super) fn run(&mut self, oracle: &mut Oracle) -> Vec<usize> {
        let now = Clock::simulated().now();
        for lease in 0..self.leases.len() {
            if self.leases[lease].acquire_ends.is_some_and(|end| end <= now) {
                self.cancel_acquire(lease);
            }
        }
        let mut answered = Vec::new();
        loop {
            self.poll_calls(now);
            for (name, tick) in self.jobs.iter().flat_map(Jobs::take_started) {
                oracle.started(name, tick);
            }
            self.engine.handle_time(now);
            while let Some(event) = self.engine.poll_event() {
                answered.extend(self.handle_event(event, oracle));
            }
            let is_due = |instance: &Instance| instance.next_try.is_some_and(|at| at <= now);
            if let Some(lease) = self.leases.iter().position(is_due) {
                self.leases[lease].next_try = None;
                self.acquire(lease, oracle);
                continue;
            }
            let request = match self.engine.poll_request(now) {
                Some(request) => Some(request),
                None if self.engine.poll_batch() => self.engine.take_batch(now),
                None => return answered,
            };
            let Some(request) = request else { continue };
            oracle.requested(self, &request);
            let modes = Arc::clone(&self.modes);
            self.start_call(
                Some(request.clone()),
                async move { Some(send(&request, &modes).await) },
            );
        }
    }

    /// Returns when something is next due, in true time.
    pub(super) fn next_wake(&self) -> Option<Moment> {
        let calls = self.calls.iter().map(|call| call.ends);
        let acquires = self.leases.iter().filter_map(|it| it.acquire_ends.or(it.next_try));
        let earliest = calls.chain(acquires).chain(self.engine.next_wake()).min();
        earliest.map(|local| self.clock.true_time(local))
    }

    fn start_call(
        &mut self,
        request: Option<Request>,
        reply: impl Future<Output = Option<Reply>> + 'static,
    ) {
        let ends = Clock::simulated().now() + self.timeouts.operation_timeout();
        self.calls.push(Call { request, reply: reply.boxed_local(), ends });
    }

    fn poll_calls(&mut self, now: Moment) {
        let mut context = Context::from_waker(Waker::noop());
        self.calls.retain_mut(|call| {
            let reply = match call.reply.poll_unpin(&mut context) {
                Poll::Ready(reply) => reply,
                Poll::Pending if now < call.ends => return true,
                Poll::Pending => {
                    call.request.as_ref().map(|it| it.failed(Error::Timeout("silence".into())))
                }
            };
            reply.into_iter().for_each(|reply| self.engine.handle_reply(reply, now));
            false
        });
    }

    fn handle_event(&mut self, event: Event, oracle: &mut Oracle) -> Option<usize> {
        let find = |slot| self.leases.iter().position(|instance| instance.slot == slot).unwrap();
        match event {
            Event::Answered(slot) => return Some(find(slot)),
            Event::Ended(slot, cause) => {
                let lease = find(slot);
                let instance = &mut self.leases[lease];
                let grant = instance.grant.take().expect("callbacks: one came without a grant");
                let was_asked_for = std::mem::take(&mut instance.is_releasing);
                assert!(cause != LossCause::Released || was_asked_for, "callbacks: wrong cause");
                oracle.ended(&grant, cause);
            }
            Event::Idle(slot) => {
                let lease = find(slot);
                let instance = &mut self.leases[lease];
                instance.is_busy = false;
                if !instance.is_waiting {
                    // The application drops its handle, and gets a new one.
                    self.engine.close(slot);
                    self.next_modes.rotate_left(1);
                    instance.mode = self.next_modes[0];
                    (instance.slot, instance.deadline) =
                        self.engine.open(instance.name.clone(), self.owner.clone(), instance.mode);
                }
            }
            Event::Evicted(_) => oracle.counts.evicted += 1,
            Event::Extended(_)
            | Event::CannotFree(_)
            | Event::Settled { .. }
            | Event::Unanswered(_) => {}
        }
        None
    }
}

/// Returns a holder as a look-up shows it. Only that tells the entry of one who is not exclusive.
async fn shown(modes: &Modes, holder: Holder) -> Option<Holder> {
    if holder.mode == Mode::Exclusive {
        return Some(holder);
    }
    let recorded = modes.store.lookup(&holder.name).await.ok()??;
    let holders = modes.holders(recorded).await.ok()?;
    holders.into_iter().find(|shown| shown.token == holder.token)
}
