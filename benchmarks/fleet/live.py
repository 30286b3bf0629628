"""From a worker's publishing of an occupancy frame, through Redis and a web process, to 1,000 websockets.

A design that cannot keep up with ten frames a second falls further behind the longer it runs, so the stock design's
delay for a single frame is printed too.
"""

import asyncio
import base64
import gc
import inspect
import os
import re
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
from channels_redis.core import RedisChannelLayer

from benchmarks.fleet.stage import joined
from benchmarks.fleet.stock import layer_options
from benchmarks.report import show
from kvdash.live import publish_latest
from support.server import wait_until
from support.services import free_port, redis_server

CLIENTS = 1000
STALLED_CLIENTS = 50
FRAMES = 50
INTERVAL_S = 0.1
MARK = re.compile(rb"<\d+>")
FLOOD_FRAMES, FLOOD_FRAME_BYTES = 2000, 16_000
_numbers = count(10**6)


def frame(size_bytes: int = 400) -> dict[str, object]:
    return {"type": "occupancy", "name": "model", "figures": "x" * size_bytes, "mark": f"<{next(_numbers)}>"}


class Audience:
    """Clients that only look for a frame's mark, so that the server's work is what is timed."""

    def __init__(self, port: int, token: str, welcome: bytes = b"snapshot") -> None:
        self._port, self._token = port, token
        self.transports: list[asyncio.Transport] = []
        self._heard: list[tuple[float, bytes]] = []
        self._last_mark, self._awaited, self._all_heard = welcome, 0, asyncio.Event()

    async def join(self, clients: int) -> None:
        for _ in range(clients // 50):
            self._awaited = 50
            self._all_heard.clear()
            for _ in range(50):
                await asyncio.get_running_loop().create_connection(partial(_Client, self), "127.0.0.1", self._port)
            await self._all_heard.wait()

    async def delays_ms(self, send: Callable[[dict[str, object]], object], frames: int) -> list[float]:
        """Frames leave at an engine's pace, whether or not the last one has arrived."""
        sent_at, started = {}, time.perf_counter()
        self._heard = []
        for number in range(frames):
            await asyncio.sleep(started + (number + 1) * INTERVAL_S - time.perf_counter())
            message = frame()
            mark = self._last_mark = str(message["mark"]).encode()
            self._awaited, sent_at[mark] = len(self.transports), time.perf_counter()
            self._all_heard.clear()
            if inspect.isawaitable(sending := send(message)):
                await sending
        await self._all_heard.wait()
        marked = ((at, mark) for at, data in self._heard for mark in MARK.findall(data))
        return [1000 * (at - sent_at[mark]) for at, mark in marked if mark in sent_at]

    def greet(self, transport: asyncio.Transport) -> None:
        self.transports.append(transport)
        headers = f"Upgrade: websocket\r\nConnection: Upgrade\r\nAuthorization: Bearer {self._token}\r\n"
        key = f"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {base64.b64encode(os.urandom(16)).decode()}\r\n"
        transport.write(f"GET /ws/live HTTP/1.1\r\nHost: 127.0.0.1\r\n{headers}{key}\r\n".encode())

    def hear(self, data: bytes) -> None:
        self._heard.append((time.perf_counter(), data))
        if self._last_mark in data:
            self._awaited -= 1
            if not self._awaited:
                self._all_heard.set()

    def leave(self) -> None:
        for transport in self.transports:
            transport.abort()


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
    beside_stalled = await audience.delays_ms(publish_latest, FRAMES)
    stalled.leave()
    delays = await audience.delays_ms(publish_latest, FRAMES)
    audience.leave()
    show(f"Event to {CLIENTS:,} clients, median", statistics.median(delays), "ms")
    show(f"Event to {CLIENTS:,} clients, p99", p99(delays), "ms", at_most=50)
    show("The same beside the clients that do not read, p99", p99(beside_stalled), "ms", at_most=50)
    return p99(delays)


async def stock(redis_url: str) -> tuple[float, float]:
    port = free_port()
    options = ["--factory", "--port", str(port), "--log-level", "critical", "--lifespan", "off"]
    command = [sys.executable, "-m", "uvicorn", "benchmarks.fleet.stock:application", *options]
    with subprocess.Popen(command) as process:
        try:
            wait_until(lambda: _is_listening(port))
            audience = Audience(port, "", b"Switching Protocols")
            await audience.join(CLIENTS)
            send = partial(RedisChannelLayer(**layer_options(redis_url)).group_send, "stock")
            single, stream = [await audience.delays_ms(send, frames) for frames in (1, FRAMES)]
            audience.leave()
        finally:
            process.kill()
    return p99(single), p99(stream)


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def main() -> None:
    gc.disable()  # A pause of the clients' own would count against the server.
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with redis_server() as redis_url:
        with joined("web", REDIS_URL=redis_url) as server:
            port = int(server.url.rpartition(":")[2])
            ours_ms = uvloop.run(ours(port, server.token("viewer"), psutil.Process(server.process.pid)))
        single_ms, stream_ms = uvloop.run(stock(redis_url))
    show("A stock group send, p99", stream_ms, "ms")
    show("A stock group send of a single frame, p99", single_ms, "ms")
    show("Ours is better by", stream_ms / ours_ms, "times", at_least=20)


if __name__ == "__main__":
    main()
