//! What is done to the hosts. What is done to single messages is in the plan.

use std::time::Duration;

use super::plan::{FAULTY_PERIOD, TTL, pick};
use super::server::Key;
use super::world::{Act, Host, START, World};
use crate::backend::record::auxiliary::AuxiliaryKey;
use crate::types::clock::Moment;

/// It outlasts every finite grant.
const LONG_PARTITION: Duration = TTL.saturating_mul(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Partition,
    LoseRequests,
    LoseReplies,
    /// Every reply takes up to half of the TTL.
    SlowReplies,
    Pause,
    /// The next process has the same owner name, or a new one.
    Crash,
    /// Of the latest grant, or of one that is long gone.
    Evict,
    /// The same, though its holder may be alive.
    ForceEvict,
    /// Of everything that is unused, however recently.
    Sweep,
    /// By hand, though its owner may be alive.
    DeleteSession,
}

impl Fault {
    pub(super) const ALL: [Self; 10] = [
        Self::Partition,
        Self::LoseRequests,
        Self::LoseReplies,
        Self::SlowReplies,
        Self::Pause,
        Self::Crash,
        Self::Evict,
        Self::ForceEvict,
        Self::Sweep,
        Self::DeleteSession,
    ];
}

impl World {
    pub(super) fn inject(&mut self, fault: Fault, host: usize) {
        let until = self.now + TTL.mul_f64(self.rng.f64() * 2.0);
        let target = &mut self.hosts[host];
        match fault {
            Fault::Partition => target.cut_off(until),
            Fault::LoseRequests => target.drops_requests_until = until,
            Fault::LoseReplies => target.drops_replies_until = until,
            Fault::SlowReplies => target.slow_until = until,
            Fault::Pause => target.paused_until = until,
            Fault::Crash => {
                let owner = Some(target.process.owner.clone()).filter(|_| self.rng.bool());
                self.hosts[host] = self.new_host(owner);
            }
            Fault::Sweep => {
                let pid = target.process.pid;
                self.act_at(self.now, pid, Act::Sweep);
            }
            Fault::DeleteSession => {
                let is_session =
                    |key: &&Key| matches!(key, Key::Auxiliary(AuxiliaryKey::Session(_)));
                let keys = self.server.keys(self.server.revision);
                let sessions: Vec<_> = keys.filter(is_session).cloned().collect();
                if !sessions.is_empty() {
                    self.server.delete(&pick(&mut self.rng, &sessions), None);
                }
            }
            Fault::Evict | Fault::ForceEvict => {
                let grants = &self.oracle.grants;
                let recent = &grants[grants.len().saturating_sub(3)..];
                if !recent.is_empty() {
                    let pid = target.process.pid;
                    let grant = pick(&mut self.rng, recent);
                    let act = match fault {
                        Fault::Evict => Act::Evict(grant),
                        _ => Act::ForceEvict(grant),
                    };
                    self.act_at(self.now, pid, act);
                }
            }
        }
    }

    /// Says at random whether a handover meets a fault. A grant is provisional for so short a time that
    /// one would seldom meet it by chance.
    fn disturbs_handover(&mut self) -> bool {
        let ends_in_time = self.now + LONG_PARTITION < START + FAULTY_PERIOD;
        ends_in_time && !self.plan.faults.is_empty() && self.rng.bool()
    }

    /// May pause a host just before it hears of a handover.
    pub(super) fn delay_news(&mut self, host: usize) {
        if self.disturbs_handover() {
            let until = self.now + TTL.mul_f64(self.rng.f64());
            let host = &mut self.hosts[host];
            host.paused_until = host.paused_until.max(until);
        }
    }

    /// May cut off a host that has just been handed a lease. It goes on working meanwhile.
    pub(super) fn cut_off_new_holder(&mut self, host: usize) {
        if self.disturbs_handover() {
            let until = self.now + LONG_PARTITION;
            self.hosts[host].cut_off(until);
            self.hosts[host].works_until = until;
        }
    }
}

impl Host {
    fn cut_off(&mut self, until: Moment) {
        self.drops_requests_until = until;
        self.drops_replies_until = until;
    }
}
