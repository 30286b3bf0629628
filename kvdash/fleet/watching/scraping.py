"""Asking servers for their metrics: all at once, within a time and a size, and never following a redirect."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from http import HTTPStatus
from typing import Any

import aiohttp

from kvdash.fleet.history.readings import Reading
from kvdash.fleet.watching.dialect import Dialect
from kvdash.fleet.watching.exposition import Exposition, process_start_s
from kvdash.fleet.watching.facts import Facts
from kvdash.fleet.watching.sglang import SGLANG
from kvdash.fleet.watching.vllm import VLLM
from kvdash_inference.errors import InputError

DIALECTS = (VLLM, SGLANG)
TIMEOUT_S = 3
MAX_BYTES = 8 << 20

_HINTS = {
    401: "Give the server's API key.",
    403: "Give the server's API key.",
    404: "SGLang needs --enable-metrics.",
}


@dataclass(frozen=True)
class Target:
    url: str
    api_key: str
    describe: bool
    """Also ask for its version, model and settings."""


@dataclass(frozen=True)
class Scrape:
    dialect: Dialect
    readings: list[Reading]
    facts: Facts
    described: Facts | None = None


def scrape_all(targets: Sequence[Target]) -> list[Scrape | InputError]:
    async def scrape_together() -> list[Scrape | InputError]:
        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar()) as session:
            return await asyncio.gather(*(_scrape(session, target) for target in targets))

    return asyncio.run(scrape_together())


def read_metrics(text: str) -> Scrape:
    text = text.replace("\0", "")
    for dialect in DIALECTS:
        if engines := Exposition.parse(text, dialect.name, dialect.families).engines(*dialect.usage_families):
            started_s = process_start_s(text)
            readings = [replace(dialect.read(one), engine=name, started_s=started_s) for name, one in engines.items()]
            return Scrape(dialect, readings, dialect.facts(list(engines.values())))
    raise InputError(
        "Its /metrics says nothing of a vLLM or SGLang cache. vLLM leaves that out under --disable-log-stats, "
        "and SGLang until it has served a request."
    )


async def _scrape(session: aiohttp.ClientSession, target: Target) -> Scrape | InputError:
    try:
        scrape = read_metrics((await _fetch(session, target, "/metrics")).decode(errors="replace"))
    except InputError as error:
        return error
    if target.describe:
        return replace(scrape, described=await scrape.dialect.describe(partial(_ask, session, target)))
    return scrape


async def _ask(session: aiohttp.ClientSession, target: Target, path: str) -> Mapping[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(answer := json.loads(await _fetch(session, target, path)), dict):
            return answer
    return {}


async def _fetch(session: aiohttp.ClientSession, target: Target, path: str) -> bytes:
    headers = {"Authorization": f"Bearer {target.api_key}"} if target.api_key else {}
    try:
        async with (
            asyncio.timeout(TIMEOUT_S),
            session.get(target.url + path, headers=headers, allow_redirects=False) as response,
        ):
            _demand_success(path, response.status)
            body = bytearray()
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > MAX_BYTES:
                    raise InputError(f"Its {path} is larger than {MAX_BYTES >> 20} MiB.")
            return bytes(body)
    except TimeoutError as error:
        raise InputError(f"It did not answer within {TIMEOUT_S} s.") from error
    except aiohttp.ClientConnectorError as error:
        raise InputError(f"It cannot be reached: {error.os_error}.") from error
    except aiohttp.ClientError as error:
        # The error's own words may quote what came back, which need not be meant for those who read ours.
        raise InputError(f"It did not give a whole HTTP answer ({type(error).__name__}).") from error


def _demand_success(path: str, status: int) -> None:
    if HTTPStatus.MULTIPLE_CHOICES <= status < HTTPStatus.BAD_REQUEST:
        raise InputError(f"Its {path} redirects, and redirects are not followed. Give the address that it leads to.")
    if status != HTTPStatus.OK:
        raise InputError(f"Its {path} answers {status}. {_HINTS.get(status, '')}".strip())
