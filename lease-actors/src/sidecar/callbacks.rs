//! The requests by which an application is told to run an actor's code.

use axum::http::{HeaderMap, Method};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::value::RawValue;

use super::application::{AppRequest, Application};
use super::open_requests::ActorKey;
use crate::error::ActorError;
use crate::handler::base64_json;
use crate::http::headers;
use crate::method::to_json;
use crate::reminder::Reminder;
use crate::request::{Data, HttpParts, Invocation, NewTimer};

/// All but the characters that mean nothing in a URL.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

type Built = Result<AppRequest, ActorError>;

/// The body of a timer's or a reminder's callback.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Callback<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    callback: Option<&'a str>,
    due_time: &'a str,
    period: &'a str,
}

/// Checks a name that becomes a segment of the application's URL.
///
/// To encode it is not enough. Servers decode a path before they route it, and the method `remind/x`
/// would then pass for a reminder.
pub(super) fn check_segment(what: &str, name: &str) -> Result<(), ActorError> {
    let is_special = |c: char| c.is_control() || "/\\?#".contains(c);
    if matches!(name, "" | "." | "..") || name.contains(is_special) {
        let rule = "must not be empty, . or .., nor hold / \\ ? # or a control character";
        return Err(ActorError::Invalid(format!("{what} {rule}")));
    }
    Ok(())
}

/// Returns the JSON that a callback has for `data`.
pub(super) fn data_json(data: Data) -> String {
    match data {
        Data::Json(json) => json,
        Data::Bytes { bytes } => base64_json(&bytes),
    }
}

fn path((actor_type, id): &ActorKey, rest: &[&str]) -> Result<String, ActorError> {
    let mut path = "/actors".to_owned();
    for segment in [&**actor_type, id].iter().chain(rest) {
        check_segment("a name", segment)?;
        path.push('/');
        path.extend(utf8_percent_encode(segment, RESERVED));
    }
    Ok(path)
}

impl Application {
    pub(super) fn method_call(&self, actor: &ActorKey, call: Invocation) -> Built {
        let HttpParts { query, headers } = call.http.map(|parts| *parts).unwrap_or_default();
        let mut target = path(actor, &["method", &call.method])?;
        if let Some(query) = query {
            target.extend(["?", &query]);
        }
        self.request(Method::PUT, target, headers::to_http(headers)?, call.argument)
    }

    pub(super) fn timer_call(&self, actor: &ActorKey, name: &str, timer: NewTimer) -> Built {
        let data = data_json(timer.argument);
        let (due_time, period) = timer.schedule.as_written();
        // Data that is absent is empty, and so is no JSON.
        let data = serde_json::from_str(&data).ok();
        let body = Callback { data, callback: Some(&timer.method), due_time, period };
        self.callback(path(actor, &["method", "timer", name])?, &body)
    }

    pub(super) fn reminder_call(&self, actor: &ActorKey, reminder: &Reminder) -> Built {
        let data = Some(&*reminder.data).filter(|data| data.get() != "null");
        // Python's SDK needs both fields, and .NET's cannot read all that they may hold.
        let body = Callback { data, callback: None, due_time: "", period: "" };
        self.callback(path(actor, &["method", "remind", &reminder.name])?, &body)
    }

    pub(super) fn deactivation(&self, actor: &ActorKey) -> Built {
        self.request(Method::DELETE, path(actor, &[])?, HeaderMap::new(), Vec::new())
    }

    fn callback(&self, path: String, body: &Callback) -> Built {
        self.request(Method::PUT, path, HeaderMap::new(), to_json(body)?.into_bytes())
    }
}
