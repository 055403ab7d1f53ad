//! The span, the metrics and the warning of one turn.

use std::pin::{Pin, pin};
use std::time::Duration;

use futures_util::future::poll_immediate;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::Instrument;

use super::cell::ActorCell;
use crate::error::ActorError;
use crate::request::Caller;
use crate::trace::span;

/// What one turn is for, and where its time has gone.
pub(super) struct TurnRecord<'a> {
    /// A method's name, or a word such as `reminder`.
    operation: &'a str,
    pub(super) caller: Caller,
    /// Whether a move of the shard waits for it.
    pub(super) delays_move: bool,
    pub(super) queued: Mutex<Duration>,
    pub(super) committing: Mutex<Duration>,
}

impl<'a> TurnRecord<'a> {
    pub(super) fn new(operation: &'a str, caller: Caller) -> Self {
        Self {
            operation,
            caller,
            delays_move: true,
            queued: Mutex::default(),
            committing: Mutex::default(),
        }
    }
}

/// Reports a turn whose future is dropped, because its shard was aborted.
struct ReportIfDropped<'a> {
    cell: &'a ActorCell,
    record: &'a TurnRecord<'a>,
    started: Instant,
    is_armed: bool,
}

impl Drop for ReportIfDropped<'_> {
    fn drop(&mut self) {
        if self.is_armed {
            let error = ActorError::Unavailable("its shard was stopped".to_owned());
            self.cell.report(self.record, self.started.elapsed(), Some(&error));
        }
    }
}

impl ActorCell {
    /// Runs `turn`, which is all from the wait in the mailbox to the commit, and reports on it.
    ///
    /// It takes the future pinned, since pinning it here would store it a second time.
    pub(super) async fn observe<T>(
        &self,
        record: &TurnRecord<'_>,
        turn: Pin<&mut impl Future<Output = Result<T, ActorError>>>,
    ) -> Result<T, ActorError> {
        let span = span!(
            "turn",
            actor_type = &*self.hosted.name,
            actor_id = &*self.id,
            operation = record.operation,
            trace_id = %record.caller.trace,
        );
        let started = Instant::now();
        let mut turn = pin!(turn.instrument(span));
        let result = match poll_immediate(&mut turn).await {
            Some(result) => result,
            None => {
                // An application says itself how long a move waits for its calls.
                let delays_move = record.delays_move && !self.is_external();
                let _protected = delays_move.then(|| self.shard.job.protect_from_move());
                let mut report_if_dropped =
                    ReportIfDropped { cell: self, record, started, is_armed: true };
                let result = turn.as_mut().await;
                report_if_dropped.is_armed = false;
                result
            }
        };
        turn.span().in_scope(|| self.report(record, started.elapsed(), result.as_ref().err()));
        result
    }

    fn report(&self, record: &TurnRecord<'_>, took: Duration, error: Option<&ActorError>) {
        let metrics = &self.shard.group.metrics;
        metrics.turn_duration.record(took);
        let failure = match error {
            None => {
                metrics.turns_ok.increment(1);
                None
            }
            // That is an answer, and no fault of the node's.
            Some(ActorError::Application { .. }) => {
                metrics.turns_rejected.increment(1);
                None
            }
            Some(error) => {
                metrics.turns_failed.increment(1);
                Some(error)
            }
        };
        if failure.is_none() && took < self.hosted.settings.slow_turn {
            return;
        }

        let queued = *record.queued.lock();
        let committing = *record.committing.lock();
        let running = took.saturating_sub(queued + committing);
        let what = match failure {
            Some(error) => format!("failed: {}", error.to_string().replace(char::is_control, " ")),
            None => "was slow".to_owned(),
        };
        let trace_id = record.caller.trace;
        let operation = record.operation;
        let message = format!("the turn {operation:?} of {self} {what}");
        tracing::warn!(?queued, ?running, ?committing, %trace_id, "{message}");
    }
}
