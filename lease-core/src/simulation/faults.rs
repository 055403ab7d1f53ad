//! What is done to the hosts. What is done to single messages is in the plan.

use super::plan::{T, pick};
use super::world::{Act, World};

#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    Partition,
    LoseRequests,
    LoseReplies,
    /// Every reply takes up to half of T.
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
    pub(super) fn strike(&mut self, fault: Fault, host: usize) {
        let until = self.now + T.mul_f64(self.rng.f64() * 2.0);
        let victim = &mut self.hosts[host];
        match fault {
            Fault::Partition => (victim.mute_until, victim.deaf_until) = (until, until),
            Fault::LoseRequests => victim.mute_until = until,
            Fault::LoseReplies => victim.deaf_until = until,
            Fault::SlowReplies => victim.slow_until = until,
            Fault::Pause => victim.paused_until = until,
            Fault::Crash => {
                let owner = Some(victim.process.owner.clone()).filter(|_| self.rng.bool());
                self.hosts[host] = self.new_host(owner);
            }
            Fault::Evict | Fault::ForceEvict => {
                let grants = &self.oracle.grants;
                let recent = &grants[grants.len().saturating_sub(3)..];
                if !recent.is_empty() {
                    let (pid, grant) = (victim.process.pid, pick(&mut self.rng, recent));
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
