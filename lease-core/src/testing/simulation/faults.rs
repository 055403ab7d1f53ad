//! What is done to the hosts. What is done to single messages is in the plan.

use super::plan::{TTL, pick};
use super::world::{Act, World};

#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    Partition,
    LoseRequests,
    LoseReplies,
    /// Every reply takes up to half of TTL.
    SlowReplies,
    Pause,
    /// The next process has the same owner name, or a new one.
    Crash,
    /// Of the latest grant, or of one that is long gone.
    Evict,
    /// The same, though its holder may be alive.
    ForceEvict,
}

impl Fault {
    pub(super) const ALL: [Self; 8] = [
        Self::Partition,
        Self::LoseRequests,
        Self::LoseReplies,
        Self::SlowReplies,
        Self::Pause,
        Self::Crash,
        Self::Evict,
        Self::ForceEvict,
    ];
}

impl World {
    pub(super) fn inject(&mut self, fault: Fault, host: usize) {
        let until = self.now + TTL.mul_f64(self.rng.f64() * 2.0);
        let target = &mut self.hosts[host];
        match fault {
            Fault::Partition => {
                (target.drops_requests_until, target.drops_replies_until) = (until, until)
            }
            Fault::LoseRequests => target.drops_requests_until = until,
            Fault::LoseReplies => target.drops_replies_until = until,
            Fault::SlowReplies => target.slow_until = until,
            Fault::Pause => target.paused_until = until,
            Fault::Crash => {
                let owner = Some(target.process.owner.clone()).filter(|_| self.rng.bool());
                self.hosts[host] = self.new_host(owner);
            }
            Fault::Evict | Fault::ForceEvict => {
                let grants = &self.oracle.grants;
                let recent = &grants[grants.len().saturating_sub(3)..];
                if !recent.is_empty() {
                    let (pid, grant) = (target.process.pid, pick(&mut self.rng, recent));
                    let act = match fault {
                        Fault::Evict => Act::Evict(grant),
                        _ => Act::ForceEvict(grant),
                    };
                    self.act_at(self.now, pid, act);
                }
            }
        }
    }
}
