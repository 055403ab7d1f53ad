//! What each call does.

use serde_bytes::ByteBuf;

use super::messages::{
    ActiveActors, ActorRuntime, DataResponse, FailurePolicy, InvokeRequest, MetadataResponse,
    NamedRequest, RUNNING, ReminderRequest, StateOperation, TimerRequest, TransactionRequest,
};
use crate::error::ActorError;
use crate::http::gateway::{Metadata, SharedGateway};
use crate::http::options::{TTL_KEY, constant_policy, drop_policy, parse_ttl, unknown_operation};
use crate::request::{
    Data, Edit, HttpParts, Invocation, NewReminder, NewTimer, Operation, Reply, Request,
};
use crate::schedule::Schedule;
use crate::trace::TraceId;

type Outcome<T = ()> = Result<T, ActorError>;

/// One call, from a caller who has been admitted.
pub(super) struct Call {
    pub(super) gateway: SharedGateway,
    pub(super) trace: TraceId,
}

impl Call {
    pub(super) async fn invoke(self, request: InvokeRequest) -> Outcome<DataResponse> {
        let InvokeRequest { actor_type, actor_id, method, data, metadata } = request;
        let to_header = |(name, value): (String, String)| (name, ByteBuf::from(value));
        let http =
            HttpParts { query: None, headers: metadata.into_iter().map(to_header).collect() };
        let call = Invocation { method: method.into(), argument: data, http: Some(Box::new(http)) };
        let reply = self.send(&actor_type, &actor_id, Operation::Invoke(call)).await?;
        Ok(DataResponse { data: reply.body, ..DataResponse::default() })
    }

    pub(super) async fn get_state(self, request: NamedRequest) -> Outcome<DataResponse> {
        let read = Operation::Read { key: request.name };
        let value = self.send(&request.actor_type, &request.actor_id, read).await?;
        // The time of its expiry is the only header that a value has.
        let expiry = value.headers.first().map(|(_, time)| String::from_utf8_lossy(time).into());
        let metadata = expiry.map(|time| ("ttlExpireTime".to_owned(), time));
        Ok(DataResponse { data: value.body, metadata: metadata.into_iter().collect() })
    }

    pub(super) async fn execute_transaction(self, request: TransactionRequest) -> Outcome {
        let edits = request.operations.into_iter().map(to_edit).collect::<Outcome<_>>()?;
        self.edit(&request.actor_type, &request.actor_id, edits).await
    }

    pub(super) async fn register_reminder(self, request: ReminderRequest) -> Outcome {
        let reminder = NewReminder {
            schedule: Schedule::due(request.due_time).period(request.period).ttl(request.ttl),
            data: data_or(request.data, "null"),
            must_be_new: request.overwrite == Some(false),
            failure_policy: request.failure_policy.and_then(to_policy),
        };
        let edit = Edit::Reminder { name: request.name, set: Some(reminder) };
        self.edit(&request.actor_type, &request.actor_id, vec![edit]).await
    }

    pub(super) async fn unregister_reminder(self, request: NamedRequest) -> Outcome {
        let edit = Edit::Reminder { name: request.name, set: None };
        self.edit(&request.actor_type, &request.actor_id, vec![edit]).await
    }

    pub(super) async fn register_timer(self, request: TimerRequest) -> Outcome {
        let timer = NewTimer {
            schedule: Schedule::due(request.due_time).period(request.period).ttl(request.ttl),
            method: request.callback,
            argument: data_or(request.data, ""),
        };
        let edit = Edit::Timer { name: request.name, set: Some(timer) };
        self.edit(&request.actor_type, &request.actor_id, vec![edit]).await
    }

    pub(super) async fn unregister_timer(self, request: NamedRequest) -> Outcome {
        let edit = Edit::Timer { name: request.name, set: None };
        self.edit(&request.actor_type, &request.actor_id, vec![edit]).await
    }

    pub(super) async fn get_metadata(self, (): ()) -> Outcome<MetadataResponse> {
        let metadata = Metadata::of(&*self.gateway);
        let to_message = |(name, count): (&String, &usize)| ActiveActors {
            actor_type: name.clone(),
            count: i32::try_from(*count).unwrap_or(i32::MAX),
        };
        let active_actors = Vec::from_iter(metadata.active_actors.iter().map(to_message));
        let runtime = ActorRuntime {
            runtime_status: RUNNING,
            active_actors: active_actors.clone(),
            host_ready: metadata.is_ready,
            placement: metadata.placement().to_owned(),
        };
        Ok(MetadataResponse {
            id: metadata.app_id,
            active_actors_count: active_actors,
            runtime_version: Metadata::VERSION.to_owned(),
            enabled_features: Metadata::FEATURES.map(String::from).into(),
            actor_runtime: Some(runtime),
        })
    }

    async fn edit(&self, actor_type: &str, id: &str, edits: Vec<Edit>) -> Outcome {
        self.send(actor_type, id, Operation::Edit { edits }).await?;
        Ok(())
    }

    async fn send(&self, actor_type: &str, id: &str, operation: Operation) -> Reply {
        self.gateway.send(id, Request::new(actor_type, operation, self.trace)).await
    }
}

fn to_edit(
    StateOperation { operation_type, key, value, metadata }: StateOperation,
) -> Outcome<Edit> {
    match operation_type.as_str() {
        "upsert" => {
            let bytes = value.unwrap_or_default().value;
            let ttl = parse_ttl(metadata.get(TTL_KEY).map_or("", String::as_str))?;
            Ok(Edit::Value { key, value: Some(Data::Bytes { bytes }), ttl })
        }
        "delete" => Ok(Edit::Value { key, value: None, ttl: None }),
        other => Err(unknown_operation(other)),
    }
}

/// Returns `bytes` as data. In Protocol Buffers, empty is the same as absent.
fn data_or(bytes: Vec<u8>, if_absent: &str) -> Data {
    if bytes.is_empty() { Data::Json(if_absent.to_owned()) } else { Data::Bytes { bytes } }
}

fn to_policy(policy: FailurePolicy) -> Option<crate::reminder::FailurePolicy> {
    let Some(constant) = policy.constant else { return policy.drop.map(|()| drop_policy()) };
    let interval = constant.interval.map(|interval| interval.try_into().unwrap_or_default());
    Some(constant_policy(interval, constant.max_retries))
}
