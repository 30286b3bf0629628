"""Finds the routes by asking Django, and visits the pages as a signed-in admin and the API with a token."""

import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import httpx

from benchmarks.everywhere.changing import BODIES, send, time_change, turn
from benchmarks.everywhere.reading import time_read, time_snapshot
from benchmarks.everywhere.timing import REPEATS, NotCovered, Timings
from kvdash.accounts.models import User
from kvdash.accounts.roles import COMMAND_LINE
from kvdash.accounts.services.links import create_link
from support.routes import every_route
from support.server import Server

# Beside Django's routes. Completions need an engine: `benchmarks.fleet` times what the gateway adds to them.
OTHER_PATHS = ("/v1/models", "/static/css/theme.css")
SESSION_PATHS = ("/sign-in/1", "/sign-out")
IDLE_S, MOST_IDLE_WAITS = 0.06, 100


def visit(timings: Timings, server: Server, server_url: str, prefix: str) -> None:
    routes = [*every_route(), *(("GET", path) for path in OTHER_PATHS)]
    routes = [(method, path) for method, path in routes if path.startswith(prefix) and path not in SESSION_PATHS]
    with server.client() as script, httpx.Client(base_url=server.url, timeout=120) as browser:
        _time_sessions(timings, browser)

        def client(path: str) -> httpx.Client:
            return script if path.startswith(("/api/", "/v1/")) else browser

        only_posts = set()
        for path in (path for method, path in routes if method == "GET"):
            with _or_named(timings, f"GET {path}"):
                if not time_read(timings, client(path), path):
                    only_posts.add(path)
        time_snapshot(timings, script)
        for method, path in sorted(routes, key=lambda route: turn(*route)):
            is_change = path.startswith("/api/") or path in only_posts or path in BODIES or _has_form(browser, path)
            if method != "GET" and is_change:
                with _or_named(timings, f"{method} {path}"):
                    time_change(timings, client(path), method, path, server_url)
                _wait_until_idle(server)


def _time_sessions(timings: Timings, browser: httpx.Client) -> None:
    """Leaves the browser signed in."""
    times: dict[str, list[float]] = {"GET /sign-in/1": [], "POST /sign-in/1": [], "POST /sign-out": []}
    for is_last in [False] * REPEATS + [True]:
        link = create_link(COMMAND_LINE, User.objects.get(pk=1))
        steps = [("GET", link), ("POST", link), ("POST", "/sign-out")][: 2 if is_last else 3]
        for taken, step in zip(times.values(), steps, strict=False):
            taken.append(timings.elapsed_ms(partial(send, browser, *step)))
    for name, taken in times.items():
        timings.note(name, statistics.median(taken))


def _wait_until_idle(server: Server) -> None:
    """What a change sets off, such as an audit's run, is not charged to the next request."""
    for _ in range(MOST_IDLE_WAITS):
        before_s = cpu_time_s(server)
        time.sleep(IDLE_S)
        if cpu_time_s(server) - before_s < IDLE_S / 10:
            return


def cpu_time_s(server: Server) -> float:
    """From Linux's clock for another process, as clock_getcpuclockid(3) numbers it. /proc counts only in 10 ms."""
    return time.clock_gettime(~server.process.pid << 3 | 2)


def _has_form(browser: httpx.Client, path: str) -> bool:
    """One that posts to its own page."""
    forms = (tag.partition(">")[0] for tag in browser.get(path).text.split("<form")[1:])
    return any('method="post"' in form and "action=" not in form for form in forms)


@contextmanager
def _or_named(timings: Timings, name: str) -> Iterator[None]:
    try:
        yield
    except NotCovered as reason:
        timings.gaps.append(f"{name}: {reason}")
