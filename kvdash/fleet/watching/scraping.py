"""Asks all servers for their metrics at once, within a time and a size, following no redirect."""

import asyncio
import json
import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from http import HTTPStatus
from typing import Any

import aiohttp

from kvdash.fleet.watching.metrics_page import parse_page
from kvdash_inference.engines.metrics import FORMATS, WHEN_ABSENT, WHEN_NOT_SERVED
from kvdash_inference.engines.registry import titles_with
from kvdash_inference.errors import InputError
from kvdash_inference.metrics.exposition import Exposition
from kvdash_inference.metrics.facts import Facts
from kvdash_inference.metrics.reading import Reading

TIMEOUT_S = 3
MAX_BYTES = 8 << 20

_STARTED = "start_time_seconds"
_HINTS = {
    401: "Give the server's API key.",
    403: "Give the server's API key.",
    404: WHEN_NOT_SERVED,
}

logger = logging.getLogger(__name__)


class NoAnswer(InputError):
    """It may well answer the next time."""


@dataclass(frozen=True)
class ScrapeTarget:
    url: str
    api_key: str
    describe: bool
    """Also ask for its version, model and settings."""


@dataclass(frozen=True)
class Scrape:
    engine: str
    readings: list[Reading]
    facts: Facts
    described: Facts | None = None


def scrape_all(targets: Sequence[ScrapeTarget]) -> list[Scrape | InputError]:
    """A name server that hangs holds a thread, for which `asyncio.run` would wait."""
    with closing(asyncio.new_event_loop()) as loop:
        loop.set_default_executor(ThreadPoolExecutor(len(targets) + 1))
        return loop.run_until_complete(_scrape_together(targets))


def read_metrics(text: str) -> Scrape:
    return read_families(partial(parse_page, text.replace("\0", "")))


def read_families(find: Callable[[str, Sequence[str]], Exposition]) -> Scrape:
    """`find` gives a server's samples of the named families under a prefix."""
    for engine, metrics in FORMATS.items():
        exposition = find(metrics.prefix, metrics.families)
        if engines := exposition.engines(*metrics.usage_families):
            started_s = find("process", [_STARTED]).gauge(_STARTED)
            readings = [replace(metrics.read(one), engine=name, started_s=started_s) for name, one in engines.items()]
            return Scrape(engine, readings, metrics.facts(list(engines.values())))
    engine = titles_with("metrics")
    raise InputError(f"Its /metrics says nothing of a {engine} cache. {WHEN_ABSENT}")


async def _scrape_together(targets: Sequence[ScrapeTarget]) -> list[Scrape | InputError]:
    """Pages are read once all have come, or reading some would use up the time of the others."""
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar()) as session:
        fetches = (_fetch(session, target, "/metrics") for target in targets)
        pages = await asyncio.gather(*fetches, return_exceptions=True)
        scrapes = list(map(_read_page, targets, pages))
        return await asyncio.gather(*map(partial(_described, session), targets, scrapes))


def _read_page(target: ScrapeTarget, page: bytes | BaseException) -> Scrape | InputError:
    if isinstance(page, BaseException):
        return _problem(target, page)
    try:
        return read_metrics(page.decode(errors="replace"))
    except Exception as error:
        return _problem(target, error)


async def _described(
    session: aiohttp.ClientSession, target: ScrapeTarget, scrape: Scrape | InputError
) -> Scrape | InputError:
    """Without an answer, what it said before stands, and it is asked again in the next round."""
    if isinstance(scrape, InputError) or not target.describe:
        return scrape
    try:
        async with asyncio.timeout(TIMEOUT_S):
            described = await FORMATS[scrape.engine].describe(partial(_ask, session, target))
        return replace(scrape, described=described)
    except (NoAnswer, TimeoutError):
        return scrape
    except Exception as error:
        return _problem(target, error)


def _problem(target: ScrapeTarget, error: BaseException) -> InputError:
    """Whatever goes wrong with one server is that server's problem, and no other's."""
    if isinstance(error, InputError):
        return error
    logger.error("The server at %s could not be scraped", target.url, exc_info=error)
    return InputError(f"kvdash failed on it with {type(error).__name__}. Its log has the details.")


async def _ask(session: aiohttp.ClientSession, target: ScrapeTarget, path: str) -> Mapping[str, Any]:
    try:
        answer = json.loads(await _fetch(session, target, path))
    except NoAnswer:
        raise
    except (ValueError, RecursionError):
        return {}
    return answer if isinstance(answer, dict) else {}


async def _fetch(session: aiohttp.ClientSession, target: ScrapeTarget, path: str) -> bytes:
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
        raise NoAnswer(f"It did not answer within {TIMEOUT_S} s.") from error
    except aiohttp.ClientConnectorError as error:
        raise NoAnswer(f"It cannot be reached: {error.os_error}.") from error
    except aiohttp.ClientError as error:
        # The error's own words may quote what came back, which may not be for our users' eyes.
        raise NoAnswer(f"It did not give a whole HTTP answer ({type(error).__name__}).") from error


def _demand_success(path: str, status: int) -> None:
    if HTTPStatus.MULTIPLE_CHOICES <= status < HTTPStatus.BAD_REQUEST:
        raise InputError(f"Its {path} redirects, and redirects are not followed. Give the address that it leads to.")
    if status != HTTPStatus.OK:
        error = NoAnswer if status >= HTTPStatus.INTERNAL_SERVER_ERROR else InputError
        raise error(f"Its {path} answers {status}. {_HINTS.get(status, '')}".strip())
