"""The time to the first token through /v1, against the same request sent straight to the engine."""

import asyncio
import statistics
import time

import aiohttp

from benchmarks.fleet.stage import joined
from benchmarks.report import show
from support.flows import ROOMY, deploy, save_tiny_model, serving

ROUNDS = 500
BODY = {"model": "tiny", "prompt": list(range(64)), "max_tokens": 1, "stream": True, "return_token_ids": True}


async def first_token_ms(session: aiohttp.ClientSession, url: str, authorization: str) -> float:
    started = time.perf_counter()
    async with session.post(f"{url}/v1/completions", json=BODY, headers={"Authorization": authorization}) as response:
        assert b"token_ids" in await response.content.readline()
        elapsed_ms = 1000 * (time.perf_counter() - started)
        await response.read()
    return elapsed_ms


async def in_turns(*targets: tuple[str, str]) -> list[float]:
    async with aiohttp.ClientSession() as session:
        rounds = [[await first_token_ms(session, *target) for target in targets] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def main() -> None:
    with joined("up") as server, server.client() as client:
        from kvdash.fleet.models import Replica

        serving(client, deploy(client, "tiny", save_tiny_model(server.home / "models" / "tiny"), ROOMY))
        replica = Replica.objects.get()
        targets = (replica.url, f"Bearer {replica.api_key}"), (server.url, client.headers["Authorization"])
        direct_ms, through_ms = asyncio.run(in_turns(*targets))
    show("First token straight from the engine, median", direct_ms, "ms")
    show("The gateway adds", through_ms - direct_ms, "ms", at_most=2)


if __name__ == "__main__":
    main()
