"""What the server answers ahead of Django: the websocket and the gateway, with the loops that they need."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from channels.routing import ProtocolTypeRouter
from django.db import Error as DatabaseError

from kvdash.fleet.gateway.application import HEALTH_PATH, Gateway
from kvdash.live.callers import Credentials, callers
from kvdash.live.consumer import LiveConsumer
from kvdash.live.hub import hub
from kvdash.web.limits import BodyLimit, Message, Receive, Send

Application = Callable[[Any, Any, Any], Awaitable[None]]


async def _is_known(scope: Message) -> bool:
    try:
        return await callers.admit(Credentials.from_scope(scope)) is not None
    except DatabaseError:  # The application says that the database is away, which is the true cause.
        return True


def with_fleet(django_application: Application) -> Application:
    gateway = Gateway()
    live = LiveConsumer.as_asgi()

    async def http(scope: Message, receive: Receive, send: Send) -> None:
        is_for_gateway = scope["path"].startswith("/v1/") or scope["path"] == HEALTH_PATH
        application = gateway if is_for_gateway else django_application
        await application(scope, receive, send)

    async def websocket(scope: Message, receive: Receive, send: Send) -> None:
        if scope["path"].rstrip("/") == "/ws/live":
            await live(scope, receive, send)
        else:
            await send({"type": "websocket.close"})

    async def lifespan(scope: Message, receive: Receive, send: Send) -> None:
        await receive()
        async with asyncio.TaskGroup() as group:
            loops = [group.create_task(part.run()) for part in (hub, callers, gateway)]
            await send({"type": "lifespan.startup.complete"})
            await receive()
            for loop in loops:
                loop.cancel()
        await send({"type": "lifespan.shutdown.complete"})

    return ProtocolTypeRouter({"http": BodyLimit(http, _is_known), "websocket": websocket, "lifespan": lifespan})
