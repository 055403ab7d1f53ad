//! The promises, checked by someone who sees everything. Each message starts with the one broken.

use std::collections::{HashMap, HashSet};
use std::ops::AddAssign;
use std::time::SystemTime;

use super::faults::Fault;
use super::plan::Plan;
use super::process::{Pid, Process};
use super::server::Server;
use super::world::Host;
use crate::backend::claim::Claim;
use crate::engine::messages::Request;
use crate::types::clock::Moment;
use crate::types::error::LossCause;
use crate::types::grant::{Grant, GrantId};
use crate::types::holder::Holder;
use crate::types::mode::Mode;
use crate::types::names::LeaseName;

/// What happened in a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Counts {
    pub(super) steps: u64,
    pub(super) grants: u64,
    pub(super) expired: u64,
    pub(super) removed: u64,
    pub(super) evicted: u64,
    pub(super) superseded: u64,
    pub(super) abandoned: u64,
    pub(super) handed_over: u64,
    /// Waiters who gave up.
    pub(super) left: u64,
    /// Steps after which a name had several holders.
    pub(super) shared: u64,
    pub(super) ticks: u64,
    /// Those with more than one operation.
    pub(super) batches: u64,
    /// Of the time of every step, and of every token.
    pub(super) digest: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.steps += other.steps;
        self.grants += other.grants;
        self.expired += other.expired;
        self.removed += other.removed;
        self.evicted += other.evicted;
        self.superseded += other.superseded;
        self.abandoned += other.abandoned;
        self.handed_over += other.handed_over;
        self.left += other.left;
        self.shared += other.shared;
        self.ticks += other.ticks;
        self.batches += other.batches;
        self.digest ^= other.digest;
    }
}

#[derive(Default)]
pub(super) struct Oracle {
    pub(super) counts: Counts,
    /// Every grant that an application has had, oldest first.
    pub(super) grants: Vec<Grant>,
    /// Grants that a forced eviction or `reclaim` was aimed at. Their holders are told afterwards.
    pub(super) excused: HashSet<GrantId>,
    allows_reclaim: bool,
    /// A sweep lets a late claim make its record anew, after that claim was abandoned.
    allows_orphans: bool,
    /// The placeholders of abandoned claims. Only a release frees a placeholder.
    left_to_expire: HashSet<GrantId>,
    /// Who sent the claim of each grant, and of the grant behind each placeholder.
    claimants: HashMap<GrantId, (Pid, Claim)>,
    /// The highest token of any grant, and of an exclusive one.
    highest: HashMap<LeaseName, [u64; 2]>,
    /// Grants whose check has been false.
    lapsed: HashSet<GrantId>,
    started: HashSet<(LeaseName, SystemTime)>,
}

impl Oracle {
    pub(super) fn new(plan: &Plan) -> Self {
        let allows_orphans = plan.faults.contains(&Fault::Sweep) && !plan.is_native;
        Self { allows_reclaim: plan.reclaims, allows_orphans, ..Self::default() }
    }

    pub(super) fn requested(&mut self, process: &Process, request: &Request) {
        match request {
            Request::Claim(_, claim) => {
                for id in [claim.id, claim.id.placeholder()] {
                    self.claimants.insert(id, (process.pid, claim.clone()));
                }
                let Some(replaced) = claim.replaces.filter(|_| self.allows_reclaim) else { return };
                assert_eq!(self.claimants[&replaced].1.owner, claim.owner, "restart: a stranger's");

                let lost_one = |it: &Grant| {
                    it.name == claim.name
                        && self.claimants[&it.id].0 == process.pid
                        && self.lapsed.contains(&it.id)
                };
                assert!(
                    !self.grants.iter().any(lost_one),
                    "restart: a process that has lost the lease fights back"
                );
                self.excused.insert(replaced);
            }
            Request::Abandon(_, _, id) => {
                self.counts.abandoned += 1;
                self.left_to_expire.insert(id.placeholder());
            }
            Request::Leave(..) => self.counts.left += 1,
            Request::Batch(requests) => {
                let name = |request: &Request| match request {
                    Request::Claim(_, Claim { name, .. })
                    | Request::Release(_, Grant { name, .. }) => name.clone(),
                    _ => panic!("batches: one has {request:?}"),
                };
                let names: HashSet<_> = requests.iter().map(name).collect();
                assert_eq!(names.len(), requests.len(), "batches: one has a lease twice");
                self.counts.batches += u64::from(requests.len() > 1);
                requests.iter().for_each(|request| self.requested(process, request));
            }
            Request::Release(..) | Request::Renew(..) => {}
        }
    }

    /// Returns what a look-up showed of this grant.
    pub(super) fn holder(&self, grant: Grant) -> Holder {
        let (_, claim) = &self.claimants[&grant.id];
        Holder { mode: claim.mode, ..Holder::new(grant, claim.owner.clone(), claim.timeout) }
    }

    pub(super) fn granted(&mut self, grant: &Grant, mode: Mode) {
        let [of_any, of_exclusive] = self.highest.entry(grant.name.clone()).or_default();
        // Those who hold together may learn of their grants in any order.
        let highest = if mode == Mode::Exclusive { *of_any } else { *of_exclusive };
        let token = grant.token.get();
        let is_excused = self.excused.contains(&grant.id);
        assert!(token > highest || is_excused, "token order: {grant:?} after {highest}");
        *of_any = token.max(*of_any);
        if mode == Mode::Exclusive {
            *of_exclusive = *of_any;
        }
        self.grants.push(grant.clone());
        self.counts.grants += 1;
        self.digest(grant.token.get());
    }

    pub(super) fn started(&mut self, name: LeaseName, tick: SystemTime) {
        assert!(self.started.insert((name, tick)), "ticks: {tick:?} has started twice");
        self.counts.ticks += 1;
    }

    pub(super) fn ended(&mut self, grant: &Grant, cause: LossCause) {
        match cause {
            LossCause::Released => return,
            LossCause::Expired => self.counts.expired += 1,
            LossCause::Removed => self.counts.removed += 1,
            LossCause::Superseded => self.counts.superseded += 1,
        }
        self.lapsed.insert(grant.id);
    }

    /// Checks the promises after a step. The simulated clock must show the server's time.
    pub(super) fn check(&mut self, hosts: &[Host], server: &Server, now: Moment) {
        self.counts.steps += 1;
        self.digest(now.as_nanos());
        for (lease, name) in hosts[0].process.leases.iter().map(|it| &it.name).enumerate() {
            let written =
                server.occupant(name).filter(|(_, is_own)| *is_own && !self.allows_orphans);
            let written = written.filter(|(id, _)| !self.left_to_expire.contains(id));
            let claimant = written.and_then(|(id, _)| Some(self.claimants.get(&id)?.0));
            let mut holders = Vec::new();
            let mut untold = Vec::new();
            for Host { process, paused_until, .. } in hosts {
                let instance = &process.leases[lease];
                let is_held = instance.check(process.clock.local(now));
                assert!(
                    instance.is_busy || claimant != Some(process.pid),
                    "no orphans: process {} has left a record of {name} behind",
                    process.pid
                );
                let Some(grant) = &instance.grant else {
                    assert!(!is_held, "check: true without a grant of {name}");
                    continue;
                };
                if !is_held {
                    self.lapsed.insert(grant.id);
                }
                assert!(!is_held || !self.lapsed.contains(&grant.id), "check: true again");
                if !self.excused.contains(&grant.id) {
                    holders.extend(is_held.then_some(instance.mode));
                    untold.extend((!is_held && *paused_until < now).then_some(instance.mode));
                }
            }
            assert!(fit_together(&holders), "exclusion: {name} has the holders {holders:?}");
            self.counts.shared += u64::from(holders.len() > 1);
            let is_announced = holders.is_empty() || fit_together(&[holders, untold].concat());
            assert!(is_announced, "callbacks: {name} has moved on, unannounced");
        }
    }

    fn digest(&mut self, value: u64) {
        self.counts.digest = self.counts.digest.wrapping_mul(0x100_0000_01b3) ^ value;
    }
}

/// Says whether one name may have these holders at once.
fn fit_together(holders: &[Mode]) -> bool {
    let Some(&mode) = holders.first() else { return true };
    let most = if mode == Mode::Exclusive { Some(1) } else { mode.limit() };
    holders.iter().all(|other| *other == mode) && most.is_none_or(|most| holders.len() <= most)
}
