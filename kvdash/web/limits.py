"""Refuses a body that is too large before Django spools it to disk."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from django.conf import settings

from kvdash.web.problems import PROBLEM_JSON, problem

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


def body_limit_bytes(path: str) -> int:
    limits = settings.KVDASH_BODY_LIMITS_BYTES
    return limits[max(filter(path.startswith, limits), key=len, default="/")]


class BodyLimit:
    def __init__(self, application: Callable[..., Awaitable[None]]) -> None:
        self.application = application

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        limit_bytes = body_limit_bytes(scope["path"])
        if int(dict(scope["headers"]).get(b"content-length", 0)) > limit_bytes:
            await _refuse(send, limit_bytes)
            return
        received_bytes = 0

        async def receive_within_limit() -> Message:
            """A chunked body does not announce its length."""
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            if received_bytes <= limit_bytes:
                return message
            await _refuse(send, limit_bytes)
            return {"type": "http.disconnect"}

        await self.application(scope, receive_within_limit, send)


async def _refuse(send: Send, limit_bytes: int) -> None:
    body = problem(413, f"A request to this address is limited to {limit_bytes >> 20} MiB.").content
    headers = [(b"content-type", PROBLEM_JSON.encode()), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 413, "headers": headers})
    await send({"type": "http.response.body", "body": body})
