"""An application that uses the parts of Dapr's SDK which the example does not."""

from contextlib import asynccontextmanager
from datetime import timedelta

from dapr.actor import Actor, ActorId, ActorInterface, ActorProxy, Remindable, actormethod
from dapr.actor.runtime.config import ActorReentrancyConfig, ActorRuntimeConfig
from dapr.actor.runtime.failure_policy import ActorReminderFailurePolicy
from dapr.actor.runtime.runtime import ActorRuntime
from dapr.ext.fastapi import DaprActor
from fastapi import FastAPI

# What has run, in any actor.
events = []


class ProbeInterface(ActorInterface):
    @actormethod(name="events")
    async def events(self) -> list: ...

    @actormethod(name="countdown")
    async def countdown(self, left: int) -> str: ...

    @actormethod(name="schedule")
    async def schedule(self) -> None: ...

    @actormethod(name="fail")
    async def fail(self) -> None: ...


class Probe(Actor, ProbeInterface, Remindable):
    async def _on_activate(self) -> None:
        await self._state_manager.set_state_ttl("activated", True, 3600)

    async def events(self) -> list:
        return events

    async def countdown(self, left: int) -> str:
        """Calls the actors a and b in turn, so that each is entered again."""
        if left == 0:
            return self.id.id
        other = ActorProxy.create("Probe", ActorId("ab"[left % 2]), ProbeInterface)
        return self.id.id + await other.countdown(left - 1)

    async def schedule(self) -> None:
        soon = timedelta(milliseconds=10)
        await self.register_timer("t", self.tick, "from the SDK", soon, timedelta())
        policy = ActorReminderFailurePolicy.constant_policy(soon, max_retries=1)
        await self.register_reminder("failing", b"from the SDK", soon, failure_policy=policy)

    async def fail(self) -> None:
        raise ValueError("on purpose")

    async def tick(self, data) -> None:
        events.append(f"timer {data}")

    async def receive_reminder(self, name, state, due_time, period, ttl=None) -> None:
        events.append(f"{name} {state!r}")
        if name == "failing":
            raise ValueError("on purpose")


@asynccontextmanager
async def lifespan(_app: FastAPI):
    reentrancy = ActorReentrancyConfig(enabled=True)
    ActorRuntime.set_actor_config(ActorRuntimeConfig(reentrancy=reentrancy))
    await actors.register_actor(Probe)
    yield


app = FastAPI(lifespan=lifespan)
actors = DaprActor(app)
