"""A cluster of real processes, and what it does when its parts fail. The tests share it, so that they are quick."""

import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from functools import partial

import httpx
import numpy as np
import psycopg
import pytest
import redis
from celery import Celery
from openai import OpenAI
from safetensors.numpy import save_file
from websockets.exceptions import ConnectionClosed

from support.cluster import HOSTS, running_cluster
from support.flows import (
    CLAMPING,
    ROOMY,
    SMOLLM,
    answer_under_way,
    complete,
    deploy,
    engine_pids,
    live,
    next_frame,
    read_until,
    save_tiny_model,
    serving,
)
from support.receivers import webhook
from support.server import PATIENCE_S, running, wait_until
from support.watched import stand_in, vllm_metrics

pytestmark = [pytest.mark.timeout(900), pytest.mark.xdist_group("cluster")]


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        for name in HOSTS:
            cluster.host(name)
        cluster.tiny = deploy(cluster.client, "tiny", cluster.model, ROOMY)
        too_large = {"name": "audit", "pairs": [{"model": "Qwen/Qwen3-32B", "hardware": {"gpu": "T4"}}]}
        audit = cluster.client.post("/api/v1/audits", json=too_large).raise_for_status().json()
        cluster.client.post(f"/api/v1/audits/{audit['id']}/runs").raise_for_status()
        read_until(cluster.client, "/api/v1/findings", lambda findings: findings["items"])
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """Whole, with one engine of `tiny`, before the test and again after it, and with nothing stored lost."""
    cluster, client = shared_cluster, shared_cluster.client
    cluster.start("redis", "postgres", "web", "beat", *HOSTS)
    for name in HOSTS:
        cluster.host(name)
    [cluster.replica] = serving(client, cluster.tiny)
    clamp = {"model": str(cluster.model), "hardware": {"gpu": "cpu"}, "settings": CLAMPING}
    client.post("/api/v1/checks", json=clamp).raise_for_status()
    stored = stored_records(client)

    yield cluster

    wait_until(lambda: engine_pids(cluster.folder) == {serving(client, cluster.tiny)[0]["pid"]}, every_s=0.25)
    assert complete(client, "tiny").status_code == 200
    assert stored <= stored_records(client)


def stored_records(client):
    kinds = ("checks", "warnings", "findings?state=all")
    return {(kind, item["id"]) for kind in kinds for item in client.get(f"/api/v1/{kind}").json()["items"]}


@contextmanager
def deployed(cluster, *arguments, **fields):
    path = deploy(cluster.client, *arguments, **fields)
    try:
        yield path
    finally:
        cluster.client.delete(path).raise_for_status()
        read_until(cluster.client, path, lambda deployment: not deployment["replicas"])


def has_successor(replica, deployment):
    return deployment["replicas"][-1]["pid"] not in (None, replica["pid"])


def is_idle(deployment):
    """Each replica has had a request, and has none now."""
    samples = [replica["occupancy"] for replica in deployment["replicas"]]
    return all(sample and sample["prompt_tokens"] and not sample["running"] for sample in samples)


def select(cluster, query, *parameters):
    with psycopg.connect(cluster.variables("web")["DATABASE_URL"]) as database:
        return database.execute(query, parameters).fetchone()


def other_host(name):
    return HOSTS[1 - HOSTS.index(name)]


def test_a_clamp_is_streamed_and_stored_and_the_model_chats_through_a_head_without_torch(cluster, smollm_folder):
    client = cluster.client
    with live(client) as socket, deployed(cluster, "smol", SMOLLM, CLAMPING) as path:
        warning = next_frame(socket, "warning", lambda frame: frame["name"] == "smol")
        next_frame(socket, "deployment", lambda frame: frame["state"] == "running")
        openai = OpenAI(base_url=f"{cluster.web.url}/v1", api_key=client.headers["Authorization"].split()[1])
        question = [{"role": "user", "content": "What is the capital of France?"}]
        chunks = openai.chat.completions.create(model="smol", messages=question, temperature=0, stream=True)
        answer = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        drained = next_frame(socket, "occupancy", lambda frame: frame["name"] == "smol" and frame["finished_requests"])

        assert "Paris" in answer
        assert "from 8,192 to 2,896" in warning["message"]
        assert client.get("/api/v1/warnings").json()["items"][0]["id"] == warning["id"]
        assert client.get(path).json()["check"]["max_model_len"] == 2896
        assert (drained["active_blocks"], drained["cached_blocks"] > 0) == (0, True)
        assert "2896" in complete(client, "smol", [1] * 2896, 1).text.replace(",", "")


def test_a_watched_server_is_sampled_rolled_up_and_audited_and_its_full_cache_is_told_once(cluster):
    def add(path, **body):
        return f"/api/v1/{path}/{client.post(f'/api/v1/{path}', json=body).raise_for_status().json()['id']}"

    client = cluster.client
    with stand_in(vllm_metrics(usage=0.87)) as vllm, webhook() as hook:
        server = add("watched-servers", name="production", url=vllm.url)
        channel = add("channels", url=hook.url, only=["production"])
        add("alert-rules", name="Filling", metric="occupancy", fires_at=0.85, duration_s=1, only=["production"])
        wait_until(lambda: hook.received)
        read_until(client, f"{server}/history?range=5m", lambda history: history["columns"]["usage"])
        with Celery(broker=cluster.variables("north")["REDIS_URL"]) as app:
            app.send_task("kvdash.fleet.history.tasks.roll_up", queue="kvdash")
        rolled = read_until(client, f"{server}/history?range=90d", lambda history: history["columns"]["usage"])
        audit = add("audits", name="servers", enabled=False, servers=["production"])
        client.post(f"{audit}/runs").raise_for_status()
        read_until(client, f"{audit}/runs", lambda runs: runs["items"][0]["status"] == "healthy")
        for path in (channel, audit, server):
            client.delete(path).raise_for_status()

    assert (rolled["columns"]["usage"][0], rolled["columns"]["preemptions"][0]) == (pytest.approx(0.87), 0)
    assert [message["title"] for message in hook.received] == ["[warning] production: Filling"]


def test_an_engines_port_refuses_all_but_the_gateway(cluster):
    url, key = select(cluster, "SELECT url, api_key FROM fleet_replica WHERE id = %s", cluster.replica["id"])
    callers = [{}, cluster.client.headers, {"Authorization": f"Bearer {key}"}]

    answers = [httpx.get(f"{url}/v1/models", headers=headers, timeout=PATIENCE_S) for headers in callers]

    assert [answer.status_code for answer in answers] == [401, 401, 200]


def test_a_model_in_a_folder_is_refused_on_a_host_that_lacks_it(cluster):
    with deployed(cluster, "local", cluster.northern_model, ROOMY, host="south") as path:
        refused = read_until(cluster.client, path, lambda deployment: deployment["state"] != "starting")

    assert refused["state"] == "refused"
    assert refused["placement"] == [{"host": "south", "reason": f"It has no safetensors at {cluster.northern_model}."}]


def test_deployments_asked_for_at_once_through_two_web_processes_and_two_workers_never_share_bytes(cluster):
    [device] = cluster.host("south")["devices"]
    # Memory is taken only as it is written, so these cost nothing. One fits and two do not, even as what is free moves.
    settings = {"kv_cache_memory_bytes": int(0.7 * (device["memory_bytes"] - device["others_bytes"]))}
    with running(cluster.folder / "head", "web", **cluster.variables("web")) as second, ThreadPoolExecutor(6) as pool:

        def ask(number):
            body = {"name": f"big-{number}", "model": json.loads((cluster.model / "config.json").read_text())}
            body |= {"settings": settings, "host": HOSTS[number % 2], "random_weights": True}
            url = f"{[cluster.web, second][number % 2].url}/api/v1/deployments"
            return httpx.post(url, json=body, headers=cluster.client.headers, timeout=PATIENCE_S).json()

        answers = list(pool.map(ask, range(6)))
        for answer in answers:
            cluster.client.delete(f"/api/v1/deployments/{answer['id']}")

    assert sorted(answer["state"] for answer in answers) == ["refused"] * 5 + ["starting"]


def test_a_change_that_fails_only_at_its_start_is_rolled_back_loudly_and_loses_no_request(cluster):
    client = cluster.client
    damaged = save_tiny_model(cluster.model.with_name("damaged"))
    save_file({"lm_head.weight": np.zeros(1, np.float32)}, damaged / "model.safetensors")

    def is_over(deployment):
        complete(client, "tiny").raise_for_status()
        return not deployment["is_changing"]

    with live(client) as socket:
        assert client.patch(cluster.tiny, json={"model": str(damaged)}).json()["is_changing"]
        after = read_until(client, cluster.tiny, is_over)
        warning = next_frame(socket, "warning", lambda frame: frame["code"] == "change_rolled_back")

    assert (after["model"], after["change_error"]) == (str(cluster.model), warning["message"])
    assert serving(client, cluster.tiny)[0]["pid"] == cluster.replica["pid"]


def test_replicas_spread_and_a_prefix_returns_to_the_replica_that_holds_it(cluster):
    client = cluster.client
    client.patch(cluster.tiny, json={"replicas": 2}).raise_for_status()
    replicas = serving(client, cluster.tiny, 2)
    prompt = list(range(100))

    # With one replica busy, the prompt goes to the other; when both are idle again it must still go there.
    with answer_under_way(client, "tiny"):
        complete(client, "tiny", prompt).raise_for_status()
    read_until(client, cluster.tiny, is_idle)
    usages = [complete(client, "tiny", [*prompt, number]).json()["usage"] for number in range(3)]
    with cluster.web.client("operator") as stranger:
        usages.append(complete(stranger, "tiny", prompt).json()["usage"])
    client.patch(cluster.tiny, json={"replicas": 1}).raise_for_status()

    assert {replica["host"] for replica in replicas} == set(HOSTS)
    assert [usage["prompt_tokens_details"]["cached_tokens"] for usage in usages] == [96, 96, 96, 0]


def test_a_drained_host_empties_with_no_request_lost(cluster):
    client, host = cluster.client, cluster.host(cluster.replica["host"])
    client.patch(f"/api/v1/hosts/{host['id']}", json={"is_draining": True}).raise_for_status()

    def has_moved(deployment):
        complete(client, "tiny").raise_for_status()
        return [replica["host"] for replica in deployment["replicas"]] == [other_host(host["name"])]

    read_until(client, cluster.tiny, has_moved)
    client.patch(f"/api/v1/hosts/{host['id']}", json={"is_draining": False}).raise_for_status()


def test_a_worker_that_is_asked_to_stop_lets_its_requests_finish(cluster):
    name, pid = cluster.replica["host"], cluster.replica["pid"]
    with answer_under_way(cluster.client, "tiny", max_tokens=3000) as finish:
        # The engine is held until its worker has left, so that the answer cannot simply be quicker.
        os.kill(pid, signal.SIGSTOP)
        cluster.processes[name].terminate()
        try:
            cluster.host(name, "stopped")
        finally:
            os.kill(pid, signal.SIGCONT)

        assert finish()["usage"]["completion_tokens"] == 3000
    assert cluster.processes[name].wait(timeout=PATIENCE_S) == 0
    assert serving(cluster.client, cluster.tiny)[0]["host"] == other_host(name)
    cluster.stop(name)


def test_a_killed_engine_fails_its_requests_and_is_started_again(cluster):
    with answer_under_way(cluster.client, "tiny") as finish:
        os.kill(cluster.replica["pid"], signal.SIGKILL)

        assert "stopped answering" in finish()["error"]["message"]
    [replica] = serving(cluster.client, cluster.tiny, not_pid=cluster.replica["pid"])

    assert (replica["id"], replica["restarts"]) == (cluster.replica["id"], cluster.replica["restarts"] + 1)
    assert "signal 9" in cluster.client.get(f"{cluster.tiny}/events").json()["items"][1]["message"]


def test_a_killed_worker_leaves_no_engine_and_its_replica_moves(cluster):
    name = cluster.replica["host"]
    with answer_under_way(cluster.client, "tiny") as finish:
        cluster.kill(name)

        assert "error" in finish()
    wait_until(lambda: not engine_pids(cluster.folder / name))
    moved = read_until(cluster.client, cluster.tiny, partial(has_successor, cluster.replica))

    assert moved["replicas"][-1]["host"] == other_host(name)
    assert "is stale" in cluster.client.get(f"/hosts/{cluster.host(name, 'silent')['id']}").text
    cluster.start(name)


def test_a_host_that_is_cut_off_fails_its_requests_and_drops_its_engine_when_it_is_back(cluster):
    """A frozen worker and engine are to the others what a cut cable is: connections stay open and nothing answers."""
    client, name = cluster.client, cluster.replica["host"]
    pids = [cluster.processes[name].pid, cluster.replica["pid"]]
    with answer_under_way(client, "tiny") as finish:
        try:
            for pid in pids:
                os.kill(pid, signal.SIGSTOP)

            assert "error" in finish()
            cut_off = read_until(client, cluster.tiny, partial(has_successor, cluster.replica))
            assert [replica["state"] for replica in cut_off["replicas"]] == ["stale", "running"]
            assert complete(client, "tiny").status_code == 200
        finally:
            for pid in pids:
                os.kill(pid, signal.SIGCONT)

    assert serving(client, cluster.tiny)[0]["host"] == other_host(name)


def test_a_killed_web_process_breaks_its_streams_and_the_next_one_tells_what_was_missed(cluster):
    client = cluster.client
    with live(client) as socket, answer_under_way(client, "tiny") as finish:
        seq = next_frame(socket, "snapshot")["seq"]
        cluster.kill("web")

        with pytest.raises(httpx.TransportError):
            finish()
        with pytest.raises(ConnectionClosed):
            next_frame(socket, "never")
    cluster.start("web")
    check = client.post("/api/v1/checks", json={"model": SMOLLM, "hardware": {"gpu": "L4"}}).json()

    with live(client, f"?after={seq}") as socket:
        assert [deployment["name"] for deployment in next_frame(socket, "snapshot")["deployments"]] == ["tiny"]
        assert next_frame(socket, "check", lambda frame: frame["id"] == check["id"])
        next_frame(socket, "occupancy", lambda frame: frame["running"] == 0)
    assert serving(client, cluster.tiny)[0]["pid"] == cluster.replica["pid"]


def test_while_redis_is_away_models_answer_and_warnings_arrive_and_afterwards_the_stream_resumes(cluster):
    client = cluster.client
    clamp = {"model": SMOLLM, "hardware": {"gpu": "cpu"}, "settings": CLAMPING}
    with live(client) as socket:
        next_frame(socket, "occupancy")
        cluster.stop("redis")

        check = client.post("/api/v1/checks", json=clamp).raise_for_status().json()
        assert next_frame(socket, "warning")["check_id"] == check["id"]
        with deployed(cluster, "queued", cluster.northern_model, ROOMY, host="south") as path:
            read_until(client, path, lambda deployment: deployment["state"] == "refused")
        cluster.start("redis")
        generated = next_frame(socket, "occupancy")["generated_tokens"]
        complete(client, "tiny").raise_for_status()
        next_frame(socket, "occupancy", lambda frame: frame["generated_tokens"] > generated)

    wait_for_new_history(cluster)
    assert serving(client, cluster.tiny)[0]["pid"] == cluster.replica["pid"]


def test_while_postgresql_is_away_models_answer_and_afterwards_nothing_has_moved(cluster):
    client = cluster.client
    complete(client, "tiny").raise_for_status()
    cluster.stop("postgres")

    refused = client.get(cluster.tiny)
    answered = complete(client, "tiny")
    cluster.start("postgres")

    assert (refused.status_code, refused.headers["content-type"]) == (503, "application/problem+json")
    assert answered.status_code == 200
    wait_for_new_history(cluster)
    assert serving(client, cluster.tiny)[0]["pid"] == cluster.replica["pid"]


def test_a_worker_that_is_slow_to_find_postgresql_again_is_given_time_before_its_replica_moves(cluster):
    client, worker = cluster.client, cluster.processes[cluster.replica["host"]]
    worker.send_signal(signal.SIGSTOP)
    try:
        cluster.stop("postgres")
        cluster.start("postgres")
        read_until(client, cluster.tiny, lambda deployment: len(deployment["replicas"]) == 2)
    finally:
        worker.send_signal(signal.SIGCONT)

    placed = next(each for each in client.get(f"{cluster.tiny}/events").json()["items"] if each["kind"] == "placed")
    [up_since] = select(cluster, "SELECT pg_postmaster_start_time()")
    assert (datetime.fromisoformat(placed["created_at"]) - up_since).total_seconds() > 14.99


def test_tasks_are_json_and_one_that_is_delivered_twice_does_no_harm(cluster):
    url, queue = cluster.variables("web")["REDIS_URL"], f"host.{cluster.replica['host']}"
    with Celery(broker=url) as sender, redis.Redis.from_url(url) as broker:
        for _ in range(2):
            sender.send_task("kvdash.fleet.tasks.reconcile_host", task_id="once", queue=queue)
        wait_until(lambda: not broker.llen(queue))
        with broker.monitor() as monitor:
            pushed = next(each["command"] for each in monitor.listen() if each["command"].startswith("LPUSH"))

    assert "application/json" in pushed
    assert serving(cluster.client, cluster.tiny)[0]["pid"] == cluster.replica["pid"]


def wait_for_new_history(cluster):
    """A sample takes the scheduler, Redis, a worker and the database, so it shows that all of them work."""
    path, now_s = f"{cluster.tiny}/history?range=5m", time.time()
    read_until(cluster.client, path, lambda history: max(history["columns"]["time_s"], default=0) > now_s)
