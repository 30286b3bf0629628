"""Refuses a body that is too large before Django spools it to disk."""

from collections.abc import Awaitable, Callable, MutableMapping
from io import BytesIO
from typing import Any

from django.conf import settings
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpResponse

from kvdash.web.problems import refuse
from kvdash_inference.engine.server.error_object import error_object

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

STRANGERS_LIMIT_BYTES = 64 << 10
"""Django stores a body before it asks who sent it. This is room for the sign-in form."""


def body_limit_bytes(path: str) -> int:
    limits = settings.KVDASH_BODY_LIMITS_BYTES
    return limits[max(filter(path.startswith, limits), key=len, default="/")]


class BodyLimit:
    def __init__(
        self, application: Callable[..., Awaitable[None]], is_known: Callable[[Message], Awaitable[bool]]
    ) -> None:
        self.application, self._is_known = application, is_known

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        announced_bytes = int(dict(scope["headers"]).get(b"content-length", 0))
        if refusal := await self._refusal(scope, 0, announced_bytes):
            await _refuse(send, refusal)
            return
        received_bytes = 0

        async def receive_within_limit() -> Message:
            """A chunked body does not announce its length."""
            nonlocal received_bytes
            message = await receive()
            allowed_bytes = max(announced_bytes, received_bytes)
            received_bytes += len(message.get("body", b""))
            if not (refusal := await self._refusal(scope, allowed_bytes, received_bytes)):
                return message
            await _refuse(send, refusal)
            return {"type": "http.disconnect"}

        await self.application(scope, receive_within_limit, send)

    async def _refusal(self, scope: Message, allowed_bytes: int, size_bytes: int) -> HttpResponse | None:
        if size_bytes <= allowed_bytes:
            return None
        if size_bytes > (limit_bytes := body_limit_bytes(scope["path"])):
            return _answer(scope, 413, f"A request to this address is limited to {limit_bytes >> 20} MiB.")
        if allowed_bytes <= STRANGERS_LIMIT_BYTES < size_bytes and not await self._is_known(scope):
            return _answer(scope, 401, "Sign in again, or send a token that is in force as `Authorization: Bearer …`.")
        return None


def _answer(scope: Message, status: int, detail: str) -> HttpResponse:
    members = {"error": error_object(status, detail)} if scope["path"].startswith("/v1/") else {}
    return refuse(ASGIRequest(scope, BytesIO()), status, detail, **members)


async def _refuse(send: Send, refusal: HttpResponse) -> None:
    headers = [(name.encode(), value.encode()) for name, value in refusal.items()]
    headers.append((b"Content-Length", b"%d" % len(refusal.content)))
    await send({"type": "http.response.start", "status": refusal.status_code, "headers": headers})
    await send({"type": "http.response.body", "body": refusal.content})
