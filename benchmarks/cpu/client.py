"""Starting a server, and timing what it streams."""

import asyncio
import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import httpx

Json = dict[str, Any]


@dataclass
class Stream:
    """An answer's tokens, and when each arrived."""

    tokens: list[int] = field(default_factory=list)
    times_s: list[float] = field(default_factory=list)

    def add(self, tokens: Sequence[int]) -> None:
        self.tokens += tokens
        self.times_s += [time.perf_counter()] * len(tokens)


@contextmanager
def serving(command: Sequence[object], env: Mapping[str, str] | None = None) -> Iterator[str]:
    """The address of a server that takes `--port`, once it is healthy."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    url, arguments = f"http://127.0.0.1:{port}", [*map(str, command), "--port", str(port)]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(arguments, env=env, stdout=log, stderr=log) as process,
        httpx.Client(trust_env=False) as client,
    ):
        try:
            while not _is_healthy(client, url):
                if process.poll() is not None:
                    log.seek(0)
                    raise SystemExit(f"{command[0]} did not start:\n{log.read()}")
                time.sleep(0.05)
            yield url
        finally:
            process.kill()


def _is_healthy(client: httpx.Client, url: str) -> bool:
    with suppress(httpx.TransportError):
        return client.get(f"{url}/health").is_success
    return False


def stream_all(url: str, bodies: Sequence[Json], read: Callable[[Stream, Json], None]) -> list[Stream]:
    """Post all the bodies at once. `read` adds an event's tokens to its stream."""

    async def stream_one(session: aiohttp.ClientSession, body: Json) -> Stream:
        stream = Stream()
        body = body | {"stream": True, "temperature": 0, "ignore_eos": True}
        async with session.post(url, json=body) as response:
            async for line in response.content:
                if line.startswith(b"data: {"):
                    read(stream, json.loads(line.removeprefix(b"data: ")))
        return stream

    async def run() -> list[Stream]:
        async with aiohttp.ClientSession(raise_for_status=True, timeout=aiohttp.ClientTimeout()) as session:
            return await asyncio.gather(*(stream_one(session, body) for body in bodies))

    return asyncio.run(run())
