//! The routes under `/v1.0/actors`.

use std::collections::BTreeMap;

use axum::Router;
use axum::extract::{DefaultBodyLimit, FromRequest, FromRequestParts, Path, Request};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::connections::Activity;
use super::failure::Failure;
use crate::client::ActorClient;
use crate::method::{decode, to_json};
use crate::reminder::Reminder;
use crate::request::{Data, Edit, Invocation, NewReminder, NewTimer, Operation};
use crate::schedule::Schedule;
use crate::trace::TraceId;

/// Half of the default `max-message-size`, so that a body is not accepted on one node and too large to
/// be passed on by another.
const MAX_BODY: usize = 2 << 20;

type RouteResult = Result<Response, Failure>;

pub(super) fn all(client: ActorClient) -> Router {
    let under = |rest| format!("/v1.0/actors/{{actor_type}}/{{id}}/{rest}");
    let no_verb = async || {
        Failure::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "ERR_METHOD_NOT_ALLOWED",
            "the route has no such verb",
        )
    };
    Router::new()
        .route("/v1.0/actors/{actor_type}/{id}", get(locate).delete(delete_actor))
        // A HEAD would otherwise be taken for a GET, and run the method.
        .route(
            &under("method/{name}"),
            get(invoke).post(invoke).put(invoke).delete(invoke).head(no_verb),
        )
        .route(&under("state"), get(list_keys).post(write_state).put(write_state))
        .route(&under("state/{name}"), get(read_state))
        .route(&under("reminders"), get(list_reminders))
        .route(
            &under("reminders/{name}"),
            get(read_reminder).post(set_reminder).put(set_reminder).delete(delete_reminder),
        )
        .route(&under("timers/{name}"), post(set_timer).put(set_timer).delete(delete_timer))
        .method_not_allowed_fallback(no_verb)
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .with_state(client)
}

/// The parts of a request.
struct Call {
    /// The client for this request, in its trace.
    client: ActorClient,
    actor_type: String,
    id: String,
    name: String,
    body: String,
}

impl FromRequest<ActorClient> for Call {
    type Rejection = Failure;

    async fn from_request(request: Request, client: &ActorClient) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        struct Names {
            actor_type: String,
            id: String,
            #[serde(default)]
            name: String,
        }
        let (mut parts, body) = request.into_parts();
        let Path(Names { actor_type, id, name }) =
            Path::from_request_parts(&mut parts, client).await?;
        let traceparent = parts.headers.get("traceparent").and_then(|header| header.to_str().ok());
        let mut client = client.clone();
        client.trace = traceparent.and_then(TraceId::from_traceparent);

        let activity = parts.extensions.remove::<Activity>();
        let body = String::from_request(Request::from_parts(parts, body), &()).await?;
        if let Some(activity) = activity {
            activity.set_busy();
        }
        Ok(Self { client, actor_type, id, name, body })
    }
}

impl Call {
    async fn edit(&self, edits: Vec<Edit>) -> RouteResult {
        self.client.edit(&self.actor_type, &self.id, edits).await?;
        Ok(StatusCode::NO_CONTENT.into_response())
    }
}

fn json(body: impl IntoResponse) -> RouteResult {
    Ok(([(CONTENT_TYPE, "application/json")], body).into_response())
}

fn json_text(value: Option<Box<RawValue>>) -> String {
    value.as_deref().map_or("null", RawValue::get).to_owned()
}

async fn invoke(call: Call) -> RouteResult {
    let argument = call.body.into_bytes();
    let operation = Operation::Invoke(Invocation { method: call.name.into(), argument });
    json(call.client.request(&call.actor_type, &call.id, operation).await?.body)
}

async fn locate(call: Call) -> RouteResult {
    let location = call.client.locate(&call.actor_type, &call.id).await?;
    let host = location.host.as_ref();
    let body = serde_json::json!({
        "shard": location.shard.id(),
        "node": host.map(|host| host.id.as_str()),
        "address": host.and_then(|host| host.address.as_deref()),
    });
    json(body.to_string())
}

async fn delete_actor(call: Call) -> RouteResult {
    call.edit(vec![Edit::DeleteActor {}]).await
}

async fn list_keys(call: Call) -> RouteResult {
    json(to_json(&call.client.keys(&call.actor_type, &call.id).await?)?)
}

async fn read_state(call: Call) -> RouteResult {
    let operation = Operation::Read { key: call.name };
    let value = call.client.request(&call.actor_type, &call.id, operation).await?.body;
    if value.is_empty() { Ok(StatusCode::NO_CONTENT.into_response()) } else { json(value) }
}

async fn write_state(call: Call) -> RouteResult {
    #[derive(Deserialize)]
    struct Step {
        operation: Verb,
        request: Item,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "lowercase")]
    enum Verb {
        Upsert,
        Delete,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Item {
        key: String,
        value: Option<Box<RawValue>>,
        metadata: Option<BTreeMap<String, IgnoredAny>>,
    }
    let edit = |Step { operation, request: Item { key, value, metadata } }| {
        if metadata.is_some_and(|metadata| metadata.contains_key("ttlInSeconds")) {
            return Err(Failure::malformed(
                "ttlInSeconds is not supported; a reminder can delete a value",
            ));
        }
        Ok(Edit::Value {
            key,
            value: matches!(operation, Verb::Upsert).then(|| Data::Json(json_text(value))),
            ttl: None,
        })
    };
    let steps: Vec<Step> = serde_json::from_str(&call.body)?;
    call.edit(steps.into_iter().map(edit).collect::<Result<_, _>>()?).await
}

/// The body of a reminder or a timer. A misspelt field would silently run it at once, or only once.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct TimerBody {
    due_time: Option<String>,
    period: Option<String>,
    ttl: Option<String>,
    timezone: Option<String>,
    data: Option<Box<RawValue>>,
    callback: Option<String>,
    /// Dapr's Python client repeats the name.
    #[serde(rename = "reminderName")]
    _name: Option<IgnoredAny>,
}

impl TimerBody {
    fn parse(call: &Call) -> Result<Self, Failure> {
        Ok(decode::<Option<Self>>(call.body.as_bytes())?.unwrap_or_default())
    }

    fn schedule(&self) -> Schedule {
        Schedule::due(self.due_time.as_deref().unwrap_or_default())
            .period(self.period.as_deref().unwrap_or_default())
            .ttl(self.ttl.as_deref().unwrap_or_default())
            .timezone(self.timezone.as_deref().unwrap_or_default())
    }
}

async fn set_reminder(call: Call) -> RouteResult {
    let body = TimerBody::parse(&call)?;
    let schedule = body.schedule();
    let set = Some(NewReminder::new(schedule, json_text(body.data)));
    call.edit(vec![Edit::Reminder { name: call.name.clone(), set }]).await
}

/// A reminder as it was set.
#[derive(Serialize)]
struct ReminderBody<'a> {
    #[serde(flatten)]
    schedule: &'a Schedule,
    data: &'a RawValue,
}

impl<'a> ReminderBody<'a> {
    fn of(reminder: &'a Reminder) -> Self {
        Self { schedule: &reminder.schedule, data: &reminder.data }
    }
}

async fn list_reminders(call: Call) -> RouteResult {
    #[derive(Serialize)]
    #[serde(untagged, rename_all_fields = "camelCase")]
    enum Listed<'a> {
        Readable {
            name: &'a str,
            next_run: Option<String>,
            #[serde(flatten)]
            reminder: ReminderBody<'a>,
        },
        Unreadable {
            name: &'a str,
            error: String,
        },
    }
    let reminders = call.client.reminders(&call.actor_type, &call.id).await?;
    let listed = reminders.iter().map(|(name, reminder)| match reminder {
        Ok(reminder) => {
            let next_run = Timestamp::from_millisecond(reminder.progress.next).ok();
            let next_run = next_run.map(|time| time.to_string());
            Listed::Readable { name, next_run, reminder: ReminderBody::of(reminder) }
        }
        Err(error) => Listed::Unreadable { name, error: error.to_string() },
    });
    json(to_json(&Vec::from_iter(listed))?)
}

async fn read_reminder(call: Call) -> RouteResult {
    let missing = || {
        Failure::new(
            StatusCode::NOT_FOUND,
            "ERR_ACTOR_REMINDER_NOT_FOUND",
            "there is no such reminder",
        )
    };
    let reminder =
        call.client.reminder(&call.actor_type, &call.id, &call.name).await?.ok_or_else(missing)?;
    json(to_json(&ReminderBody::of(&reminder))?)
}

async fn delete_reminder(call: Call) -> RouteResult {
    call.edit(vec![Edit::Reminder { name: call.name.clone(), set: None }]).await
}

async fn set_timer(call: Call) -> RouteResult {
    let body = TimerBody::parse(&call)?;
    let schedule = body.schedule();
    let method =
        body.callback.ok_or_else(|| Failure::malformed("`callback` must name a method"))?;
    let set = Some(NewTimer { schedule, method, argument: Data::Json(json_text(body.data)) });
    call.edit(vec![Edit::Timer { name: call.name.clone(), set }]).await
}

async fn delete_timer(call: Call) -> RouteResult {
    call.edit(vec![Edit::Timer { name: call.name.clone(), set: None }]).await
}
