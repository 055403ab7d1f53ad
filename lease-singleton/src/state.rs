//! What a node reports about a singleton.

use lease_core::OwnerName;

/// What a node knows of a singleton.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct State {
    /// What the singleton does on this node.
    pub phase: Phase,
    /// The node that was last seen to have its lease, if the lease class can tell.
    pub holder: Option<OwnerName>,
    /// Why the job last failed here, or why the lease cannot be had. The next start clears it.
    pub failure: Option<String>,
}

/// What a singleton does on one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It waits for the lease, for more members, or after a failure. A node without the role stays
    /// in this phase.
    Waiting,
    /// The job runs.
    Running,
    /// The job has been asked to stop.
    Stopping,
    /// The job returned `Ok` by itself, or the singleton was stopped. This node competes no more.
    Ended,
}
