//! Tells the store's answers from errors, so that no case takes an error for a refusal.

use std::fmt::Debug;
use std::time::Duration;

use lease_core::{Error, LeaseHandle, Result};
use tokio::time::sleep;

use crate::wait::soon;

/// Returns the store's answer, or `None` for a transient error. Panics on any other error.
#[track_caller]
pub(super) fn answer_of(result: Result<bool>) -> Option<bool> {
    match result {
        Ok(answer) => Some(answer),
        Err(error) if error.is_transient() => None,
        Err(error) => panic!("an error that no retry can mend: {error}"),
    }
}

/// Calls `acquire` until the store answers, and returns that answer.
pub(super) async fn acquire_until_answered(lease: &LeaseHandle) -> bool {
    soon("the store answers an acquire", async {
        loop {
            if let Some(answer) = answer_of(lease.acquire().await) {
                return answer;
            }
            sleep(Duration::from_millis(20)).await;
        }
    })
    .await
}

/// Asserts that a call failed with a transient error. `what` is its situation.
#[track_caller]
pub(super) fn assert_transient<T: Debug>(what: &str, result: Result<T>) {
    assert!(result.as_ref().is_err_and(Error::is_transient), "{what} gave {result:?}");
}
