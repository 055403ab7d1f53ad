"""Shopping carts as Dapr actors. Nothing in this file knows of Leasehold.

    lease-sidecar --app-id shop --app-port 3000 --local &
    uvicorn shop:app --port 3000 &
    curl --retry 9 --retry-connrefused -X POST 127.0.0.1:3500/v1.0/actors/Cart/cart-1/method/add -d '"tea"'
"""

from contextlib import asynccontextmanager
from datetime import timedelta

from dapr.actor import Actor, ActorInterface, Remindable, actormethod
from dapr.ext.fastapi import DaprActor
from fastapi import FastAPI


class CartInterface(ActorInterface):
    @actormethod(name="add")
    async def add(self, item: str) -> int: ...

    @actormethod(name="items")
    async def items(self) -> list: ...

    @actormethod(name="add_later")
    async def add_later(self, order: dict) -> None: ...


class Cart(Actor, CartInterface, Remindable):
    async def add(self, item: str) -> int:
        """Adds an item, and returns the number of items."""
        items = await self.items() + [item]
        await self._state_manager.set_state("items", items)
        return len(items)

    async def items(self) -> list:
        found, items = await self._state_manager.try_get_state("items")
        return items if found else []

    async def add_later(self, order: dict) -> None:
        """Adds order["item"] after order["seconds"], even if every process restarts meanwhile."""
        due = timedelta(seconds=order["seconds"])
        await self.register_reminder("order", order["item"].encode(), due)

    async def receive_reminder(self, name, state, due_time, period, ttl=None) -> None:
        await self.add(state.decode())


@asynccontextmanager
async def lifespan(_app: FastAPI):
    await actors.register_actor(Cart)
    yield


app = FastAPI(lifespan=lifespan)
actors = DaprActor(app)
