"""Errors as problem+json, with the `error` object that OpenAI's clients read."""

from http import HTTPStatus
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from kvdash_inference.engine.server.error_object import error_object
from kvdash_inference.errors import InputError
from kvdash_inference.scheduling.scheduler import Overloaded


def problem(status: int, detail: str, param: str | None = None) -> dict[str, Any]:
    error = error_object(status, detail, param)
    return {"title": HTTPStatus(status).phrase, "status": status, "detail": detail, "error": error}


def problem_response(status: int, detail: str, param: str | None = None) -> Response:
    headers = {"Retry-After": "1"} if status == 429 else None
    body = problem(status, detail, param)
    return JSONResponse(body, status, headers, media_type="application/problem+json")


async def _respond(request: Request, error: Exception) -> Response:
    match error:
        case InputError():
            return problem_response(400, str(error), error.field)
        case HTTPException():
            return problem_response(error.status_code, error.detail)
        case ClientDisconnect():
            return problem_response(400, "The connection closed before the whole request had come.")
        case _:
            return problem_response(429, str(error))


HANDLERS = dict.fromkeys((InputError, HTTPException, ClientDisconnect, Overloaded), _respond)
