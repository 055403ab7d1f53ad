//! What two nodes must agree on, also when they run different releases.
//!
//! A connection opens with a handshake, in which both sides name their protocol. A call is then a
//! POST of MessagePack to its route, and the status says whether it ran. Structs travel with their
//! field names, and unknown fields and headers are ignored, so a later release can add some.

use std::time::Duration;

use bytes::Bytes;
use hyper::{HeaderMap, StatusCode};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::error::CallError;

/// A connection's handshake goes here, and each route is below it.
pub(super) const ORIGIN: &str = "http://node/";

/// The handshake's header with a digest of the id of the node that it is meant for.
pub(super) const NODE_HEADER: &str = "leasehold-node";

/// The header in which each side of a handshake names its protocol.
pub(super) const PROTOCOL_HEADER: &str = "leasehold-protocol";

/// The protocol of this release. Release 0.1 has protocol 1, and sends no header.
pub(super) const PROTOCOL: &str = "2";

/// A silent connection is pinged after this long, and closed after as long again.
pub(super) const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// Deeper messages could overflow the stack.
const MAX_DEPTH: usize = 128;

/// What can be sent and replied: any owned serde type. It travels as MessagePack with field names.
pub trait Message: Serialize + DeserializeOwned + Send + 'static {}

impl<T: Serialize + DeserializeOwned + Send + 'static> Message for T {}

/// Checks that the other side of a handshake speaks this release's protocol.
pub(super) fn check_protocol(headers: &HeaderMap) -> Result<(), CallError> {
    let theirs = match headers.get(PROTOCOL_HEADER) {
        Some(header) => header.to_str().ok().and_then(|text| text.parse::<u32>().ok()),
        None => Some(1),
    };
    let theirs = theirs.map_or("unknown".to_owned(), |number| number.to_string());
    if theirs == PROTOCOL {
        return Ok(());
    }
    Err(CallError::Refused(format!(
        "the two nodes run releases of Leasehold that cannot share a cluster (protocols {theirs} \
         and {PROTOCOL}); stop all nodes of the older release before you start the newer"
    )))
}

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

pub(super) fn status(error: &CallError) -> StatusCode {
    match error {
        CallError::Busy(_) => StatusCode::TOO_MANY_REQUESTS,
        CallError::NoHost(_) => StatusCode::MISDIRECTED_REQUEST,
        CallError::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
        CallError::Refused(_) => StatusCode::FORBIDDEN,
        CallError::Timeout | CallError::InDoubt(_) => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// Reads the response for a failure.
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
    fn statuses_are_pinned_and_an_unknown_one_is_in_doubt() {
        let why = || "why".to_owned();
        for (code, failure) in [
            (429, CallError::Busy(why())),
            (421, CallError::NoHost(why())),
            (413, CallError::TooLarge(why())),
            (403, CallError::Refused(why())),
            (500, CallError::InDoubt(why())),
        ] {
            assert_eq!(status(&failure), code);
            assert_eq!(error(status(&failure), b"why"), failure);
        }
        assert!(error(StatusCode::IM_A_TEAPOT, b"").may_have_run());
    }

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
