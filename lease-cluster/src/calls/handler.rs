//! The code that answers the calls for one lease on this node.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::task::TaskTracker;

use super::chain::{CURRENT_CALL, CallChain, CallState, HandlerState};
use super::running::Call;
use crate::transport::{CallError, Message};

type MakeCall<M, R> = dyn Fn(M, CallChain, OwnedSemaphorePermit) -> Call<R> + Send + Sync;

/// The user's handler, bound to the job that holds the lease.
pub(super) struct LocalHandler<M, R> {
    pub(super) state: Arc<HandlerState>,
    make_call: Box<MakeCall<M, R>>,
}

impl<M: Message, R: Message> LocalHandler<M, R> {
    /// Wraps `handle`. Each call counts in `in_flight` until it has ended.
    pub(super) fn new<F>(
        state: Arc<HandlerState>,
        in_flight: TaskTracker,
        handle: impl Fn(M) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = R> + Send + 'static,
    {
        let handle = Arc::new(handle);
        let handler = Arc::clone(&state);
        let make_call = move |message, chain, permit| {
            let handle = Arc::clone(&handle);
            let tracked = in_flight.token();
            let work = async move {
                let _permit = permit;
                let _tracked = tracked;
                CURRENT_CALL.with(|call| call.mark_started());
                handle(message).await
            };
            let call = CallState::new(&handler, chain);
            let work = AssertUnwindSafe(CURRENT_CALL.scope(Arc::clone(&call), work)).catch_unwind();
            let into_reply = move |outcome| match outcome {
                Some(Ok(reply)) => Ok(reply),
                Some(Err(_panic)) => Err(CallError::panicked()),
                None => Err(call.stopped_error()),
            };
            handler.job.while_held(work).map(into_reply).boxed()
        };
        Self { state, make_call: Box::new(make_call) }
    }

    /// Returns the call for `message`, not yet polled.
    pub(super) fn call(
        &self,
        message: M,
        chain: CallChain,
        permit: OwnedSemaphorePermit,
    ) -> Call<R> {
        (self.make_call)(message, chain, permit)
    }
}
