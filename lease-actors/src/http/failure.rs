//! The error responses.

use axum::extract::rejection::{BytesRejection, PathRejection};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::error::ActorError;

const MALFORMED: &str = "ERR_MALFORMED_REQUEST";

/// An error as Dapr's clients read it.
#[derive(Serialize)]
pub(super) struct Failure {
    #[serde(skip)]
    status: StatusCode,
    #[serde(rename = "errorCode")]
    code: &'static str,
    message: String,
    /// The method's own error, if it has returned one.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Box<RawValue>>,
}

impl Failure {
    pub(super) fn new(status: StatusCode, code: &'static str, message: impl ToString) -> Self {
        Self { status, code, message: message.to_string(), error: None }
    }

    fn malformed(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, MALFORMED, message)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let body = serde_json::to_string(&self).expect("strings always serialize");
        (self.status, [(CONTENT_TYPE, "application/json")], body).into_response()
    }
}

impl From<ActorError> for Failure {
    fn from(error: ActorError) -> Self {
        let (status, code) = match error {
            ActorError::Invalid(_) => (StatusCode::BAD_REQUEST, MALFORMED),
            ActorError::UnknownType(_) => (StatusCode::BAD_REQUEST, "ERR_ACTOR_TYPE_UNKNOWN"),
            ActorError::UnknownMethod(_) => (StatusCode::NOT_FOUND, "ERR_ACTOR_METHOD_UNKNOWN"),
            ActorError::Application { message, json } => {
                let failure =
                    Self::new(StatusCode::UNPROCESSABLE_ENTITY, "ERR_ACTOR_APPLICATION", message);
                return Self { error: RawValue::from_string(json).ok(), ..failure };
            }
            ActorError::ReminderExists(_) => {
                (StatusCode::CONFLICT, "ERR_ACTOR_REMINDER_ALREADY_EXISTS")
            }
            ActorError::NotActive(_) => (StatusCode::BAD_REQUEST, "ERR_ACTOR_INSTANCE_MISSING"),
            ActorError::Failed(_) | ActorError::External(_) => {
                (StatusCode::INTERNAL_SERVER_ERROR, "ERR_ACTOR_INVOKE_METHOD")
            }
            ActorError::Busy(_) => (StatusCode::TOO_MANY_REQUESTS, "ERR_ACTOR_BUSY"),
            ActorError::Unavailable(_) => {
                (StatusCode::SERVICE_UNAVAILABLE, "ERR_ACTOR_UNAVAILABLE")
            }
            ActorError::Timeout(_) => (StatusCode::GATEWAY_TIMEOUT, "ERR_ACTOR_TIMEOUT"),
            ActorError::InDoubt(_) => (StatusCode::BAD_GATEWAY, "ERR_ACTOR_IN_DOUBT"),
        };
        Self::new(status, code, error)
    }
}

impl From<PathRejection> for Failure {
    fn from(rejection: PathRejection) -> Self {
        Self::malformed(rejection.body_text())
    }
}

impl From<BytesRejection> for Failure {
    fn from(rejection: BytesRejection) -> Self {
        let message = match rejection.status() {
            StatusCode::PAYLOAD_TOO_LARGE => "the body is over 4 MiB".to_owned(),
            _ => rejection.body_text(),
        };
        Self::new(rejection.status(), MALFORMED, message)
    }
}
