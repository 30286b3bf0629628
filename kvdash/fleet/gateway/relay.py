"""Passing one request to an engine, and its answer back."""

import json
import logging
from dataclasses import dataclass
from http import HTTPStatus

import aiohttp

from kvdash.fleet.gateway.affinity import Affinity, prefix_digests
from kvdash.fleet.gateway.answers import Answer, GatewayError
from kvdash.fleet.gateway.bodies import RoutingFields
from kvdash.fleet.gateway.routes import Route, Routes
from kvdash.fleet.gateway.upstream import Upstream, in_order_of_preference
from kvdash.live import bus
from kvdash.live.hub import hub

CONNECT_TIMEOUT_S = 3
# Below the time after which an engine closes an idle connection.
KEEP_ALIVE_S = 60
_BUSY = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Call:
    path: str
    body: bytes
    fields: RoutingFields
    salt: str


class Relay:
    def __init__(self, routes: Routes) -> None:
        self._routes = routes
        self._affinity = Affinity()
        hub.listen("prefix", lambda message: self._affinity.remember(message["digests"], message["replica_id"]))
        hub.listen("occupancy", self._note_load)

    async def __aenter__(self) -> None:
        self._client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_S),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_TIMEOUT_S),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def __aexit__(self, *_: object) -> None:
        await self._client.close()

    async def pass_on(self, call: Call, route: Route, answer: Answer) -> None:
        """Try each replica until one answers. Nothing is tried again once the client has a byte of an answer."""
        digests = prefix_digests(call.fields, call.salt) if len(route.upstreams) > 1 else []
        upstreams = in_order_of_preference(route.upstreams, self._affinity.holder(digests))
        for upstream in upstreams:
            if digests:
                self._share_prefix(digests, upstream)
            try:
                if await self._ask(upstream, call, answer, may_decline=upstream is not upstreams[-1]):
                    return
            except (aiohttp.ClientError, TimeoutError) as error:
                logger.warning("Replica %s of %s does not answer: %r", upstream.replica_id, route.name, error)
                self._routes.invalidate()
        raise GatewayError(HTTPStatus.SERVICE_UNAVAILABLE, f"The engine of {route.name} does not answer. Try again.")

    async def _ask(self, upstream: Upstream, call: Call, answer: Answer, *, may_decline: bool) -> bool:
        headers = {**upstream.authorization, "Content-Type": "application/json", "X-Cache-Salt": call.salt}
        try:
            async with (
                upstream.flight(self._client),
                self._client.post(upstream.url + call.path, data=call.body, headers=headers) as response,
            ):
                if may_decline and response.status in _BUSY:
                    return False
                content_type = response.headers.get("Content-Type", response.content_type)
                await answer.begin(response.status, content_type, response.content_length)
                await (_pass_events if answer.is_stream else _pass_body)(response, answer)
        except (aiohttp.ClientError, TimeoutError) as error:
            if not answer.has_begun:
                raise
            detail = "The engine stopped answering before it finished. Try again."
            raise GatewayError(HTTPStatus.BAD_GATEWAY, detail) from error
        return True

    def _share_prefix(self, digests: list[str], upstream: Upstream) -> None:
        self._affinity.remember(digests, upstream.replica_id)
        bus.send({"type": "prefix", "digests": digests, "replica_id": upstream.replica_id})

    def _note_load(self, message: bus.Message) -> None:
        route = self._routes.known(message["name"])
        if route is None or len(route.upstreams) < 2:
            return
        frame = json.loads(message["text"])
        for upstream in route.upstreams:
            if upstream.replica_id == frame.get("replica"):
                upstream.reported_load = frame["running"] + frame["waiting"]


async def _pass_body(response: aiohttp.ClientResponse, answer: Answer) -> None:
    """As it comes, since many choices with their log-probabilities make hundreds of megabytes."""
    async for chunk in response.content.iter_any():
        await answer.send_part(chunk)
    await answer.end(b"")


async def _pass_events(response: aiohttp.ClientResponse, answer: Answer) -> None:
    """Only whole events are passed on, so that an error can follow any of them."""
    unfinished = b""
    async for chunk in response.content.iter_any():
        events, end, unfinished = (unfinished + chunk).rpartition(b"\n\n")
        if end:
            await answer.send_part(events + end)
    await answer.end(unfinished)
