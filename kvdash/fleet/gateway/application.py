"""/v1 as a plain ASGI application: Django's middleware would cost more than all the rest of a request's way."""

import asyncio
import io
import json
from collections.abc import Coroutine
from http import HTTPStatus
from typing import Any

from django.core.exceptions import PermissionDenied
from django.core.handlers.asgi import ASGIRequest
from django.db import Error as DatabaseError
from ninja.utils import check_csrf

from kvdash.accounts.access import demand, required_role
from kvdash.accounts.roles import Caller
from kvdash.fleet.gateway.answers import GatewayError, answer
from kvdash.fleet.gateway.relay import Call, Relay
from kvdash.fleet.gateway.routes import Route, Routes
from kvdash.live.callers import Credentials, callers
from kvdash.web.limits import Message, Receive, Send
from kvdash.web.problems import PROBLEM_JSON

COMPLETION_PATHS = ("/v1/completions", "/v1/chat/completions")
MODELS_PATH = "/v1/models"
SHARED_SALT = "everyone"


class Gateway:
    def __init__(self) -> None:
        self._routes = Routes()
        self._relay = Relay(self._routes)

    async def run(self) -> None:
        async with self._relay:
            await self._routes.run()

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        try:
            caller = await _admit(scope)
            if scope["path"] in COMPLETION_PATHS:
                _require_method(scope, "POST")
                await self._complete(caller, scope["path"], receive, send)
            else:
                await answer(send, HTTPStatus.OK, "application/json", json.dumps(await self._models(scope)).encode())
        except GatewayError as error:
            await answer(send, error.status, PROBLEM_JSON, error.body)

    async def _models(self, scope: Message) -> dict[str, Any]:
        path = scope["path"].rstrip("/")
        if not f"{path}/".startswith(f"{MODELS_PATH}/"):
            paths = ", ".join([MODELS_PATH, *COMPLETION_PATHS])
            raise GatewayError(HTTPStatus.NOT_FOUND, f"Nothing is at this address. The gateway has {paths}.")
        _require_method(scope, "GET")
        if path == MODELS_PATH:
            return {"object": "list", "data": [_describe(route) for route in await self._routes.running()]}
        return _describe(await self._route(path.removeprefix(f"{MODELS_PATH}/")))

    async def _complete(self, caller: Caller, path: str, receive: Receive, send: Send) -> None:
        if (body := await _read_body(receive)) is None:
            return
        fields = _parse(body)
        route = await self._route(fields["model"])
        call = Call(path, body, fields, salt=SHARED_SALT if route.shares_prefix_cache else caller.key)
        await _until_the_client_leaves(self._relay.pass_on(call, route, send), receive)

    async def _route(self, name: str) -> Route:
        if (route := await self._routes.find(name)) is None:
            detail = f"No deployment named {name!r:.120} is running. GET {MODELS_PATH} lists those that are."
            raise GatewayError(HTTPStatus.NOT_FOUND, detail)
        if not route.upstreams:
            detail = f"The deployment {name} has no running engine yet: its state is {route.state}. Try again."
            raise GatewayError(HTTPStatus.SERVICE_UNAVAILABLE, detail)
        return route


async def _admit(scope: Message) -> Caller:
    credentials = Credentials.from_scope(scope)
    try:
        admission = await callers.admit(credentials)
    except DatabaseError as error:
        raise GatewayError(HTTPStatus.SERVICE_UNAVAILABLE, "The database does not answer. Try again.") from error
    if admission is None:
        detail = "Send a token that is in force as `Authorization: Bearer …`. `kvdash token create` makes one."
        raise GatewayError(HTTPStatus.UNAUTHORIZED, detail)
    try:
        demand(admission.caller, required_role(scope["method"], None))
    except PermissionDenied as error:
        raise GatewayError(HTTPStatus.FORBIDDEN, str(error)) from error
    if credentials.session_key and check_csrf(ASGIRequest(scope, io.BytesIO())):
        raise GatewayError(HTTPStatus.FORBIDDEN, "This needs a bearer token, or a session with its X-CSRFToken header.")
    return admission.caller


def _require_method(scope: Message, method: str) -> None:
    if scope["method"] != method:
        raise GatewayError(HTTPStatus.METHOD_NOT_ALLOWED, f"This address takes {method}, not {scope['method']}.")


async def _read_body(receive: Receive) -> bytes | None:
    """None if the client left, or has been told that its body is too large."""
    chunks = []
    while (message := await receive())["type"] == "http.request":
        chunks.append(message.get("body", b""))
        if not message.get("more_body"):
            return b"".join(chunks)
    return None


def _parse(body: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise GatewayError(HTTPStatus.BAD_REQUEST, f"The body is not valid JSON: {error}.") from error
    if not isinstance(fields, dict) or not isinstance(fields.get("model"), str):
        raise GatewayError(HTTPStatus.BAD_REQUEST, 'The body must be an object whose "model" is a deployment\'s name.')
    return fields


async def _until_the_client_leaves(work: Coroutine[Any, Any, None], receive: Receive) -> None:
    """Cancelling the work closes the connection to the engine, which then frees the request's blocks."""
    working, leaving = asyncio.create_task(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if working.done():
            working.result()
    finally:
        working.cancel()
        leaving.cancel()


def _describe(route: Route) -> dict[str, Any]:
    created = int(route.created_at.timestamp())
    return {
        "id": route.name,
        "object": "model",
        "created": created,
        "owned_by": "kvdash",
        "max_model_len": route.max_model_len,
    }
