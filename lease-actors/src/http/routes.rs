//! The routes under `/v1.0/actors`, and `/v1.0/metadata`.

use std::collections::BTreeMap;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, FromRequest, FromRequestParts, Path, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use super::connections::{Activity, Busy};
use super::failure::Failure;
use super::gateway::{Metadata, SharedGateway};
use super::options::MAX_BODY;
use super::{bodies, headers};
use crate::error::ActorError;
use crate::method::to_json;
use crate::reminder::Reminder;
use crate::request::{Edit, HttpParts, Invocation, Operation, Reply, Request};
use crate::schedule::Schedule;

type RouteResult = Result<Response, Failure>;

pub(super) fn all(gateway: SharedGateway) -> Router {
    let no_verb = async || {
        Failure::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "ERR_METHOD_NOT_ALLOWED",
            "the route has no such verb",
        )
    };
    let under_an_actor = [
        // A HEAD would otherwise be taken for a GET, and run the method.
        ("method/{name}", get(invoke).post(invoke).put(invoke).delete(invoke).head(no_verb)),
        ("state", get(list_keys).post(write_state).put(write_state)),
        ("state/{name}", get(read_state)),
        ("reminders", get(list_reminders)),
        (
            "reminders/{name}",
            get(read_reminder).post(set_reminder).put(set_reminder).delete(delete_reminder),
        ),
        ("timers/{name}", post(set_timer).put(set_timer).delete(delete_timer)),
    ];
    let mut router = Router::new()
        .route("/v1.0/metadata", get(metadata))
        // Dapr's Python SDK does not encode a slash in a key.
        .route("/v1.0/actors/{actor_type}/{id}/state/{name}/{*rest}", get(read_state))
        .route("/v1.0/actors/{actor_type}/{id}", get(locate).delete(delete_actor));
    for (rest, verbs) in under_an_actor {
        let path = format!("/v1.0/actors/{{actor_type}}/{{id}}/{rest}");
        // Dapr ignores a slash at the end.
        router = router.route(&path, verbs.clone()).route(&format!("{path}/"), verbs);
    }
    router
        .method_not_allowed_fallback(no_verb)
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .with_state(gateway)
}

/// The parts of a request.
struct Call {
    gateway: SharedGateway,
    actor_type: String,
    id: String,
    name: String,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
    _busy: Option<Busy>,
}

impl FromRequest<SharedGateway> for Call {
    type Rejection = Failure;

    async fn from_request(
        request: axum::extract::Request,
        gateway: &SharedGateway,
    ) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        struct Names {
            actor_type: String,
            id: String,
            #[serde(default)]
            name: String,
            rest: Option<String>,
        }
        let (mut parts, body) = request.into_parts();
        let Path(Names { actor_type, id, mut name, rest }) =
            Path::from_request_parts(&mut parts, gateway).await?;
        if let Some(rest) = rest {
            name = format!("{name}/{rest}");
        }
        let uri = std::mem::take(&mut parts.uri);
        let headers = std::mem::take(&mut parts.headers);
        let activity = parts.extensions.remove::<Activity>();
        let body =
            Bytes::from_request(axum::extract::Request::from_parts(parts, body), &()).await?;
        let _busy = activity.map(Activity::start_request);
        Ok(Self { gateway: gateway.clone(), actor_type, id, name, uri, headers, body, _busy })
    }
}

impl Call {
    async fn send(&self, operation: Operation) -> Reply {
        let request = Request::new(&self.actor_type, operation, headers::trace_of(&self.headers));
        self.gateway.send(&self.id, request).await
    }

    async fn edit(&self, edits: Vec<Edit>) -> RouteResult {
        self.send(Operation::Edit { edits }).await?;
        Ok(StatusCode::NO_CONTENT.into_response())
    }
}

fn json(body: impl IntoResponse) -> RouteResult {
    Ok(([(CONTENT_TYPE, "application/json")], body).into_response())
}

async fn metadata(State(gateway): State<SharedGateway>) -> RouteResult {
    let metadata = Metadata::of(&*gateway);
    let types = metadata.active_actors.iter();
    let actors = Vec::from_iter(types.map(|(name, count)| json!({"type": name, "count": count})));
    let body = json!({
        "id": metadata.app_id,
        "runtimeVersion": Metadata::VERSION,
        "enabledFeatures": Metadata::FEATURES,
        "actors": actors,
        "components": [],
        "extended": {},
        "actorRuntime": {
            "runtimeStatus": "RUNNING",
            "activeActors": actors,
            "hostReady": metadata.is_ready,
            "placement": metadata.placement(),
        },
    });
    json(body.to_string())
}

async fn invoke(mut call: Call) -> RouteResult {
    let query = call.uri.query().map(String::from);
    let invocation = Invocation {
        method: std::mem::take(&mut call.name).into(),
        argument: std::mem::take(&mut call.body).into(),
        http: Some(Box::new(HttpParts { query, headers: headers::from_http(&call.headers) })),
    };
    let reply = call.send(Operation::Invoke(invocation)).await?;
    // An actor in Rust replies with JSON, and has no headers.
    if reply.headers.is_empty() {
        return json(reply.body);
    }
    let mut response = Response::new(reply.body.into());
    *response.headers_mut() = headers::to_http(reply.headers)?;
    Ok(response)
}

async fn locate(call: Call) -> RouteResult {
    let location = call.gateway.client().locate(&call.actor_type, &call.id).await?;
    let host = location.host.as_ref();
    let body = json!({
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
    json(call.send(Operation::ListKeys {}).await?.body)
}

async fn read_state(call: Call) -> RouteResult {
    let value = call.send(Operation::Read { key: call.name.clone() }).await?;
    if value.body.is_empty() {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    json((headers::to_http(value.headers)?, value.body))
}

async fn write_state(call: Call) -> RouteResult {
    call.edit(bodies::transaction(&call.body)?).await
}

async fn set_reminder(call: Call) -> RouteResult {
    let set = Some(bodies::reminder(&call.body)?);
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
    let reminders: BTreeMap<String, Result<Reminder, ActorError>> =
        call.send(Operation::ListReminders {}).await?.decode()?;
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
    #[derive(Serialize)]
    struct Found<'a> {
        #[serde(rename = "actorID")]
        id: &'a str,
        #[serde(rename = "actorType")]
        actor_type: &'a str,
        #[serde(flatten)]
        reminder: ReminderBody<'a>,
    }
    let read = Operation::ReadReminder { name: call.name.clone() };
    let Some(reminder) = call.send(read).await?.decode::<Option<Reminder>>()? else {
        let code = "ERR_ACTOR_REMINDER_NOT_FOUND";
        return Err(Failure::new(StatusCode::NOT_FOUND, code, "there is no such reminder"));
    };
    let reminder = ReminderBody::of(&reminder);
    json(to_json(&Found { id: &call.id, actor_type: &call.actor_type, reminder })?)
}

async fn delete_reminder(call: Call) -> RouteResult {
    call.edit(vec![Edit::Reminder { name: call.name.clone(), set: None }]).await
}

async fn set_timer(call: Call) -> RouteResult {
    let set = Some(bodies::timer(&call.body)?);
    call.edit(vec![Edit::Timer { name: call.name.clone(), set }]).await
}

async fn delete_timer(call: Call) -> RouteResult {
    call.edit(vec![Edit::Timer { name: call.name.clone(), set: None }]).await
}
