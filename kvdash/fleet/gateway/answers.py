"""Answering a client. An error is a problem document that also carries what OpenAI's clients read."""

import json
from http import HTTPStatus

from kvdash.web.limits import Send
from kvdash.web.problems import PROBLEM_JSON
from kvdash_inference.engine.server.error_object import error_object

_HEADERS_BY_STATUS = {
    HTTPStatus.UNAUTHORIZED: [(b"www-authenticate", b"Bearer")],
    HTTPStatus.TOO_MANY_REQUESTS: [(b"retry-after", b"1")],
    HTTPStatus.SERVICE_UNAVAILABLE: [(b"retry-after", b"2")],
}


class GatewayError(Exception):
    def __init__(self, status: HTTPStatus, detail: str) -> None:
        super().__init__(detail)
        self.status = status

    @property
    def body(self) -> bytes:
        error = error_object(self.status, str(self))
        problem = {"type": "about:blank", "title": self.status.phrase, "status": self.status, "detail": str(self)}
        return json.dumps({**problem, "error": error}).encode()


class Answer:
    """What one client is sent: a document, or a stream of events. An error can end it at any point."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self.has_begun = self.is_stream = False

    async def send_whole(self, status: int, content_type: str, body: bytes) -> None:
        await self.begin(status, content_type, len(body))
        await self.end(body)

    async def begin(self, status: int, content_type: str, length_bytes: int | None = None) -> None:
        headers = [
            (b"content-type", content_type.encode()),
            (b"cache-control", b"no-store"),
            (b"x-content-type-options", b"nosniff"),
            (b"x-accel-buffering", b"no") if length_bytes is None else (b"content-length", b"%d" % length_bytes),
            *_HEADERS_BY_STATUS.get(HTTPStatus(status), []),
        ]
        await self._send({"type": "http.response.start", "status": int(status), "headers": headers})
        self.has_begun, self.is_stream = True, content_type.startswith("text/event-stream")

    async def send_part(self, part: bytes) -> None:
        await self._send({"type": "http.response.body", "body": part, "more_body": True})

    async def end(self, body: bytes) -> None:
        await self._send({"type": "http.response.body", "body": body})

    async def fail(self, error: GatewayError) -> None:
        """Half a document has no room for an error. It is left unfinished, and the server closes the connection."""
        if not self.has_begun:
            await self.send_whole(error.status, PROBLEM_JSON, error.body)
        elif self.is_stream:
            await self.end(b"data: %s\n\n" % error.body)
