"""The gateway's own answers. An error is a problem document that also carries what OpenAI's clients read."""

import json
from http import HTTPStatus

from kvdash.web.limits import Send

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
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        error = {"message": str(self), "type": kind, "param": None, "code": self.status.name.lower()}
        problem = {"type": "about:blank", "title": self.status.phrase, "status": self.status, "detail": str(self)}
        return json.dumps({**problem, "error": error}).encode()


async def start_answer(send: Send, status: int, content_type: str, length_bytes: int | None = None) -> None:
    headers = [
        (b"content-type", content_type.encode()),
        (b"cache-control", b"no-store"),
        (b"x-content-type-options", b"nosniff"),
        (b"x-accel-buffering", b"no") if length_bytes is None else (b"content-length", b"%d" % length_bytes),
        *_HEADERS_BY_STATUS.get(HTTPStatus(status), []),
    ]
    await send({"type": "http.response.start", "status": int(status), "headers": headers})


async def answer(send: Send, status: int, content_type: str, body: bytes) -> None:
    await start_answer(send, status, content_type, len(body))
    await send({"type": "http.response.body", "body": body})
