//! What two nodes must agree on, also when they run different releases.

use bytes::Bytes;
use hyper::StatusCode;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::calls::CallError;

/// A connection's greeting goes here, and each route is below it.
pub(super) const ORIGIN: &str = "http://node/";

/// The greeting's header with a digest of the id of the node that it is meant for.
pub(super) const NODE: &str = "leasehold-node";

/// Deeper messages could overflow the stack.
const MAX_DEPTH: usize = 128;

pub(super) fn encode(message: &impl Serialize, limit: usize) -> Result<Bytes, CallError> {
    let unwritable = |error| CallError::Refused(format!("the message cannot be written: {error}"));
    let bytes = rmp_serde::to_vec_named(message).map_err(unwritable)?;
    if bytes.len() > limit {
        return Err(too_large(limit));
    }
    Ok(bytes.into())
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, rmp_serde::decode::Error> {
    // The library does not count the depth of enums, except when it skips them.
    let mut reader = rmp_serde::Deserializer::from_read_ref(bytes);
    reader.set_max_depth(MAX_DEPTH);
    IgnoredAny::deserialize(&mut reader)?;
    rmp_serde::from_slice(bytes)
}

pub(super) fn too_large(limit: usize) -> CallError {
    CallError::TooLarge(format!("the message is over {limit} bytes (`max-message-size`)"))
}

/// The body of a failure.
pub(super) fn reason(error: &CallError) -> &str {
    use CallError::*;
    match error {
        Busy(why) | NoHost(why) | TooLarge(why) | Refused(why) | InDoubt(why) => why,
        Timeout => "time ran out",
    }
}

pub(super) fn status(error: &CallError) -> StatusCode {
    match error {
        CallError::Busy(_) => StatusCode::TOO_MANY_REQUESTS,
        CallError::NoHost(_) => StatusCode::MISDIRECTED_REQUEST,
        CallError::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
        CallError::Refused(_) => StatusCode::FORBIDDEN,
        CallError::Timeout | CallError::InDoubt(_) => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

pub(super) fn error(status: StatusCode, body: &[u8]) -> CallError {
    let kind = match status {
        StatusCode::TOO_MANY_REQUESTS => CallError::Busy,
        StatusCode::MISDIRECTED_REQUEST => CallError::NoHost,
        StatusCode::PAYLOAD_TOO_LARGE => CallError::TooLarge,
        StatusCode::FORBIDDEN => CallError::Refused,
        _ => CallError::InDoubt,
    };
    kind(String::from_utf8_lossy(body).replace(char::is_control, " "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deep_message_is_refused() {
        #[derive(Deserialize)]
        enum Formula {
            Not(#[expect(dead_code)] Box<Formula>),
        }
        let error = decode::<Formula>(&b"\x81\xa3Not".repeat(500_000)).err().unwrap();
        assert!(error.to_string().contains("depth"), "{error}");
    }
}
