//! A call that has been admitted.

use std::cell::Cell;
use std::task::{Context, Poll, Waker};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::task::JoinHandle;

use crate::transport::CallError;

/// A handler at work on one message. It catches its own panics.
pub(super) type Call<R> = BoxFuture<'static, Result<R, CallError>>;

/// A call that runs to its end, even if this is dropped.
pub(super) enum StartedCall<R> {
    /// It never had to wait, and so cost no task.
    Finished(Result<R, CallError>),
    Spawned(JoinHandle<Result<R, CallError>>),
}

impl<R: Send + 'static> StartedCall<R> {
    /// Polls `call` once, and gives it a task if it has not finished by then.
    pub(super) fn new(mut call: Call<R>) -> Self {
        thread_local! {
            /// Handlers that call handlers must not pile up on one stack.
            static IS_POLLING: Cell<bool> = const { Cell::new(false) };
        }
        if !IS_POLLING.replace(true) {
            let first_poll = call.poll_unpin(&mut Context::from_waker(Waker::noop()));
            IS_POLLING.set(false);
            if let Poll::Ready(result) = first_poll {
                return Self::Finished(result);
            }
        }
        Self::Spawned(tokio::spawn(call))
    }

    /// Waits for the reply.
    pub(super) async fn reply(self) -> Result<R, CallError> {
        match self {
            Self::Finished(result) => result,
            Self::Spawned(task) => task.await.unwrap_or_else(|_| {
                Err(CallError::InDoubt("the runtime has shut down".to_owned()))
            }),
        }
    }
}
