"""Makes each of the gRPC calls with Dapr's generated client, on the actors of probe_app."""

import json
import os
import time
from datetime import datetime, timezone

import grpc
from dapr.clients.grpc.interceptors import DaprClientInterceptor
from dapr.proto import api_service_v1, api_v1, common_v1
from google.protobuf import any_pb2, duration_pb2

channel = grpc.insecure_channel(f"127.0.0.1:{os.environ['DAPR_GRPC_PORT']}")
token = DaprClientInterceptor([("dapr-api-token", os.environ["DAPR_API_TOKEN"])])
dapr = api_service_v1.DaprStub(grpc.intercept_channel(channel, token))
ACTOR = {"actor_type": "Probe", "actor_id": "a"}


def invoke(method, data=b"", **more):
    request = api_v1.InvokeActorRequest(**ACTOR, method=method, data=data, **more)
    return json.loads(dapr.InvokeActor(request).data)


def get(key):
    return dapr.GetActorState(api_v1.GetActorStateRequest(**ACTOR, key=key))


def write(operation, key, value=b"", **metadata):
    step = api_v1.TransactionalActorStateOperation(
        operationType=operation, key=key, value=any_pb2.Any(value=value), metadata=metadata
    )
    request = api_v1.ExecuteActorStateTransactionRequest(**ACTOR, operations=[step])
    dapr.ExecuteActorStateTransaction(request)


def remind(name, **more):
    dapr.RegisterActorReminder(api_v1.RegisterActorReminderRequest(**ACTOR, name=name, **more))


def set_timer(name, **more):
    request = api_v1.RegisterActorTimerRequest(**ACTOR, name=name, callback="tick", **more)
    dapr.RegisterActorTimer(request)


def fails(code, part, call):
    try:
        call()
    except grpc.RpcError as error:
        assert error.code() == code and part in error.details(), error
    else:
        raise AssertionError(f"no {code}")


def await_event(event, count=1):
    while invoke("events").count(event) < count:
        time.sleep(0.05)


Code = grpc.StatusCode
fails(Code.INTERNAL, "not active", lambda: write("upsert", "k"))
assert invoke("countdown", b"3") == "abab"
fails(Code.INTERNAL, "on purpose", lambda: invoke("fail"))
fails(Code.INVALID_ARGUMENT, "header", lambda: invoke("events", metadata={"a": "b\r\nc: d"}))

metadata = dapr.GetMetadata(api_v1.GetMetadataRequest())
assert metadata.id == "shop" and metadata.actor_runtime.host_ready, metadata
assert metadata.actor_runtime.runtime_status == metadata.actor_runtime.RUNNING, metadata
assert [(it.type, it.count) for it in metadata.actor_runtime.active_actors] == [("Probe", 2)]

activated = get("activated")
expires = datetime.fromisoformat(activated.metadata["ttlExpireTime"].replace("Z", "+00:00"))
assert activated.data == b"true", activated
assert 3000 < (expires - datetime.now(timezone.utc)).total_seconds() <= 3600, expires
assert get("k").data == b""
for value in [bytes(range(256)), b' {"a": 1} ', b"x" * (3 << 20)]:
    write("upsert", "k", value)
    assert get("k").data == value and not get("k").metadata
write("upsert", "k", b"\xff", ttlInSeconds="60")
assert get("k").data == b"\xff" and "ttlExpireTime" in get("k").metadata
write("delete", "k")
assert get("k").data == b""
fails(Code.INVALID_ARGUMENT, "merge", lambda: write("merge", "k"))

remind("deleted", due_time="1h", overwrite=False)
fails(Code.ALREADY_EXISTS, "deleted", lambda: remind("deleted", overwrite=False))
dapr.UnregisterActorReminder(api_v1.UnregisterActorReminderRequest(**ACTOR, name="deleted"))
remind("deleted", due_time="1h", overwrite=False)
fails(Code.INVALID_ARGUMENT, "period", lambda: remind("r", period="often"))
remind("r", data=b"\xff", period="R2/PT0.01S", ttl="1h")
await_event("r b'\\xff'", 2)

constant = common_v1.JobFailurePolicyConstant(interval=duration_pb2.Duration(nanos=1), max_retries=5)
remind("failing", data=b"six", failure_policy=common_v1.JobFailurePolicy(constant=constant))
await_event("failing b'six'", 6)
drop = common_v1.JobFailurePolicy(drop=common_v1.JobFailurePolicyDrop())
remind("failing", data=b"one", failure_policy=drop)
await_event("failing b'one'")

set_timer("t", data=b"abc", period="10ms")
await_event("timer YWJj", 3)
dapr.UnregisterActorTimer(api_v1.UnregisterActorTimerRequest(**ACTOR, name="t"))
ticks = invoke("events").count("timer YWJj")
time.sleep(1.5)
events = invoke("events")
assert events.count("timer YWJj") == ticks, events
assert (events.count("failing b'six'"), events.count("failing b'one'")) == (6, 1), events

invoke("schedule")
await_event("timer from the SDK")
await_event("failing b'from the SDK'", 2)

fails(Code.UNIMPLEMENTED, "actors", lambda: dapr.GetState(api_v1.GetStateRequest()))
stranger = api_service_v1.DaprStub(channel)
fails(Code.UNAUTHENTICATED, "token", lambda: stranger.GetMetadata(api_v1.GetMetadataRequest()))
