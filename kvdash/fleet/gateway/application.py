"""/v1 as a plain ASGI application: Django's middleware would cost more than all the rest of a request's way."""

import asyncio
import json
from collections.abc import Awaitable
from http import HTTPStatus
from typing import Any

from kvdash.accounts.roles import Caller
from kvdash.fleet.gateway.admission import admit, wait_for_refusal
from kvdash.fleet.gateway.answers import Answer, GatewayError
from kvdash.fleet.gateway.bodies import routing_fields
from kvdash.fleet.gateway.relay import Call, Relay
from kvdash.fleet.gateway.routes import Route, Routes
from kvdash.web.limits import Message, Receive, Send

COMPLETION_PATHS = ("/v1/completions", "/v1/chat/completions")
MODELS_PATH = "/v1/models"
# Clients written for vLLM, such as GuideLLM, ask here before they begin.
HEALTH_PATH = "/health"
SHARED_SALT = "everyone"


class Gateway:
    def __init__(self) -> None:
        self._routes = Routes()
        self._relay = Relay(self._routes)

    async def run(self) -> None:
        async with self._relay:
            await self._routes.run()

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        answer = Answer(send)
        try:
            admission = await admit(scope)
            if scope["path"] in COMPLETION_PATHS:
                _require_method(scope, "POST")
                await self._complete(admission.caller, scope, receive, answer)
            elif scope["path"] == HEALTH_PATH:
                _require_method(scope, "GET")
                await answer.send_whole(HTTPStatus.OK, "application/json", b'{"status": "ok"}')
            else:
                models = await self._models(scope)
                await answer.send_whole(HTTPStatus.OK, "application/json", json.dumps(models).encode())
        except GatewayError as error:
            await answer.fail(error)

    async def _models(self, scope: Message) -> dict[str, Any]:
        path = scope["path"].rstrip("/")
        if not f"{path}/".startswith(f"{MODELS_PATH}/"):
            paths = ", ".join([MODELS_PATH, *COMPLETION_PATHS])
            raise GatewayError(HTTPStatus.NOT_FOUND, f"Nothing is at this address. The gateway has {paths}.")
        _require_method(scope, "GET")
        if path == MODELS_PATH:
            return {"object": "list", "data": [_describe(route) for route in await self._routes.running()]}
        return _describe(await self._route(path.removeprefix(f"{MODELS_PATH}/")))

    async def _complete(self, caller: Caller, scope: Message, receive: Receive, answer: Answer) -> None:
        if (body := await _read_body(receive)) is None:
            return
        fields = routing_fields(body)
        route = await self._route(fields.model)
        call = Call(scope["path"], body, fields, salt=SHARED_SALT if route.shares_prefix_cache else caller.key)
        # Cancelling the relay closes the connection to the engine, which then frees the request's blocks.
        client_leaves = receive()
        await _first_of(self._relay.pass_on(call, route, answer), client_leaves, wait_for_refusal(scope))

    async def _route(self, name: str) -> Route:
        if (route := await self._routes.find(name)) is None:
            detail = f"No deployment named {name!r:.120} is running. GET {MODELS_PATH} lists those that are."
            raise GatewayError(HTTPStatus.NOT_FOUND, detail)
        if not route.upstreams:
            detail = f"The deployment {name} has no running engine yet: its state is {route.state}. Try again."
            raise GatewayError(HTTPStatus.SERVICE_UNAVAILABLE, detail)
        return route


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


async def _first_of(*awaitables: Awaitable[object]) -> None:
    """Ends as the first of them to finish does, or of several the first that is named. The others are cancelled."""
    tasks = [asyncio.ensure_future(each) for each in awaitables]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        min(done, key=tasks.index).result()
    finally:
        for task in tasks:
            task.cancel()


def _describe(route: Route) -> dict[str, Any]:
    created = int(route.created_at.timestamp())
    return {
        "id": route.name,
        "object": "model",
        "created": created,
        "owned_by": "kvdash",
        "max_model_len": route.max_model_len,
    }
