//! What must work once the faults have stopped.

use super::plan::TTL;
use super::server::Key;
use super::world::{Act, Host, World};
use crate::backend::record::auxiliary::AuxiliaryKey;
use crate::types::mode::Mode;

impl World {
    /// Stops the faults, and lets everyone release. Each survivor in turn must get every lease, and
    /// then a new process must get them and keep them.
    pub(super) fn run_without_faults(&mut self) {
        self.plan.loss = 0.0;
        self.plan.repeats = 0.0;
        self.plan.delays = 0.0;
        self.server.lag = 0.0;
        let leases = 0..self.plan.names.len();
        for _ in 0..2 {
            for host in 0..self.hosts.len() {
                let pid = self.hosts[host].process.pid;
                for lease in leases.clone() {
                    self.act_at(self.now, pid, Act::GiveUp(lease));
                    self.act_at(self.now, pid, Act::Release(lease));
                }
            }
            // The longest fault, the longest delay, and the longest wait for an answer.
            self.advance(TTL * 4);
        }
        let is_idle = |host: &Host| host.process.leases.iter().all(|it| !it.is_busy);
        assert!(self.hosts.iter().all(is_idle), "no orphans: a clean-up never ends");

        self.plan.first_release_share = 0.0;
        // It goes first, since one of the first release cannot take a lease from a dead session.
        let newcomer = self.new_host(None);
        self.hosts.insert(0, newcomer);
        // With an infinite timeout, nothing but an operator frees what a crashed process held.
        if self.plan.is_infinite {
            self.force_evict_everybody();
        }
        for host in 0..self.hosts.len() {
            self.let_acquire(host);
            let pid = self.hosts[host].process.pid;
            leases.clone().for_each(|lease| self.act_at(self.now, pid, Act::Release(lease)));
        }
        self.advance(TTL / 10);
        self.plan.hides_heartbeats = false;
        self.hosts[0] = self.new_host(None);
        self.let_acquire(0);
        self.advance(TTL * 2);
        let keeps_all = self.hosts[0].process.leases.iter().all(|it| it.grant.is_some());
        assert!(keeps_all, "patience: a lease was lost with no fault");
    }

    /// Frees every lease. One call may run out of time among the entries that late writes have left.
    fn force_evict_everybody(&mut self) {
        let limit = self.now + TTL * 2;
        loop {
            for lease in 0..self.plan.names.len() {
                self.act_on_host(0, Act::ForceEvictAll(lease));
            }
            self.advance(TTL / 10);
            let has_marker = |name| self.server.occupant(name).is_some_and(|it| it.0.is_marker());
            if !self.plan.names.iter().any(has_marker) {
                return;
            }
            assert!(self.now < limit, "liveness: a forced eviction leaves a marker");
        }
    }

    fn let_acquire(&mut self, host: usize) {
        let pid = self.hosts[host].process.pid;
        let limit = self.now + TTL * 5 / 2;
        while self.hosts[host].process.leases.iter().any(|it| it.grant.is_none()) {
            assert!(self.now < limit, "liveness: process {pid} does not get its leases");
            (0..self.plan.names.len()).for_each(|it| self.act_at(self.now, pid, Act::Acquire(it)));
            self.advance(TTL / 10);
        }
    }

    /// Lets new processes queue for one lease behind its holder, who then queues again. One of them
    /// gives up or crashes, and the others must be served in their order.
    pub(super) fn check_order(&mut self) {
        // In these modes the waiters hold one after another.
        if self.plan.modes != [Mode::Exclusive] {
            self.plan.modes = &[Mode::Semaphore(1), Mode::Exclusive];
            self.hosts[0].process.next_modes = self.plan.modes.to_vec();
        }
        self.act_on_host(0, Act::Release(0));
        self.advance(TTL / 10);
        self.act_on_host(0, Act::Wait(0));
        self.await_holder();
        let name = self.plan.names[0].clone();
        let mut order = Vec::from_iter(1..self.hosts.len());
        for host in order.clone() {
            self.hosts[host] = self.new_host(None);
            self.act_on_host(host, Act::Wait(0));
            self.advance(TTL / 10);
        }
        // Whatever earlier waiters have left expires meanwhile.
        self.advance(TTL * 2);

        let dropout = order.remove(self.rng.usize(..order.len()));
        let waiters = self.server.count_waiters(&name);
        if self.rng.bool() {
            self.hosts[dropout] = self.new_host(None);
            // Its last claim may still be on its way, and must not find the lease free.
            self.advance(TTL / 100);
        } else {
            self.act_on_host(dropout, Act::GiveUp(0));
            self.advance(TTL / 10);
            assert!(self.server.count_waiters(&name) < waiters, "queue: a waiter has not left");
        }
        self.act_on_host(0, Act::Release(0));
        self.act_on_host(0, Act::Wait(0));
        for expected in order.into_iter().chain([0]) {
            assert!(self.await_holder() == expected, "queue: a waiter was served out of turn");
            self.act_on_host(expected, Act::Release(0));
        }
    }

    /// Returns the next host to hold the first lease.
    fn await_holder(&mut self) -> usize {
        // The longest entry's timeout, and two of a waiter's pauses.
        let limit = self.now + TTL * 13 / 5;
        loop {
            self.advance(TTL / 20);
            let holds = |host: &Host| host.process.leases[0].grant.is_some();
            if let Some(host) = self.hosts.iter().position(holds) {
                return host;
            }
            assert!(self.now < limit, "queue: nobody is served");
        }
    }

    /// Lets everyone release. Sweeps must then leave nothing in the store.
    pub(super) fn check_sweeps(&mut self) {
        for lease in 0..self.plan.names.len() {
            self.act_on_host(0, Act::Release(lease));
        }
        for _ in 0..3 {
            self.advance(TTL * 5 / 2);
            self.act_on_host(0, Act::Sweep);
        }
        self.advance(TTL);
        // The entry of a holder that crashed before it had a marker may never expire.
        let stays = |key: &Key| match key {
            Key::Auxiliary(AuxiliaryKey::Side(key)) => !key.is_holder() || self.plan.is_infinite,
            _ => false,
        };
        let left: Vec<_> = self.server.keys(self.server.revision).filter(|it| !stays(it)).collect();
        assert!(left.is_empty(), "sweeps: they have left {left:?}");
    }

    fn act_on_host(&mut self, host: usize, act: Act) {
        self.act_at(self.now, self.hosts[host].process.pid, act);
    }
}
