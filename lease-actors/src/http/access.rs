//! Who may use the API.
//!
//! Without a token it serves the programs of this machine. But any web page can make a browser send
//! a request to loopback, so such requests must be told apart.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{HOST, ORIGIN, REFERER};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use lease_core::Error;
use lease_core::backend::{Address, Secret};
use subtle::ConstantTimeEq;

use super::failure::Failure;
use super::headers::TOKEN;

pub(crate) const WRONG_TOKEN: &str = "the header dapr-api-token is missing or wrong";

/// Passes a request on, or answers 401.
pub(super) async fn admit(
    State(token): State<Option<Arc<str>>>,
    request: Request,
    next: Next,
) -> Result<Response, Failure> {
    match refusal(token.as_deref(), &request) {
        Some(why) => Err(Failure::new(StatusCode::UNAUTHORIZED, "ERR_UNAUTHORIZED", why)),
        None => Ok(next.run(request).await),
    }
}

/// Says why a request may not use the API, if it may not.
pub(super) fn refusal(token: Option<&str>, request: &Request) -> Option<&'static str> {
    match token {
        Some(token) if !has_token(request.headers(), token) => Some(WRONG_TOKEN),
        None if !names_loopback(request) => Some(
            "the header Host must be localhost or a loopback address, unless the API has a token",
        ),
        None if is_from_a_web_page(request.headers()) => {
            Some("a web page may call only if the API has a token")
        }
        _ => None,
    }
}

/// Reads the token of a server on `listen`. Only one on loopback may have none.
pub(crate) fn token_for(
    listen: SocketAddr,
    token: Option<&Secret>,
) -> lease_core::Result<Option<Arc<str>>> {
    if token.is_none() && !listen.ip().to_canonical().is_loopback() {
        let problem = format!("{listen} is not loopback, so the API's `token` must be set");
        return Err(Error::Config(problem.into()));
    }
    token.map(read_token).transpose()
}

/// Reads a token, which must not be empty.
pub(super) fn read_token(token: &Secret) -> lease_core::Result<Arc<str>> {
    match token.reveal()?.trim() {
        "" => Err(Error::Config("the API's `token` is empty".into())),
        token => Ok(token.into()),
    }
}

pub(crate) fn has_token(headers: &HeaderMap, token: &str) -> bool {
    let given = headers.get(TOKEN);
    given.is_some_and(|given| given.as_bytes().ct_eq(token.as_bytes()).into())
}

/// Checks every host that the request names. A browser always names one.
///
/// A page can point its own name at 127.0.0.1 (DNS rebinding), and then only that name shows it.
fn names_loopback(request: &Request) -> bool {
    let mut in_headers = request.headers().get_all(HOST).iter();
    let in_target = request.uri().authority();
    in_headers.all(|host| host.to_str().is_ok_and(is_loopback))
        && in_target.is_none_or(|host| is_loopback(host.as_str()))
}

fn is_loopback(host_and_port: &str) -> bool {
    Address::parse(host_and_port, 0).is_some_and(|address| address.is_loopback())
}

fn is_from_a_web_page(headers: &HeaderMap) -> bool {
    headers.contains_key(ORIGIN)
        || headers.contains_key(REFERER)
        // `none` is an address that the user has typed.
        || headers.get_all("sec-fetch-site").iter().any(|site| site != "none")
        // Nobody has asked for a prefetch, whichever site it names.
        || headers.contains_key("sec-purpose")
}
