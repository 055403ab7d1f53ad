//! A call that has been admitted.

use std::cell::Cell;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::future::{BoxFuture, Either, ready};
use futures_util::{FutureExt, TryFutureExt};

use super::CallError;

/// A handler at work on one message. It catches its own panics.
pub(crate) type Call<R> = BoxFuture<'static, Result<R, CallError>>;

/// Starts `call`, which goes on if the returned future is dropped.
///
/// Its first step is taken here, so one that never waits costs no task. It gives `Left` for that.
pub(crate) fn run_to_end<R: Send + 'static>(
    mut call: Call<R>,
) -> Either<impl Future<Output = Result<R, CallError>>, impl Future<Output = Result<R, CallError>>>
{
    thread_local! {
        /// Handlers that call handlers must not pile up on one stack.
        static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    }
    if !IS_INSIDE.replace(true) {
        let first_step = call.poll_unpin(&mut Context::from_waker(Waker::noop()));
        IS_INSIDE.set(false);
        if let Poll::Ready(result) = first_step {
            return Either::Left(ready(result));
        }
    }
    let ended = |_| Err(CallError::InDoubt("the runtime has shut down".to_owned()));
    Either::Right(tokio::spawn(call).unwrap_or_else(ended))
}

/// Room for so many calls, and no queue.
pub(crate) struct Limit {
    /// Each call that has room holds a clone, so the count of references is the count of calls.
    room: Arc<()>,
    calls: usize,
    refusal: String,
}

/// One call's part of a [`Limit`].
pub(crate) struct Room(#[expect(dead_code, reason = "it only counts")] Arc<()>);

impl Limit {
    pub(crate) fn new(calls: usize, doing: &str, key: &str) -> Self {
        Self {
            room: Arc::new(()),
            calls,
            refusal: format!("{calls} calls are already {doing} (`{key}`)"),
        }
    }

    pub(crate) fn enter(&self) -> Result<Room, CallError> {
        let room = Room(Arc::clone(&self.room));
        match Arc::strong_count(&self.room) - 1 > self.calls {
            true => Err(CallError::Busy(self.refusal.clone())),
            false => Ok(room),
        }
    }
}
