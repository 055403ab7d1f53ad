//! The messages of the service `dapr.proto.runtime.v1.Dapr` that are for actors. `()` is `Empty`.

use std::collections::BTreeMap;

use prost::Message;
use prost_types::{Any, Duration};

#[derive(Clone, PartialEq, Message)]
pub(super) struct InvokeRequest {
    #[prost(string, tag = "1")]
    pub(super) actor_type: String,
    #[prost(string, tag = "2")]
    pub(super) actor_id: String,
    #[prost(string, tag = "3")]
    pub(super) method: String,
    #[prost(bytes, tag = "4")]
    pub(super) data: Vec<u8>,
    #[prost(btree_map = "string, string", tag = "5")]
    pub(super) metadata: BTreeMap<String, String>,
}

/// The reply of `InvokeActor`, and with `metadata` that of `GetActorState`.
#[derive(Clone, PartialEq, Message)]
pub(super) struct DataResponse {
    #[prost(bytes, tag = "1")]
    pub(super) data: Vec<u8>,
    #[prost(btree_map = "string, string", tag = "2")]
    pub(super) metadata: BTreeMap<String, String>,
}

/// A request for the value, the timer or the reminder with this key or name.
#[derive(Clone, PartialEq, Message)]
pub(super) struct NamedRequest {
    #[prost(string, tag = "1")]
    pub(super) actor_type: String,
    #[prost(string, tag = "2")]
    pub(super) actor_id: String,
    #[prost(string, tag = "3")]
    pub(super) name: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct TransactionRequest {
    #[prost(string, tag = "1")]
    pub(super) actor_type: String,
    #[prost(string, tag = "2")]
    pub(super) actor_id: String,
    #[prost(message, repeated, tag = "3")]
    pub(super) operations: Vec<StateOperation>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct StateOperation {
    #[prost(string, tag = "1")]
    pub(super) operation_type: String,
    #[prost(string, tag = "2")]
    pub(super) key: String,
    #[prost(message, optional, tag = "3")]
    pub(super) value: Option<Any>,
    #[prost(btree_map = "string, string", tag = "4")]
    pub(super) metadata: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct TimerRequest {
    #[prost(string, tag = "1")]
    pub(super) actor_type: String,
    #[prost(string, tag = "2")]
    pub(super) actor_id: String,
    #[prost(string, tag = "3")]
    pub(super) name: String,
    #[prost(string, tag = "4")]
    pub(super) due_time: String,
    #[prost(string, tag = "5")]
    pub(super) period: String,
    #[prost(string, tag = "6")]
    pub(super) callback: String,
    #[prost(bytes, tag = "7")]
    pub(super) data: Vec<u8>,
    #[prost(string, tag = "8")]
    pub(super) ttl: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct ReminderRequest {
    #[prost(string, tag = "1")]
    pub(super) actor_type: String,
    #[prost(string, tag = "2")]
    pub(super) actor_id: String,
    #[prost(string, tag = "3")]
    pub(super) name: String,
    #[prost(string, tag = "4")]
    pub(super) due_time: String,
    #[prost(string, tag = "5")]
    pub(super) period: String,
    #[prost(bytes, tag = "6")]
    pub(super) data: Vec<u8>,
    #[prost(string, tag = "7")]
    pub(super) ttl: String,
    #[prost(bool, optional, tag = "8")]
    pub(super) overwrite: Option<bool>,
    #[prost(message, optional, tag = "9")]
    pub(super) failure_policy: Option<FailurePolicy>,
}

/// One of the two fields is set.
#[derive(Clone, PartialEq, Message)]
pub(super) struct FailurePolicy {
    #[prost(message, optional, tag = "1")]
    pub(super) drop: Option<()>,
    #[prost(message, optional, tag = "2")]
    pub(super) constant: Option<ConstantPolicy>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct ConstantPolicy {
    #[prost(message, optional, tag = "1")]
    pub(super) interval: Option<Duration>,
    #[prost(uint32, optional, tag = "2")]
    pub(super) max_retries: Option<u32>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct MetadataResponse {
    #[prost(string, tag = "1")]
    pub(super) id: String,
    #[prost(message, repeated, tag = "2")]
    pub(super) active_actors_count: Vec<ActiveActors>,
    #[prost(string, tag = "8")]
    pub(super) runtime_version: String,
    #[prost(string, repeated, tag = "9")]
    pub(super) enabled_features: Vec<String>,
    #[prost(message, optional, tag = "10")]
    pub(super) actor_runtime: Option<ActorRuntime>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct ActiveActors {
    #[prost(string, tag = "1")]
    pub(super) actor_type: String,
    #[prost(int32, tag = "2")]
    pub(super) count: i32,
}

/// The `runtime_status` of a node that can take calls.
pub(super) const RUNNING: i32 = 2;

#[derive(Clone, PartialEq, Message)]
pub(super) struct ActorRuntime {
    #[prost(int32, tag = "1")]
    pub(super) runtime_status: i32,
    #[prost(message, repeated, tag = "2")]
    pub(super) active_actors: Vec<ActiveActors>,
    #[prost(bool, tag = "3")]
    pub(super) host_ready: bool,
    #[prost(string, tag = "4")]
    pub(super) placement: String,
}
