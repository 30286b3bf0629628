"""From two commands to a message, through `kvdash up` and its beat."""

import sqlite3
from contextlib import closing

from support.receivers import webhook
from support.server import running, wait_until
from support.watched import stand_in, vllm_metrics


def test_beat_runs_an_audit_and_a_full_cache_reaches_a_webhook(tmp_path):
    def told(title):
        return wait_until(lambda: [message for message in hook.received if message["title"] == title], every_s=0.2)

    with stand_in(vllm_metrics(usage=0.97)) as vllm, webhook() as hook, running(tmp_path) as server:
        server.run("watch", "production", vllm.url)
        assert server.run("notify", "add", f"{hook.url}/SECRET", "--only", "production") == "The test was sent."
        client = server.client()
        rules = {rule.pop("id"): rule for rule in client.get("/api/v1/alert-rules").json()["items"]}
        [pk] = (pk for pk, rule in rules.items() if rule["metric"] == "occupancy")
        client.put(f"/api/v1/alert-rules/{pk}", json=rules[pk] | {"duration_s": 1}).raise_for_status()
        assert "97%" in told("[warning] production: Cache nearly full")[0]["message"]

        # The default audit is brought forward, rather than waited for.
        with closing(sqlite3.connect(tmp_path / "kvdash.db", timeout=60)) as database, database:
            database.execute("UPDATE audits_audit SET next_run_at = datetime('now')")
        wait_until(lambda: "saturated" in client.get("/api/v1/findings").text, every_s=0.2)
        assert client.get("/api/v1/audits/1/runs").json()["items"][0]["trigger"] == "schedule"
        assert "saturated" not in client.get("/api/v1/deliveries").text
        client.post("/api/v1/channels", json={"url": f"{hook.url}/SECRET"}).raise_for_status()
        assert "SECRET" not in server.log.read_text()
        assert server.run("notify", "remove", "Webhook 2") == "Removed Webhook 2."
        assert server.run("notify", "list") == "Webhook  (Webhook)  production, from warning up"
