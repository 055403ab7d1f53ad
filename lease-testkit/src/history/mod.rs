//! Who held which lease when, on one host's clock, and the checker that reads it.

mod check;
mod timeline;

use std::time::Duration;

use lease_core::Clock;
use serde::{Deserialize, Serialize};

pub use self::check::Violation;

/// Returns the time on the boot clock, which all processes of a host share.
pub fn now() -> Duration {
    Duration::from_nanos(Clock::boot().now().as_nanos())
}

/// A record of a run. Every time in it is from [`now`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History {
    /// What was run.
    pub title: String,
    /// From when, and until when, every lease should have had a holder.
    pub period: (Duration, Duration),
    /// The longest that a lease may then be without one while no fault is on. With `None`, any
    /// gap is allowed.
    pub recovery: Option<Duration>,
    /// Leases that must have spans.
    pub expected: Vec<String>,
    /// In any order.
    pub spans: Vec<Span>,
    /// In order of time.
    pub faults: Vec<Fault>,
    /// The ticks of one job that were started, as times since 1970, in any order.
    #[serde(default)]
    pub ticks: Vec<Duration>,
}

/// A time through which one grant was certainly held.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// The lease.
    pub lease: String,
    /// Who held it.
    pub holder: String,
    /// Who else may have held it then.
    #[serde(default)]
    pub sharing: Sharing,
    /// The grant's token, if the lease class has tokens.
    pub token: Option<u64>,
    /// Read after a check that was true.
    pub from: Duration,
    /// Read before a check that was true. A grant that was checked only once has it before `from`.
    pub to: Duration,
    /// When the holder found that it had lost the grant, if it did.
    pub lost_at: Option<Duration>,
}

/// The mode of a [`Span`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sharing {
    /// Nobody else holds.
    #[default]
    Exclusive,
    /// Any number hold.
    Shared,
    /// Up to this many hold.
    Permits(usize),
}

/// Something that was done to the run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fault {
    /// What.
    pub label: String,
    /// When it began.
    pub from: Duration,
    /// When it had been mended.
    pub to: Duration,
    /// Holders must keep their leases through it, and until the next fault.
    pub is_benign: bool,
}
