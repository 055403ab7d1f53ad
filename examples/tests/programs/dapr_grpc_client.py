"""Calls the example counter-actors with Dapr's generated gRPC client."""

import json
import os
import time

import grpc
from dapr.proto import api_service_v1, api_v1
from google.protobuf.any_pb2 import Any

dapr = api_service_v1.DaprStub(grpc.insecure_channel(os.environ["DAPR_GRPC_ENDPOINT"]))
ACTOR = {"actor_type": "counter", "actor_id": "a"}


def invoke(method):
    reply = dapr.InvokeActor(api_v1.InvokeActorRequest(**ACTOR, method=method))
    return json.loads(reply.data)["value"]


def reaches(value):
    while invoke("get") != value:
        time.sleep(0.05)


step = api_v1.TransactionalActorStateOperation(
    operationType="upsert", key="value", value=Any(value=b"40")
)
transaction = api_v1.ExecuteActorStateTransactionRequest(**ACTOR, operations=[step])
dapr.ExecuteActorStateTransaction(transaction)
assert invoke("increment") == 41
assert dapr.GetActorState(api_v1.GetActorStateRequest(**ACTOR, key="value")).data == b"41"

dapr.RegisterActorReminder(api_v1.RegisterActorReminderRequest(**ACTOR, name="r", data=b"\xff"))
reaches(42)
dapr.RegisterActorTimer(api_v1.RegisterActorTimerRequest(**ACTOR, name="t", callback="increment"))
reaches(43)
dapr.UnregisterActorReminder(api_v1.UnregisterActorReminderRequest(**ACTOR, name="r"))
dapr.UnregisterActorTimer(api_v1.UnregisterActorTimerRequest(**ACTOR, name="t"))

(active,) = dapr.GetMetadata(api_v1.GetMetadataRequest()).actor_runtime.active_actors
assert (active.type, active.count) == ("counter", 1), active

try:
    invoke("decrement")
except grpc.RpcError as error:
    assert error.code() == grpc.StatusCode.NOT_FOUND, error
else:
    raise AssertionError("an unknown method was answered")
