//! What all the instances of one configuration block share.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::handover::HandoverPause;
use super::telemetry::Telemetry;
use crate::backend::store::Pace;
use crate::config::block::Block;
use crate::types::backoff::Backoff;
use crate::types::error::{Error, Result};
use crate::types::settings::TimeoutSettings;

const LONGEST_BACKOFF: Duration = Duration::from_secs(5);

/// What a provider adds to a block when it opens it. It may do so several times, as for a cluster.
pub(crate) struct OpenOptions {
    pub(crate) is_for_cluster: bool,
    pub(crate) answers: Arc<Answers>,
}

/// What the store has answered so far, to any opening of a block.
#[derive(Default)]
pub(crate) struct Answers {
    anything: AtomicBool,
    /// An acquire, and not by saying that it is full.
    with_room: AtomicBool,
}

pub(crate) struct BlockContext {
    pub(super) name: String,
    pub(crate) timeouts: TimeoutSettings,
    pub(super) reclaim: bool,
    /// `queue`: whether waiters use the store's queue, if it has one.
    pub(super) queue: bool,
    /// `sweep-after`, unless it is off.
    pub(super) sweep_after: Option<Duration>,
    /// The leases are a cluster's, so every record under its prefixes is of this release.
    pub(crate) is_for_cluster: bool,
    /// How often a waiter asks when the store gives no hints.
    pub(super) poll: Duration,
    /// Cancelled when a shutdown begins.
    pub(crate) closing: CancellationToken,
    /// When that was, and how long work may go on. It is set before `closing` is cancelled.
    shutdown_grace: OnceLock<(Instant, Duration)>,
    answers: Arc<Answers>,
    pub(super) handover: HandoverPause,
    pub(crate) telemetry: Telemetry,
}

impl BlockContext {
    pub(super) fn new(block: &Block, pace: Pace, options: OpenOptions) -> Result<Self> {
        let timeouts = block.timeouts()?;
        Ok(Self {
            name: block.name().to_owned(),
            timeouts,
            reclaim: block.parse("reclaim")?.unwrap_or(false),
            queue: block.parse("queue")?.unwrap_or(true),
            sweep_after: block.sweep_after()?,
            is_for_cluster: options.is_for_cluster,
            poll: pace.poll.min(timeouts.heartbeat_interval()),
            closing: CancellationToken::new(),
            shutdown_grace: OnceLock::new(),
            answers: options.answers,
            handover: HandoverPause::new(pace.handover),
            telemetry: Telemetry::new(block.name()),
        })
    }

    /// Notes whether the result of an acquire or a look-up is an answer from the store.
    pub(crate) fn note_answer<T>(&self, result: &Result<T>) {
        if matches!(result, Ok(_) | Err(Error::NotYet { .. } | Error::Full(_))) {
            self.answers.anything.store(true, Relaxed);
        }
    }

    /// Does the same for an acquire, which also shows whether the store has room.
    pub(super) fn note_acquire<T>(&self, result: &Result<T>) {
        self.note_answer(result);
        if result.is_ok() {
            self.answers.with_room.store(true, Relaxed);
        }
    }

    /// Says whether the store has ever answered.
    pub(crate) fn has_answered(&self) -> bool {
        self.answers.anything.load(Relaxed)
    }

    /// Says whether any acquire has ever been granted or refused without an error.
    pub(super) fn has_had_room(&self) -> bool {
        self.answers.with_room.load(Relaxed)
    }

    /// Returns the delays between a waiter's failed tries.
    pub(crate) fn backoff(&self) -> Backoff {
        let longest = self.timeouts.heartbeat_interval().min(LONGEST_BACKOFF);
        Backoff::new(longest / 8, longest)
    }

    /// Reports something that a hand-written lease cannot do.
    pub(crate) fn unsupported(&self, what: &str) -> Error {
        Error::Unsupported(format!("the lease class of block {:?} cannot {what}", self.name).into())
    }

    /// Refuses new acquires, and tells all work to wind down.
    ///
    /// Of `limit`, one operation timeout is kept for the releases, or as little as half of a limit
    /// that is too short for `stop-grace`. The rest is the work's.
    pub(super) fn begin_shutdown(&self, limit: Duration) {
        let least = self.timeouts.stop_grace().min(limit / 2);
        let grace = limit.saturating_sub(self.timeouts.operation_timeout()).max(least);
        self.shutdown_grace.get_or_init(|| (Instant::now(), grace));
        self.closing.cancel();
    }

    /// Resolves when a shutdown has given running work all the time that it can.
    pub(crate) async fn shutdown_grace_over(&self) {
        self.closing.cancelled().await;
        if let Some((start, grace)) = self.shutdown_grace.get() {
            sleep(grace.saturating_sub(start.elapsed())).await;
        }
    }
}
