"""From two commands to a message and a live page, through `kvdash up` and its beat."""

import json
import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect

from support.browser import browser_page
from support.receivers import webhook
from support.server import running, wait_until
from support.watched import answered, stand_in, vllm_metrics, vllm_requests

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running(tmp_path_factory.mktemp("home")) as server:
        yield server


def test_beat_runs_an_audit_and_a_full_cache_reaches_a_webhook(server):
    def told(title):
        return wait_until(lambda: [message for message in hook.received if message["title"] == title], every_s=0.2)

    with stand_in(vllm_metrics(usage=0.97)) as vllm, webhook() as hook:
        server.run("watch", "production", vllm.url)
        assert server.run("notify", "add", f"{hook.url}/SECRET", "--only", "production") == "The test was sent."
        client = server.client()
        rules = {rule.pop("id"): rule for rule in client.get("/api/v1/alert-rules").json()["items"]}
        [pk] = (pk for pk, rule in rules.items() if rule["metric"] == "occupancy")
        client.put(f"/api/v1/alert-rules/{pk}", json=rules[pk] | {"duration_s": 1}).raise_for_status()
        assert "97%" in told("[warning] production: Cache nearly full")[0]["message"]

        # The default audit is brought forward, rather than waited for.
        with closing(sqlite3.connect(server.home / "kvdash.db", timeout=60)) as database, database:
            database.execute("UPDATE audits_audit SET next_run_at = datetime('now')")
        wait_until(lambda: "saturated" in client.get("/api/v1/findings").text, every_s=0.2)
        assert client.get("/api/v1/audits/1/runs").json()["items"][0]["trigger"] == "schedule"
        assert "saturated" not in client.get("/api/v1/deliveries").text
        client.post("/api/v1/channels", json={"url": f"{hook.url}/SECRET"}).raise_for_status()
        assert "SECRET" not in server.log.read_text()
        assert server.run("notify", "remove", "Webhook 2") == "Removed Webhook 2."
        assert server.run("notify", "list") == "Webhook  (Webhook)  production, from warning up"


def test_a_watched_servers_page_follows_it_and_keeps_its_figures_when_it_goes_down(server):
    with stand_in() as vllm, browser_page(server.run("login-link")) as page:
        page.goto(f"{server.url}/watched-servers/new")
        for label, value in (("Name", "staging"), ("URL", vllm.url), ("Card", "L40S")):
            page.get_by_label(label, exact=True).fill(value)
        page.keyboard.press("Enter")
        now = page.locator("#now")
        expect(now).to_contain_text("25.0%")
        expect(page.get_by_text("outside the range predicted for 1 × L40S")).to_be_visible()

        vllm.answers["/metrics"] = vllm_metrics(usage=0.6, preemptions=7)
        expect(now).to_contain_text("60.0%")
        expect(page.locator("[data-chart=cache] .u-legend")).to_contain_text("60%")

        def shows_latency():
            served.append(answered(1, ttft_s=8))
            vllm.answers["/metrics"] = vllm_metrics(usage=0.6) + vllm_requests(*served)
            return "p908,400" in page.locator("[data-chart=ttft] .u-legend").text_content()

        served = []
        wait_until(shows_latency, every_s=0.5)

        vllm.answers["/metrics"] = 503
        expect(now).to_contain_text("These figures are stale")
        expect(now).to_contain_text("60.0%")


def test_a_live_chart_weighs_engines_by_their_pools(server):
    added = server.client().post("/api/v1/watched-servers", json={"name": "quiet", "url": "127.0.0.1:1"}).json()
    frame = {"type": "occupancy", "server": added["id"], "running": 0, "waiting": 0, "cached_usage": None}
    engines = [
        {"replica": 1, "usage": 1, "total_blocks": 300, "host_usage": 1, "host_total_blocks": 10},
        {"replica": 2, "usage": 0, "total_blocks": 100, "host_usage": 0, "host_total_blocks": 40},
    ]
    with browser_page(server.run("login-link")) as page:
        sockets = []
        page.route_web_socket("**/ws/live*", lambda socket: sockets.append(socket))
        page.goto(f"{server.url}/watched-servers/{added['id']}")
        legend = page.locator("[data-chart=cache] .u-legend")
        expect(legend).to_be_visible()
        wait_until(lambda: page.title() and sockets)
        for engine in engines:
            sockets[-1].send(json.dumps(frame | engine))
        expect(legend).to_contain_text("In use75%")
        expect(legend).to_contain_text("Host tier20%")
