//! The bodies of requests for state, reminders and timers.

use super::go_json::{self, Object};
use super::options::{TTL_KEY, constant_policy, drop_policy, parse_ttl, unknown_operation};
use crate::duration::parse_duration;
use crate::error::ActorError;
use crate::reminder::FailurePolicy;
use crate::request::{Data, Edit, NewReminder, NewTimer};
use crate::schedule::Schedule;

pub(super) fn transaction(body: &[u8]) -> Result<Vec<Edit>, ActorError> {
    let body = String::from_utf8_lossy(body);
    go_json::parse::<Vec<Object>>(&body)?.iter().map(step).collect()
}

fn step(step: &Object) -> Result<Edit, ActorError> {
    let request: Object = step.get("request")?.unwrap_or_default();
    let key = request.text("key")?;
    match step.text("operation")?.as_str() {
        "upsert" => {
            let value = Data::Json(request.raw("value").unwrap_or("null").to_owned());
            let metadata: Object = request.get("metadata")?.unwrap_or_default();
            Ok(Edit::Value {
                key,
                value: Some(value),
                ttl: parse_ttl(&number(&metadata, TTL_KEY)?)?,
            })
        }
        "delete" => Ok(Edit::Value { key, value: None, ttl: None }),
        other => Err(unknown_operation(other)),
    }
}

/// Returns the text of a number, which may be written as a string.
fn number(object: &Object, name: &str) -> Result<String, ActorError> {
    match object.get::<i64>(name) {
        Ok(number) => Ok(number.map(|number| number.to_string()).unwrap_or_default()),
        Err(_) => object.text(name),
    }
}

pub(super) fn reminder(body: &[u8]) -> Result<NewReminder, ActorError> {
    let body = String::from_utf8_lossy(body);
    let body = object_or_nothing(&body)?;
    let policy = body.get("failurePolicy")?.or(body.get("failure_policy")?);
    Ok(NewReminder {
        schedule: schedule(&body)?,
        data: Data::Json(body.raw("data").unwrap_or("null").to_owned()),
        must_be_new: body.get("overwrite")? == Some(false),
        failure_policy: failure_policy(&policy.unwrap_or_default())?,
    })
}

pub(super) fn timer(body: &[u8]) -> Result<NewTimer, ActorError> {
    let body = String::from_utf8_lossy(body);
    let body = object_or_nothing(&body)?;
    Ok(NewTimer {
        schedule: schedule(&body)?,
        method: body.text("callback")?,
        argument: Data::Json(body.raw("data").unwrap_or_default().to_owned()),
    })
}

fn object_or_nothing(body: &str) -> Result<Object<'_>, ActorError> {
    if body.is_empty() { Ok(Object::default()) } else { go_json::parse(body) }
}

fn schedule(body: &Object) -> Result<Schedule, ActorError> {
    Ok(Schedule::due(body.text("dueTime")?)
        .period(body.text("period")?)
        .ttl(body.text("ttl")?)
        .timezone(body.text("timezone")?))
}

/// Reads a policy. Its fields have the two spellings of Protocol Buffers' JSON.
fn failure_policy(policy: &Object) -> Result<Option<FailurePolicy>, ActorError> {
    let Some(constant) = policy.get::<Object>("constant")? else {
        return Ok(policy.get::<Object>("drop")?.map(|_| drop_policy()));
    };
    let invalid =
        |name: &str| ActorError::Invalid(format!("the failure policy has a bad `{name}`"));
    let interval = match constant.text("interval")?.as_str() {
        "" => None,
        text => Some(parse_duration(text).ok_or_else(|| invalid("interval"))?),
    };
    let name = if constant.raw("max_retries").is_some() { "max_retries" } else { "maxRetries" };
    let max_retries = match number(&constant, name)?.as_str() {
        "" => None,
        text => Some(text.parse().map_err(|_| invalid(name))?),
    };
    Ok(Some(constant_policy(interval, max_retries)))
}
