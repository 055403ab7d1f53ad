//! From a request of HTTP/2 to a call, and from its outcome to a status.

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::Response;
use prost::Message;
use tonic::body::Body;
use tonic::server::Grpc;
use tonic::{Code, Status};
use tonic_prost::ProstCodec;

use super::calls::Call;
use crate::error::ActorError;
use crate::http::access::{WRONG_TOKEN, has_token};
use crate::http::connections::Activity;
use crate::http::gateway::SharedGateway;
use crate::http::headers::trace_of;
use crate::http::options::MAX_BODY;

/// The largest data, and room for the names beside it.
const MAX_MESSAGE: usize = MAX_BODY + (64 << 10);

/// A status travels in a header, with some bytes tripled, and clients refuse headers over 8 KiB.
const MAX_STATUS_BYTES: usize = 2000;

/// Returns the service. With a `token`, it is for the callers who send that.
pub(super) fn routes(gateway: SharedGateway, token: Option<Arc<str>>) -> Router {
    Router::new().fallback(async move |request: Request| {
        if token.is_some_and(|token| !has_token(request.headers(), &token)) {
            return Status::unauthenticated(WRONG_TOKEN).into_http();
        }
        let call = Call { gateway, trace: trace_of(request.headers()) };
        dispatch(call, request).await
    })
}

async fn dispatch(call: Call, request: Request) -> Response<Body> {
    let method = request.uri().path().strip_prefix("/dapr.proto.runtime.v1.Dapr/");
    match method.unwrap_or_default() {
        "InvokeActor" => unary(request, |it| call.invoke(it)).await,
        "GetActorState" => unary(request, |it| call.get_state(it)).await,
        "ExecuteActorStateTransaction" => unary(request, |it| call.execute_transaction(it)).await,
        "RegisterActorReminder" => unary(request, |it| call.register_reminder(it)).await,
        "UnregisterActorReminder" => unary(request, |it| call.unregister_reminder(it)).await,
        "RegisterActorTimer" => unary(request, |it| call.register_timer(it)).await,
        "UnregisterActorTimer" => unary(request, |it| call.unregister_timer(it)).await,
        "GetMetadata" => unary(request, |it| call.get_metadata(it)).await,
        _ => Status::unimplemented("only the calls for actors and GetMetadata are served")
            .into_http(),
    }
}

/// Reads one message, and answers with what `run` makes of it.
async fn unary<In, Out, F>(mut request: Request, run: impl FnOnce(In) -> F) -> Response<Body>
where
    In: Message + Default + 'static,
    Out: Message + 'static,
    F: Future<Output = Result<Out, ActorError>>,
{
    let mut once = Some((run, request.extensions_mut().remove::<Activity>()));
    let service = tower::service_fn(move |message: tonic::Request<In>| {
        let (run, activity) = once.take().expect("a unary call has one message");
        async move {
            let _busy = activity.map(Activity::start_request);
            run(message.into_inner()).await.map(tonic::Response::new).map_err(to_status)
        }
    });
    let mut grpc = Grpc::new(ProstCodec::default()).max_decoding_message_size(MAX_MESSAGE);
    grpc.unary(service, request).await
}

fn to_status(error: ActorError) -> Status {
    let code = match error {
        ActorError::Invalid(_) | ActorError::UnknownType(_) => Code::InvalidArgument,
        ActorError::UnknownMethod(_) => Code::NotFound,
        ActorError::Application { .. } => Code::Aborted,
        ActorError::ReminderExists(_) => Code::AlreadyExists,
        ActorError::Failed(_) | ActorError::External(_) | ActorError::NotActive(_) => {
            Code::Internal
        }
        ActorError::Busy(_) => Code::ResourceExhausted,
        ActorError::Unavailable(_) => Code::Unavailable,
        ActorError::Timeout(_) => Code::DeadlineExceeded,
        ActorError::InDoubt(_) => Code::Unknown,
    };
    let message = error.to_string();
    Status::new(code, &message[..message.floor_char_boundary(MAX_STATUS_BYTES)])
}
