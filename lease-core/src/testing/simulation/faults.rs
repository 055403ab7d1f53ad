//! What is done to the hosts. What is done to single messages is in the plan.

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
