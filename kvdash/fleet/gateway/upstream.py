"""A running engine as the gateway sees it: where it is, how busy, and whether it still answers."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import aiohttp

PROBE_EVERY_S = 2
PROBE_TIMEOUT_S = 6
# A prefix that everyone shares, such as a system prompt, must not draw all requests to one replica.
MAX_EXTRA_LOAD_FOR_PREFIX = 8


@dataclass(eq=False)
class Upstream:
    replica_id: int
    url: str
    api_key: str = field(repr=False)
    is_stale: bool = False
    reported_load: int = 0
    """Running and waiting requests as the engine last told, which counts those of other web processes."""
    _flights: set[asyncio.Timeout] = field(default_factory=set)
    _watchdog: asyncio.Task[None] | None = None

    @property
    def load(self) -> int:
        return max(len(self._flights), self.reported_load)

    @property
    def authorization(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.api_key}"}

    @asynccontextmanager
    async def flight(self, client: aiohttp.ClientSession) -> AsyncIterator[None]:
        """Raises TimeoutError in the block if the engine goes silent.

        A request may rightly queue for minutes, so it has no deadline of its own: the engine's health decides.
        """
        async with asyncio.timeout(None) as deadline:
            self._flights.add(deadline)
            if self._watchdog is None or self._watchdog.done():
                self._watchdog = asyncio.create_task(self._watch(client))
            try:
                yield
            finally:
                self._flights.discard(deadline)

    async def _watch(self, client: aiohttp.ClientSession) -> None:
        while self._flights:
            await asyncio.sleep(PROBE_EVERY_S)
            if self._flights and await self._is_silent(client):
                for deadline in self._flights:
                    if not deadline.expired():
                        deadline.reschedule(0)

    async def _is_silent(self, client: aiohttp.ClientSession) -> bool:
        try:
            async with asyncio.timeout(PROBE_TIMEOUT_S), client.get(f"{self.url}/health", headers=self.authorization):
                return False
        except aiohttp.ClientConnectorError as error:
            # An engine that is finishing its last requests has closed its port, and so refuses.
            return not isinstance(error.os_error, ConnectionRefusedError)
        except TimeoutError:
            return True
        except aiohttp.ClientError:
            return False


def in_order_of_preference(upstreams: Sequence[Upstream], prefix_holder_id: int | None) -> list[Upstream]:
    """The holder of the prompt's prefix, then the least loaded. Those on a silent host are the last resort."""

    def cost(upstream: Upstream) -> tuple[bool, int]:
        holds_prefix = upstream.replica_id == prefix_holder_id
        return upstream.is_stale, upstream.load - (MAX_EXTRA_LOAD_FOR_PREFIX if holds_prefix else 0)

    return sorted(upstreams, key=cost)
