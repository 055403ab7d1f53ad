"""Calls the example counter-actors with Dapr's own client."""

import asyncio
import json
from datetime import timedelta

from dapr.actor import ActorId, ActorInterface, ActorProxy, actormethod
from dapr.actor.runtime._reminder_data import ActorReminderData
from dapr.actor.runtime._timer_data import ActorTimerData
from dapr.clients import DaprActorHttpClient
from dapr.clients.exceptions import DaprInternalError
from dapr.serializers import DefaultJSONSerializer


class Counter(ActorInterface):
    @actormethod(name="increment")
    async def increment(self) -> dict: ...

    @actormethod(name="get")
    async def get(self) -> dict: ...


async def main():
    counter = ActorProxy.create("counter", ActorId("a"), Counter)
    assert await counter.increment() == {"value": 1}

    async def reaches(value):
        while await counter.get() != {"value": value}:
            await asyncio.sleep(0.05)

    serializer = DefaultJSONSerializer()
    client = DaprActorHttpClient(serializer)
    steps = [{"operation": "upsert", "request": {"key": "value", "value": 40}}]
    await client.save_state_transactionally("counter", "a", json.dumps(steps).encode())
    assert await client.get_state("counter", "a", "value") == b"40"
    assert await client.get_state("counter", "a", "other") == b""

    moment, once = timedelta(milliseconds=50), timedelta()
    reminder = ActorReminderData("r", b"data", moment, once, timedelta(hours=1))
    await client.register_reminder("counter", "a", "r", serializer.serialize(reminder.as_dict()))
    await reaches(41)
    timer = ActorTimerData("t", Counter.increment, None, moment, once)
    await client.register_timer("counter", "a", "t", serializer.serialize(timer.as_dict()))
    await reaches(42)
    await client.unregister_reminder("counter", "a", "r")
    await client.unregister_timer("counter", "a", "t")

    try:
        await counter.invoke_method("decrement")
    except DaprInternalError as error:
        assert error.as_dict()["errorCode"] == "ERR_ACTOR_METHOD_UNKNOWN", error.as_dict()
    else:
        raise AssertionError("an unknown method was answered")


asyncio.run(asyncio.wait_for(main(), 60))
