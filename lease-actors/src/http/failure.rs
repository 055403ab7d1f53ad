//! The error responses.

use axum::extract::rejection::{PathRejection, StringRejection};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};

use crate::error::ActorError;

const MALFORMED: &str = "ERR_MALFORMED_REQUEST";

/// An error as Dapr's clients read it.
pub(super) struct Failure {
    status: StatusCode,
    code: &'static str,
    message: String,
}

impl Failure {
    pub(super) fn new(status: StatusCode, code: &'static str, message: impl ToString) -> Self {
        Self { status, code, message: message.to_string() }
    }

    pub(super) fn malformed(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, MALFORMED, message)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let body = serde_json::json!({ "errorCode": self.code, "message": self.message });
        (self.status, [(CONTENT_TYPE, "application/json")], body.to_string()).into_response()
    }
}

impl From<ActorError> for Failure {
    fn from(error: ActorError) -> Self {
        let (status, code) = match error {
            ActorError::Invalid(_) => (StatusCode::BAD_REQUEST, MALFORMED),
            ActorError::UnknownType(_) => (StatusCode::BAD_REQUEST, "ERR_ACTOR_TYPE_UNKNOWN"),
            ActorError::UnknownMethod(_) => (StatusCode::NOT_FOUND, "ERR_ACTOR_METHOD_UNKNOWN"),
            ActorError::Failed(_) => (StatusCode::INTERNAL_SERVER_ERROR, "ERR_ACTOR_INVOKE_METHOD"),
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

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        Self::malformed(format!("the body is not valid: {error}"))
    }
}

impl From<PathRejection> for Failure {
    fn from(rejection: PathRejection) -> Self {
        Self::malformed(rejection.body_text())
    }
}

impl From<StringRejection> for Failure {
    fn from(rejection: StringRejection) -> Self {
        Self::new(rejection.status(), MALFORMED, rejection.body_text())
    }
}
