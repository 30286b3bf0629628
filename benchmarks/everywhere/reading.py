"""Every GET. Each is asked in every way that its own page or description offers, and the slowest way is reported."""

import html
import re
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import httpx

from benchmarks.everywhere.timing import REPEATS, TARGET_MS, NotCovered, Timings
from support.flows import live
from support.routes import api_operations

# In most rows of the long lists, in a few, in none, and an age.
SEARCHES = ("model", "model-1234 user", "absent", "3 days ago")
# A download of every row takes as long as there are rows.
TARGETS_MS = {"/": 200, "/audits/export": None, "/api/v1/audits/export": None}
# `{n}` is new at each request, so that no kept answer is timed.
QUESTIONS = {
    "/check": ["model=Qwen/Qwen3-32B&gpu=L40S&max_model_len=32{n}", "model=team/model-9&gpu=L4"],
    "/search": ["model=Qwen/Qwen3-32B&context=8{n}&users=50", "model=Llama-3.3-70B&context=8{n}&users=200"],
    "/grid": ["context=8{n}"],
    "/api/v1/grid": ["context=8{n}"],
    "/api/v1/checks": ["name=team/model-7", "verdict=refused"],
    "/api/v1/warnings": ["name=team/model-7"],
    "/api/v1/deployments": ["state=running"],
}
_numbers = count(100)


def time_read(timings: Timings, client: httpx.Client, path: str) -> bool:
    """False where the path takes no GET."""
    first = client.get(path)
    if first.status_code == httpx.codes.METHOD_NOT_ALLOWED:
        return False
    _require(first)
    queries = dict.fromkeys(["", *QUESTIONS.get(path, ()), *_offered(path, first)])
    exports = [query for query in queries if "format=csv" in query]

    def ask(query: str) -> Callable[[], None]:
        return lambda: _require(client.get(f"{path}?{query.replace('{n}', str(next(_numbers)))}"))

    # One look at each picks the two that are worth a median. These two may be kept answers by then.
    glances = {query: timings.elapsed_ms(ask(query)) for query in queries if query not in exports}
    slowest = sorted(glances, key=glances.__getitem__)[-2:] + [query for query in queries if "{n}" in query]
    time_ms, query = max((timings.median_ms([ask(query)] * REPEATS), query) for query in slowest)
    timings.note(f"GET {path}?{query}".rstrip("?"), time_ms, TARGETS_MS.get(path, TARGET_MS))
    for query in exports[:1]:
        timings.note(f"GET {path}?{query} (every row)", timings.elapsed_ms(ask(query)), None)
    return True


def time_snapshot(timings: Timings, client: httpx.Client) -> None:
    def receive() -> None:
        with live(client, max_size=None) as socket:
            socket.recv(timeout=60)

    timings.note("/ws/live, to the end of its snapshot", timings.median_ms([receive] * REPEATS))


def _require(response: httpx.Response) -> None:
    if not response.is_success:
        raise NotCovered(f"{response.url.query.decode()} answers {response.status_code}")


def _offered(path: str, response: httpx.Response) -> Iterator[str]:
    if operation := api_operations().get(("GET", path)):
        for parameter in operation["parameters"]:
            yield from (f"{parameter['name']}={value}" for value in _values(parameter, response))
        return
    for link in map(html.unescape, re.findall(r'href="\?([^"]+)"', response.text)):
        yield link
        if link.startswith("sort="):
            yield link.replace("sort=", "sort=-").replace("--", "")
            yield f"{link}&q={SEARCHES[1]}"
        if link.startswith("page="):
            yield "page=1000000"
    if 'name="q"' in response.text:
        yield from (f"q={words}" for words in SEARCHES)


def _values(parameter: dict[str, Any], response: httpx.Response) -> list[object]:
    if parameter["name"] == "offset":
        return [max(response.json()["count"] - 100, 0)]
    return parameter["schema"].get("enum", [])
