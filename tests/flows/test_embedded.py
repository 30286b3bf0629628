"""`kvdash up` with real engines: the first minutes in a browser, Verify, and its own faults."""

import re
import resource
import shutil

import httpx
import psutil
import pytest
from playwright.sync_api import expect

from support.browser import browser_page
from support.flows import (
    ROOMY,
    SMOLLM,
    answer_under_way,
    complete,
    deploy,
    engine_pids,
    read_until,
    save_tiny_model,
    serving,
    without_torch,
)
from support.server import run_kvdash, running, wait_until
from support.shapes import TINY

pytestmark = pytest.mark.timeout(900)
expect.set_options(timeout=300_000)


def test_a_new_user_checks_a_model_deploys_it_sees_the_clamp_chats_and_watches_the_blocks(tmp_path, smollm_folder):
    with running(tmp_path) as server, browser_page(server.first_link()) as page:
        expect(page.get_by_role("group", name="Table of hosts")).to_contain_text("online")

        page.goto(f"{server.url}/models/new")
        page.get_by_label("Model", exact=True).fill(SMOLLM)
        page.get_by_role("button", name=re.compile("Add|Save")).click()
        page.get_by_role("main").get_by_role("link", name="Check").click()
        page.get_by_label("Card", exact=True).fill("cpu")
        page.get_by_role("link", name="Deploy", exact=True).click()
        for section, setting, value in [
            ("Device memory", "kv_cache_memory_bytes", "64MiB"),
            ("Host memory", "cpu_offload_gb", "0.05"),
        ]:
            page.get_by_text(section, exact=True).click()
            page.get_by_label(setting).fill(value)
        page.get_by_role("button", name="Deploy").click()
        page.evaluate("window.isSamePage = true")

        expect(page.locator("#toasts")).to_contain_text("clamped from 8,192 to 2,896 tokens")
        expect(page.locator("#clamp")).to_contain_text("device-only limit is 64.0 MiB")
        blocks = page.locator("[data-legend=device]")
        expect(blocks).to_contain_text("Free: 181")
        page.get_by_label("Your message").fill("Write a long story about a lighthouse. " * 20)
        page.keyboard.press("Enter")
        expect(blocks).to_contain_text(re.compile(r"full attention: [1-9]"))
        expect(page.get_by_role("log")).to_contain_text("first token in")
        expect(page.locator(".assistant")).to_contain_text(re.compile(r"\w+"))
        expect(blocks).to_contain_text(re.compile(r"full attention: 0\s*Cached for reuse: [1-9]"))
        assert page.evaluate("window.isSamePage")

        server.process.kill()
        expect(page.locator("#offline")).to_contain_text("stale")
        wait_until(lambda: not engine_pids(tmp_path))


def test_verify_holds_an_engine_to_a_checks_promise_and_says_that_the_weights_were_random(tmp_path):
    settings = {"max_model_len": 512, "kv_cache_memory_bytes": (5 * 32 + 1) * 8192}
    with running(tmp_path) as server, server.client("operator") as client:
        check = client.post("/api/v1/checks", json={"model": TINY, "hardware": {"gpu": "cpu"}, "settings": settings})
        started = client.post(f"/api/v1/checks/{check.json()['id']}/verify").raise_for_status().json()

        done = read_until(client, f"/api/v1/verifications/{started['id']}", lambda found: found["message"])
        page = client.get(f"/verifications/{started['id']}").text
        wait_until(lambda: not engine_pids(tmp_path))

    trial = done["measured"]["trial"]
    assert (done["state"], done["random_weights"], done["shortfalls"]) == ("passed", True, [])
    assert done["predicted"]["num_blocks"] == done["measured"]["num_blocks"] == 161
    assert (trial["longest_completed_tokens"], trial["requests_completed"], trial["preemptions"]) == (512, 5, 0)
    assert "Random weights stood in" in page
    assert [seen["load"]["burst"] for seen in trial["observations"]] == [1, 5]


def test_after_a_kill_and_through_a_full_disk_one_engine_serves_and_nothing_stored_is_lost(tmp_path):
    clamping = ROOMY | {"max_model_len": 300_000, "cpu_offload_gb": 1}
    with running(tmp_path) as server, server.client() as client:
        path = deploy(client, "tiny", save_tiny_model(tmp_path / "models" / "tiny"), clamping)
        [first] = serving(client, path)
        warnings = client.get("/api/v1/warnings").json()
        with answer_under_way(client, "tiny") as finish:
            server.process.kill()
            with pytest.raises(httpx.TransportError):
                finish()

    with running(tmp_path) as server, server.client() as client:
        [second] = serving(client, path, not_pid=first["pid"])
        assert engine_pids(tmp_path) == {second["pid"]}

        # No file of the process may be written past its first byte, which to SQLite is as a full disk is.
        process = psutil.Process(server.process.pid)
        soft, hard = process.rlimit(resource.RLIMIT_FSIZE)
        process.rlimit(resource.RLIMIT_FSIZE, (1, hard))
        refused = client.post("/api/v1/checks", json={"model": SMOLLM, "hardware": {"gpu": "L4"}})
        read_until(client, path, lambda deployment: deployment["is_stale"])
        assert (refused.status_code, complete(client, "tiny").status_code) == (503, 200)
        assert "is stale" in client.get(path.removeprefix("/api/v1")).text
        process.rlimit(resource.RLIMIT_FSIZE, (soft, hard))

        assert serving(client, path)[0]["pid"] == second["pid"]
        assert client.get("/api/v1/warnings").json() == warnings
        assert warnings["count"] == 1
    assert not engine_pids(tmp_path)


def test_an_engine_that_keeps_crashing_backs_off_shows_its_log_and_returns_once_it_can(tmp_path):
    with running(tmp_path, **without_torch(tmp_path)) as server, server.client() as client:
        path = deploy(client, "tiny", save_tiny_model(tmp_path / "models" / "tiny"), ROOMY)

        failed = read_until(client, path, lambda deployment: deployment["state"] == "failed")
        assert re.search(r"torch is not installed here.* \d times in a row, and waits \d+ s", failed["message"])
        assert "Traceback" in failed["log_tail"]
        assert "Traceback" in client.get(path.removeprefix("/api/v1")).text
        assert complete(client, "tiny").status_code == 503

        shutil.rmtree(tmp_path / "no-torch")
        serving(client, path)
        assert client.get(path).json()["message"] == ""


def test_a_worker_without_redis_says_what_to_set(tmp_path):
    done = run_kvdash(tmp_path, "worker")

    assert (done.returncode, "Set REDIS_URL" in done.stderr) == (2, True)
