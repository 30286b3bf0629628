"""From a worker's publishing of an occupancy frame, through Redis and a web process, to 1,000 websockets.

Each frame is sent once the one before has reached everyone, so a slow design is not also charged for its backlog.
"""

import asyncio
import base64
import inspect
import os
import resource
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import count

import psutil
import uvloop
from django.utils.module_loading import import_string

from benchmarks.fleet.stage import joined
from benchmarks.fleet.stock import layer_options
from benchmarks.report import show
from kvdash.live import publish_latest
from support.server import wait_until
from support.services import free_port, redis_server

CLIENTS = 1000
STALLED_CLIENTS = 50
INTERVAL_S = 0.1
FLOOD_FRAMES, FLOOD_FRAME_BYTES = 2000, 16_000
STOCK_LAYERS = ("channels_redis.core.RedisChannelLayer", "channels_redis.pubsub.RedisPubSubChannelLayer")
_numbers = count(10**6)


def frame(size_bytes: int = 400) -> dict[str, object]:
    return {"type": "occupancy", "name": "model", "figures": "x" * size_bytes, "mark": f"<{next(_numbers)}>"}


class Audience:
    """Clients that only look for a frame's mark, so that the server's work is what is timed."""

    def __init__(self, port: int, token: str) -> None:
        self._port, self._token = port, token
        self.transports: list[asyncio.Transport] = []
        self._expect(b"Switching Protocols", 0)

    async def join(self, clients: int) -> None:
        for _ in range(clients // 50):
            self._expect(b"Switching Protocols", 50)
            for _ in range(50):
                await asyncio.get_running_loop().create_connection(partial(_Client, self), "127.0.0.1", self._port)
            await self._all_heard.wait()

    async def delays_ms(self, send: Callable[[dict[str, object]], object], frames: int) -> list[float]:
        delays = []
        for _ in range(frames):
            await asyncio.sleep(INTERVAL_S)
            message = frame()
            self._expect(str(message["mark"]).encode(), len(self.transports))
            sent_at = time.perf_counter()
            if inspect.isawaitable(sending := send(message)):
                await sending
            await asyncio.wait_for(self._all_heard.wait(), 60)
            delays += [1000 * (heard_at - sent_at) for heard_at in self._heard_at]
        return delays

    def greet(self, transport: asyncio.Transport) -> None:
        self.transports.append(transport)
        headers = f"Upgrade: websocket\r\nConnection: Upgrade\r\nAuthorization: Bearer {self._token}\r\n"
        key = f"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {base64.b64encode(os.urandom(16)).decode()}\r\n"
        transport.write(f"GET /ws/live HTTP/1.1\r\nHost: 127.0.0.1\r\n{headers}{key}\r\n".encode())

    def hear(self, data: bytes) -> None:
        if self._mark in data:
            self._heard_at.append(time.perf_counter())
            if len(self._heard_at) == self._expected:
                self._all_heard.set()

    def leave(self) -> None:
        for transport in self.transports:
            transport.abort()

    def _expect(self, mark: bytes, clients: int) -> None:
        self._mark, self._expected, self._heard_at, self._all_heard = mark, clients, [], asyncio.Event()


class _Client(asyncio.Protocol):
    PING = b"\x89\x04"
    MASKED_PONG = b"\x8a\x84\0\0\0\0"

    def __init__(self, audience: Audience) -> None:
        self._audience = audience

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._audience.greet(transport)

    def data_received(self, data: bytes) -> None:
        self._audience.hear(data)
        if (start := data.find(self.PING)) >= 0:
            self._transport.write(self.MASKED_PONG + data[start + 2 : start + 6])


def p99(delays: list[float]) -> float:
    return statistics.quantiles(delays, n=100)[98]


async def ours(port: int, token: str, server: psutil.Process) -> float:
    stalled = Audience(port, token)
    await stalled.join(STALLED_CLIENTS)
    for transport in stalled.transports:
        transport.pause_reading()
    before = server.memory_info().rss
    for _ in range(FLOOD_FRAMES):
        publish_latest(frame(FLOOD_FRAME_BYTES))
        await asyncio.sleep(0.001)
    unread_mb = STALLED_CLIENTS * FLOOD_FRAMES * FLOOD_FRAME_BYTES / 1e6
    show(
        f"Growth while {STALLED_CLIENTS} clients leave {unread_mb:,.0f} MB unread",
        (server.memory_info().rss - before) / 1e6,
        "MB",
    )

    audience = Audience(port, token)
    await audience.join(CLIENTS)
    await asyncio.sleep(1)
    beside_stalled = await audience.delays_ms(publish_latest, 50)
    stalled.leave()
    delays = await audience.delays_ms(publish_latest, 100)
    audience.leave()
    show(f"Event to {CLIENTS:,} clients, median", statistics.median(delays), "ms")
    show(f"Event to {CLIENTS:,} clients, p99", p99(delays), "ms", at_most=50)
    show("The same beside the clients that do not read, p99", p99(beside_stalled), "ms", at_most=50)
    return p99(delays)


async def stock(layer: str, redis_url: str) -> float:
    port = free_port()
    options = ["--factory", "--port", str(port), "--log-level", "critical", "--lifespan", "off"]
    command = [sys.executable, "-m", "uvicorn", "benchmarks.fleet.stock:application", *options]
    with subprocess.Popen(command, env=os.environ | {"LAYER": layer}) as process:
        try:
            wait_until(lambda: _is_listening(port))
            audience = Audience(port, "")
            await audience.join(CLIENTS)
            delays = await audience.delays_ms(
                partial(import_string(layer)(**layer_options(redis_url)).group_send, "stock"), 5
            )
            audience.leave()
        finally:
            process.kill()
    return p99(delays)


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def main() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with redis_server() as redis_url:
        with joined("web", REDIS_URL=redis_url) as server:
            port = int(server.url.rpartition(":")[2])
            ours_ms = uvloop.run(ours(port, server.token("viewer"), psutil.Process(server.process.pid)))
        core_ms, pubsub_ms = (uvloop.run(stock(layer, redis_url)) for layer in STOCK_LAYERS)
    show("A stock group send, p99", core_ms, "ms")
    show("Ours is better by", core_ms / ours_ms, "times", at_least=20)
    show("A group send on the pub/sub layer, p99", pubsub_ms, "ms")


if __name__ == "__main__":
    main()
