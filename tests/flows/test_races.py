"""A web process on a real PostgreSQL and Redis: changes sent at once, and servers that freeze."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import httpx
import psutil
import psycopg
import pytest
import redis

from kvdash import postgres
from support.server import PATIENCE_S, running, wait_until
from support.services import postgres_server, redis_server
from support.shapes import TINY

NAMED = {
    "users": {"username": "same"},
    "hardware-profiles": {"name": "same", "gpu": "L4"},
    "model-profiles": {"name": "same", "model": TINY},
    "watched-servers": {"name": "same"},
    "audits": {"name": "same"},
    "alert-rules": {"name": "same", "metric": "queue", "fires_at": 9},
    "channels": {"name": "same"},
}


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    with (
        postgres_server() as database_url,
        redis_server() as redis_url,
        running(tmp_path_factory.mktemp("races"), "web", DATABASE_URL=database_url, REDIS_URL=redis_url) as server,
        server.client() as server.api,
    ):
        yield server


def at_once(*calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return sorted(pool.map(lambda call: call().status_code, calls))


def postgres_processes(url):
    with psycopg.connect(url) as database:
        folder = Path(database.execute("SHOW data_directory").fetchone()[0])
    postmaster = psutil.Process(int((folder / "postmaster.pid").read_text().split()[0]))
    return [postmaster, *postmaster.children()]


@contextmanager
def frozen(processes):
    def signal_all(send):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                send(process)

    signal_all(psutil.Process.suspend)
    try:
        yield
    finally:
        signal_all(psutil.Process.resume)


@pytest.mark.parametrize("kind", NAMED)
def test_of_eight_equal_posts_one_is_stored_and_seven_are_told_why_not(web, kind):
    body = NAMED[kind] | ({"url": web.url} if kind in ("watched-servers", "channels") else {})
    assert at_once(*[lambda: web.api.post(f"/api/v1/{kind}", json=body)] * 8) == [201] + [422] * 7


def test_two_imports_of_the_same_cards_in_opposite_orders_both_succeed(web):
    def importing(numbers, price):
        cards = [{"name": f"card {n}", "gpu": "L4", "price_per_hour": price} for n in numbers]
        return lambda: web.api.post("/api/v1/audits/import", files={"file": json.dumps({"hardware": cards})})

    for _ in ("created", "changed"):
        assert at_once(importing(range(30), 1), importing(reversed(range(30)), 2)) == [200, 200]
    profiles = web.api.get("/api/v1/hardware-profiles").json()["items"]
    assert len({profile["price_per_hour"] for profile in profiles if profile["name"].startswith("card")}) == 1


def test_a_form_that_is_sent_eight_times_at_once_is_carried_out_once(web):
    def form_of(url):
        return {"csrfmiddlewaretoken": re.search(r'csrfmiddlewaretoken" value="(\w+)', browser.get(url).text)[1]}

    with httpx.Client(base_url=web.url, timeout=PATIENCE_S) as browser:
        browser.post(web.first_link(), data=form_of(web.first_link()))
        form = form_of("/tokens/new") | {"name": "clicked", "role": "viewer", "days": 1}
        assert at_once(*[lambda: browser.post("/tokens/new", data=form)] * 8) == [200] + [302] * 7
    assert [token["name"] for token in web.api.get("/api/v1/tokens").json()["items"]].count("clicked") == 1


def test_a_slow_statement_is_waited_for_but_a_frozen_one_is_not(web, monkeypatch):
    monkeypatch.setattr(postgres, "ASK_AFTER_S", 0.1)
    monkeypatch.setattr(postgres, "ANSWER_WITHIN_S", PATIENCE_S)
    with postgres.WatchedConnection.connect(web.variables["DATABASE_URL"], autocommit=True) as database:
        assert database.execute("SELECT 7 FROM pg_sleep(0.5)").fetchone() == (7,)
        with frozen([psutil.Process(database.info.backend_pid)]), pytest.raises(psycopg.OperationalError):
            database.execute("SELECT 7")
        assert database.closed


def test_with_redis_frozen_a_change_that_queues_a_task_is_answered(web):
    run = f"/api/v1/audits/{web.api.post('/api/v1/audits', json={'name': 'queued'}).json()['id']}/runs"
    with frozen([psutil.Process(redis.Redis.from_url(web.variables["REDIS_URL"]).info()["process_id"])]):
        assert web.api.post(run).is_success


@contextmanager
def stuck_in_commit(web, username):
    """Gives the future answer to a new user, whose commit waits until the block ends."""
    with (
        ThreadPoolExecutor(1) as pool,
        psycopg.connect(web.variables["DATABASE_URL"], autocommit=True) as database,
    ):
        database.execute("""
            CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql
                AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
            CREATE CONSTRAINT TRIGGER held AFTER INSERT ON accounts_user
                INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hold();
            SELECT pg_advisory_lock(1)
        """)
        answer = pool.submit(web.api.post, "/api/v1/users", json={"username": username})
        wait_until(lambda: database.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone())
        yield answer


def test_with_postgres_frozen_each_answer_says_what_may_be_stored_and_all_recovers(web):
    processes = partial(postgres_processes, web.variables["DATABASE_URL"])
    with stuck_in_commit(web, "unconfirmed") as unconfirmed, frozen(processes()):
        answers = at_once(
            lambda: httpx.get(f"{web.url}/healthz", timeout=PATIENCE_S),
            lambda: web.api.get("/hardware"),
            lambda: web.api.post("/api/v1/users", json={"username": "frozen"}),
            unconfirmed.result,
        )
    assert answers == [503, 503, 503, 504]
    wait_until(lambda: "unconfirmed" in web.api.get("/api/v1/users").text)
    assert "frozen" not in web.api.get("/api/v1/users").text
