//! The routes under `/v1.0/actors`.

use std::collections::BTreeMap;

use axum::Router;
use axum::extract::{DefaultBodyLimit, FromRequest, FromRequestParts, Path, Request, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::failure::Failure;
use crate::client::ActorClient;
use crate::method::{decode, to_json};
use crate::request::{Edit, NewReminder, NewTimer, Operation};
use crate::schedule::Schedule;

/// Half of the default `max-message-size`, so that a body is not accepted on one node and too large to
/// be passed on by another.
const MAX_BODY: usize = 2 << 20;

type RouteResult = Result<Response, Failure>;

pub(super) fn all(client: ActorClient) -> Router {
    let under = |rest| format!("/v1.0/actors/{{actor_type}}/{{id}}/{rest}");
    let no_route =
        async || Failure::new(StatusCode::NOT_FOUND, "ERR_NOT_FOUND", "there is no such route");
    let no_verb = async || {
        Failure::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "ERR_METHOD_NOT_ALLOWED",
            "the route has no such verb",
        )
    };
    Router::new()
        // A HEAD would otherwise be taken for a GET, and run the method.
        .route(
            &under("method/{name}"),
            get(invoke).post(invoke).put(invoke).delete(invoke).head(no_verb),
        )
        .route(&under("state"), post(write_state).put(write_state))
        .route(&under("state/{name}"), get(read_state))
        .route(
            &under("reminders/{name}"),
            get(read_reminder).post(set_reminder).put(set_reminder).delete(delete_reminder),
        )
        .route(&under("timers/{name}"), post(set_timer).put(set_timer).delete(delete_timer))
        .fallback(no_route)
        .method_not_allowed_fallback(no_verb)
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .with_state(client)
}

/// The parts of a request.
#[derive(Deserialize)]
struct Call {
    actor_type: String,
    id: String,
    #[serde(default)]
    name: String,
    #[serde(skip)]
    body: String,
}

impl<S: Send + Sync> FromRequest<S> for Call {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Result<Self, Failure> {
        let (mut parts, body) = request.into_parts();
        let Path(call) = Path::<Self>::from_request_parts(&mut parts, state).await?;
        let body = String::from_request(Request::from_parts(parts, body), state).await?;
        Ok(Self { body, ..call })
    }
}

impl Call {
    async fn edit(&self, client: &ActorClient, edits: Vec<Edit>) -> RouteResult {
        client.edit(&self.actor_type, &self.id, edits).await?;
        Ok(StatusCode::NO_CONTENT.into_response())
    }
}

fn json(body: impl IntoResponse) -> RouteResult {
    Ok(([(CONTENT_TYPE, "application/json")], body).into_response())
}

fn json_text(value: Option<Box<RawValue>>) -> String {
    value.as_deref().map_or("null", RawValue::get).to_owned()
}

async fn invoke(State(client): State<ActorClient>, call: Call) -> RouteResult {
    let operation = Operation::Invoke { method: call.name.into(), argument: call.body };
    json(client.request(&call.actor_type, &call.id, operation).await?.body)
}

async fn read_state(State(client): State<ActorClient>, call: Call) -> RouteResult {
    let operation = Operation::Read { key: call.name };
    let value = client.request(&call.actor_type, &call.id, operation).await?.body;
    if value.is_empty() { Ok(StatusCode::NO_CONTENT.into_response()) } else { json(value) }
}

async fn write_state(State(client): State<ActorClient>, call: Call) -> RouteResult {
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
        Ok(Edit::Value { key, value: matches!(operation, Verb::Upsert).then(|| json_text(value)) })
    };
    let steps: Vec<Step> = serde_json::from_str(&call.body)?;
    call.edit(&client, steps.into_iter().map(edit).collect::<Result<_, _>>()?).await
}

/// The body of a reminder or a timer. A misspelt field would silently run it at once, or only once.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct TimerBody {
    due_time: Option<String>,
    period: Option<String>,
    ttl: Option<String>,
    data: Option<Box<RawValue>>,
    callback: Option<String>,
    /// Dapr's Python client repeats the name.
    #[serde(rename = "reminderName")]
    _name: Option<IgnoredAny>,
}

impl TimerBody {
    fn parse(call: &Call) -> Result<Self, Failure> {
        Ok(decode::<Option<Self>>(&call.body)?.unwrap_or_default())
    }

    fn schedule(&self) -> Schedule {
        Schedule::due(self.due_time.as_deref().unwrap_or_default())
            .period(self.period.as_deref().unwrap_or_default())
            .ttl(self.ttl.as_deref().unwrap_or_default())
    }
}

async fn set_reminder(State(client): State<ActorClient>, call: Call) -> RouteResult {
    let body = TimerBody::parse(&call)?;
    let schedule = body.schedule();
    let set = Some(NewReminder { schedule, data: json_text(body.data) });
    call.edit(&client, vec![Edit::Reminder { name: call.name.clone(), set }]).await
}

async fn read_reminder(State(client): State<ActorClient>, call: Call) -> RouteResult {
    #[derive(Serialize)]
    struct ReminderBody<'a> {
        #[serde(flatten)]
        schedule: &'a Schedule,
        data: &'a RawValue,
    }
    let missing = || {
        Failure::new(
            StatusCode::NOT_FOUND,
            "ERR_ACTOR_REMINDER_NOT_FOUND",
            "there is no such reminder",
        )
    };
    let reminder =
        client.reminder(&call.actor_type, &call.id, &call.name).await?.ok_or_else(missing)?;
    json(to_json(&ReminderBody { schedule: &reminder.schedule, data: &reminder.data })?)
}

async fn delete_reminder(State(client): State<ActorClient>, call: Call) -> RouteResult {
    call.edit(&client, vec![Edit::Reminder { name: call.name.clone(), set: None }]).await
}

async fn set_timer(State(client): State<ActorClient>, call: Call) -> RouteResult {
    let body = TimerBody::parse(&call)?;
    let schedule = body.schedule();
    let method =
        body.callback.ok_or_else(|| Failure::malformed("`callback` must name a method"))?;
    let set = Some(NewTimer { schedule, method, argument: json_text(body.data) });
    call.edit(&client, vec![Edit::Timer { name: call.name.clone(), set }]).await
}

async fn delete_timer(State(client): State<ActorClient>, call: Call) -> RouteResult {
    call.edit(&client, vec![Edit::Timer { name: call.name.clone(), set: None }]).await
}
