//! True time, the network, and the order of everything.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fastrand::Rng;

use super::client::{Answer, Message};
use super::oracle::{Counts, Oracle};
use super::plan::{FAULTY_PERIOD, Plan, Protocol, TTL, pick};
use super::process::{Drift, Pid, Process};
use super::server::{Key, Record, Server};
use crate::backend::record::auxiliary::AuxiliaryKey;
use crate::types::clock::{Clock, Moment};
use crate::types::grant::Grant;
use crate::types::names::OwnerName;

pub(super) const START: Moment = Moment::from_nanos(0);

pub(super) struct World {
    pub(super) now: Moment,
    pub(super) rng: Rng,
    pub(super) hosts: Vec<Host>,
    pub(super) oracle: Oracle,
    pub(super) plan: Plan,
    pub(super) server: Server,
    server_clock: Drift,
    /// By time, then in the order of scheduling.
    steps: BTreeMap<(Moment, u64), Step>,
    scheduled: u64,
    pids: Pid,
    is_traced: bool,
}

pub(super) struct Host {
    pub(super) process: Process,
    pub(super) paused_until: Moment,
    pub(super) drops_requests_until: Moment,
    pub(super) drops_replies_until: Moment,
    pub(super) slow_until: Moment,
    /// Until then its application releases nothing.
    pub(super) works_until: Moment,
    /// The earliest wake-up on the steps.
    next_wake: Moment,
}

enum Step {
    /// A request reaches the server.
    Serve(Pid, Message),
    Act(Pid, Act),
}

/// Something that a process does, once it is not paused.
pub(super) enum Act {
    Wake,
    Receive(Answer),
    Acquire(usize),
    Wait(usize),
    Hint(usize),
    Collect(usize),
    GiveUp(usize),
    Release(usize),
    Evict(Grant),
    ForceEvict(Grant),
    ForceEvictAll(usize),
    Sweep,
}

impl World {
    pub(super) fn new(seed: u64, plan: fn(&mut Rng) -> Plan, is_traced: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let plan = plan(&mut rng);
        let mut world = Self {
            now: START,
            hosts: Vec::new(),
            oracle: Oracle::new(&plan),
            server: Server::new(plan.lag, rng.fork()),
            server_clock: Drift::new(&mut rng),
            steps: BTreeMap::new(),
            scheduled: 0,
            pids: 0,
            is_traced,
            plan,
            rng,
        };
        world.trace(format_args!("{:?}", world.plan));
        for index in 0..world.plan.hosts {
            let has_same_owner = world.plan.shares_owner_name && index == 1;
            let host = world.new_host(has_same_owner.then(|| world.hosts[0].process.owner.clone()));
            world.hosts.push(host);
        }
        world
    }

    pub(super) fn run(mut self) -> Counts {
        self.run_with_faults();
        self.run_without_faults();
        self.check_order();
        self.check_sweeps();
        self.oracle.counts
    }

    /// Lets the applications call at random, among faults.
    fn run_with_faults(&mut self) {
        let mut next_fault = START;
        while self.now < START + FAULTY_PERIOD {
            let host = self.rng.usize(..self.hosts.len());
            if self.now >= next_fault && !self.plan.faults.is_empty() {
                let fault = pick(&mut self.rng, &self.plan.faults);
                self.trace(format_args!("{fault:?} on {}", self.hosts[host].process.pid));
                self.inject(fault, host);
                next_fault = self.now + TTL.mul_f64(self.rng.f64());
            }
            let pid = self.hosts[host].process.pid;
            let lease = self.rng.usize(..self.plan.names.len());
            let may_release = self.now >= self.hosts[host].works_until;
            let act = if may_release && self.rng.f64() < self.plan.release_share {
                Act::Release(lease)
            } else if self.rng.f64() < self.plan.wait_share {
                Act::Wait(lease)
            } else {
                Act::Acquire(lease)
            };
            self.act_at(self.now, pid, act);
            if self.rng.u8(..8) == 0 {
                let soon = self.now + self.latency();
                self.act_at(soon, pid, Act::GiveUp(lease));
            }
            let pause = self.plan.think_time.mul_f64(self.rng.f64() * 2.0);
            self.advance(pause);
        }
    }

    pub(super) fn new_host(&mut self, owner: Option<OwnerName>) -> Host {
        self.pids += 1;
        let owner = owner.unwrap_or_else(|| format!("owner-{}", self.pids).parse().unwrap());
        Host {
            process: Process::new(self.pids, owner, &self.plan, &mut self.rng),
            paused_until: START,
            drops_requests_until: START,
            drops_replies_until: START,
            slow_until: START,
            works_until: START,
            next_wake: Moment::NEVER,
        }
    }

    pub(super) fn act_at(&mut self, time: Moment, pid: Pid, act: Act) {
        self.schedule(time, Step::Act(pid, act));
    }

    fn schedule(&mut self, time: Moment, step: Step) {
        self.scheduled += 1;
        self.steps.insert((time, self.scheduled), step);
    }

    pub(super) fn advance(&mut self, span: Duration) {
        let end = self.now + span;
        while let Some(next) = self.steps.first_entry().filter(|next| next.key().0 <= end) {
            let ((time, _), step) = next.remove_entry();
            self.now = time;
            match step {
                Step::Serve(pid, message) => self.serve(pid, &message),
                Step::Act(pid, act) => self.act(pid, act),
            }
            Clock::simulate(self.server_clock.local(self.now));
            self.oracle.check(&self.hosts, &self.server, self.now);
        }
        self.now = end;
    }

    fn host(&self, pid: Pid) -> Option<usize> {
        self.hosts.iter().position(|host| host.process.pid == pid)
    }

    fn serve(&mut self, pid: Pid, message: &Message) {
        Clock::simulate(self.server_clock.local(self.now));
        let answer = (message.apply)(&mut self.server);
        self.trace(format_args!("the server does a {} of {pid}", message.what));
        if let Some(host) = self.host(pid) {
            self.reply(host, answer);
        }
        for (key, record) in std::mem::take(&mut self.server.news) {
            for host in 0..self.hosts.len() {
                self.notify(host, &key, record.clone());
            }
        }
    }

    /// Tells a host's watch of a write, if it has one.
    fn notify(&mut self, host: usize, key: &Key, record: Option<Record>) {
        let client = &self.hosts[host].process.client;
        let Some(changes) = client.changes.lock().clone() else { return };
        if client.protocol != Protocol::FirstRelease {
            client.floor.store(self.server.revision, Relaxed);
        }
        if record.as_ref().is_some_and(|it| it.version.is_handed_over) {
            self.delay_news(host);
        }
        let is_news = record.as_ref().is_none_or(|it| {
            it.occupant.as_ref().is_none_or(|it| it.grant.is_marker()) || it.version.is_handed_over
        });
        let (answer, name): (Answer, _) = match (key.clone(), record) {
            (Key::Lease(name), record) => (
                Box::new({
                    let name = name.clone();
                    move || changes.saw(&name, record)
                }),
                Some(name),
            ),
            (Key::Auxiliary(AuxiliaryKey::Entry(name, _)), _) => {
                let places = self.server.queue(&name, self.server.revision);
                (
                    Box::new({
                        let name = name.clone();
                        move || changes.saw_queue(&name, &places)
                    }),
                    Some(name),
                )
            }
            (Key::Auxiliary(AuxiliaryKey::Session(id)), Some(record)) => {
                (Box::new(move || changes.saw_session(id, record)), None)
            }
            (Key::Auxiliary(AuxiliaryKey::Session(_) | AuxiliaryKey::Side(_)), _) => return,
        };
        self.reply(host, answer);
        let lease = self.plan.names.iter().position(|it| Some(it) == name.as_ref());
        if let Some(lease) = lease.filter(|_| is_news) {
            let soon = self.now + self.latency() + TTL / 1000;
            self.act_at(soon, self.hosts[host].process.pid, Act::Hint(lease));
        }
    }

    fn reply(&mut self, host: usize, answer: Answer) {
        let Host { drops_replies_until, slow_until, .. } = self.hosts[host];
        if self.now >= drops_replies_until && self.rng.f64() >= self.plan.loss {
            let slowness = if self.now < slow_until { self.rng.f64() / 2.0 } else { 0.0 };
            let arrival = self.now + self.latency() + TTL.mul_f64(slowness);
            self.act_at(arrival, self.hosts[host].process.pid, Act::Receive(answer));
        }
    }

    fn act(&mut self, pid: Pid, act: Act) {
        let Some(index) = self.host(pid) else { return };
        let host = &mut self.hosts[index];
        let oracle = &mut self.oracle;
        if self.now < host.paused_until {
            let resumed = host.paused_until;
            return self.act_at(resumed, pid, act);
        }
        let handovers = oracle.counts.handed_over;
        let process = &mut host.process;
        Clock::simulate(process.clock.local(self.now));
        if let Act::Receive(answer) = act {
            // It is handled before the timers, which a pause may have left overdue.
            answer();
        } else {
            let answered = process.run(oracle);
            match act {
                Act::Acquire(lease) => process.acquire(lease, oracle),
                Act::Wait(lease) => process.wait(lease, oracle),
                Act::Hint(lease) => process.hint(lease, oracle),
                Act::ForceEvictAll(lease) => process.force_evict_all(lease),
                Act::Sweep => process.sweep(),
                Act::Collect(lease) => process.collect(lease, oracle),
                Act::GiveUp(lease) => process.give_up(lease),
                Act::Release(lease) => process.release(lease),
                Act::Evict(grant) => process.evict(oracle.holder(grant)),
                Act::ForceEvict(grant) => {
                    oracle.excused.insert(grant.id);
                    process.force_evict(oracle.holder(grant));
                }
                Act::Wake | Act::Receive(_) => {}
            }
            self.collect_soon(pid, answered);
        }
        let answered = self.hosts[index].process.run(&mut self.oracle);
        self.collect_soon(pid, answered);
        if self.oracle.counts.handed_over > handovers {
            self.cut_off_new_holder(index);
        }
        self.send(index);

        let host = &mut self.hosts[index];
        let wake = host.process.next_wake().unwrap_or(Moment::NEVER);
        if wake < host.next_wake || host.next_wake <= self.now {
            host.next_wake = wake;
            self.act_at(wake.max(self.now), pid, Act::Wake);
        }
        self.trace(format_args!("{pid} has run: {:?}", self.hosts[index].process.leases));
    }

    /// Runs each caller's task a little after it was woken.
    fn collect_soon(&mut self, pid: Pid, leases: Vec<usize>) {
        for lease in leases {
            let soon = self.now + self.latency();
            self.act_at(soon, pid, Act::Collect(lease));
        }
    }

    fn send(&mut self, host: usize) {
        let Host { process, drops_requests_until, .. } = &self.hosts[host];
        let pid = process.pid;
        let is_dropped = self.now < *drops_requests_until;
        let outbox = std::mem::take(&mut *process.client.outbox.lock());
        for message in outbox {
            if self.rng.f64() < self.plan.loss / 2.0 {
                // The connection breaks, and the request may arrive all the same.
                let reset = self.now + self.latency();
                let fail = message.fail.clone();
                self.act_at(reset, pid, Act::Receive(Box::new(move || fail())));
            }
            let is_lost = is_dropped || self.rng.f64() < self.plan.loss;
            // A `LeaseStore` promises to make each claim once.
            let is_repeated = self.rng.f64() < self.plan.repeats && message.what != "claim";
            for _ in 0..u8::from(!is_lost) + u8::from(is_repeated) {
                let arrival = self.now + self.latency();
                self.schedule(arrival, Step::Serve(pid, message.clone()));
            }
        }
    }

    fn latency(&mut self) -> Duration {
        let is_held_up = self.rng.f64() < self.plan.delays;
        let longest =
            if is_held_up { pick(&mut self.rng, &[TTL / 5, TTL, TTL * 2]) } else { TTL / 1000 };
        longest.mul_f64(self.rng.f64())
    }

    fn trace(&self, what: std::fmt::Arguments<'_>) {
        if self.is_traced {
            println!("{:10.4} {what}", (self.now - START).as_secs_f64());
        }
    }
}
