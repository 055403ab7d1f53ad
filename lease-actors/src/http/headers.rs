//! The headers that pass between a caller and an actor.

use axum::http::header::CONNECTION;
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use serde_bytes::ByteBuf;

use crate::error::ActorError;
use crate::request::Headers;
use crate::trace::TraceId;

pub(crate) const TOKEN: HeaderName = HeaderName::from_static("dapr-api-token");

/// Says whether a header is about one connection, and so is never passed on.
fn is_hop_by_hop(name: &HeaderName) -> bool {
    let names = [
        "connection",
        "content-length",
        "expect",
        "host",
        "http2-settings",
        "keep-alive",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    ];
    name == TOKEN || names.contains(&name.as_str())
}

/// Returns the headers to pass on.
pub(crate) fn from_http(headers: &HeaderMap) -> Headers {
    let lists = headers.get_all(CONNECTION).iter().filter_map(|list| list.to_str().ok());
    let named: Vec<_> = lists.flat_map(|list| list.split(',')).map(str::trim).collect();
    let is_passed_on = |name: &HeaderName| {
        !is_hop_by_hop(name) && !named.iter().any(|it| it.eq_ignore_ascii_case(name.as_str()))
    };
    let passed = headers.iter().filter(|(name, _)| is_passed_on(name));
    passed.map(|(name, value)| (name.to_string(), ByteBuf::from(value.as_bytes()))).collect()
}

/// Returns the headers to send.
pub(crate) fn to_http(headers: Headers) -> Result<HeaderMap, ActorError> {
    let mut map = HeaderMap::new();
    for (name, value) in headers {
        let invalid = || ActorError::Invalid(format!("the header {name:?} cannot be sent"));
        let name = HeaderName::try_from(&name).map_err(|_| invalid())?;
        let value = HeaderValue::try_from(value.into_vec()).map_err(|_| invalid())?;
        if !is_hop_by_hop(&name) {
            map.try_append(name, value).map_err(|_| invalid())?;
        }
    }
    Ok(map)
}

/// Returns the trace that a request names, or else a new one.
pub(crate) fn trace_of(headers: &HeaderMap) -> TraceId {
    let traceparent = headers.get("traceparent").and_then(|header| header.to_str().ok());
    traceparent.and_then(TraceId::from_traceparent).unwrap_or_else(TraceId::random)
}
