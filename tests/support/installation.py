"""An installation with something of every kind, for tests that visit every page, endpoint or table.

The first row of each table has the id 1. `python -m support.installation FILE` writes one as a backup.
"""

import json
import sys
import time
from contextlib import nullcontext
from dataclasses import fields
from datetime import timedelta
from pathlib import Path

import django
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test.client import MULTIPART_CONTENT
from django.test.utils import setup_test_environment
from django.utils import timezone

from kvdash_inference.advice.check import check
from kvdash_inference.hardware.catalogue import find_gpu
from kvdash_inference.hardware.cpu import cpu_device
from kvdash_inference.scheduling.occupancy import Occupancy
from support.manifests import deployment
from support.pastes import sample
from support.shapes import TINY
from support.speed import bench_run
from support.watched import stand_in

MARKUP = '=1+1 "><img src=x>'
"""Stands wherever a user may type a name."""

SMALL_CACHE = {"max_model_len": "auto", "kv_cache_memory_bytes": 2**20}


def populate(server_url):
    """`server_url` is a stand-in of the test's own: every address that kvdash may call leads there."""
    from kvdash.accounts.models import RemovedUser
    from support.clients import ApiClient, token_for

    connection.cursor().execute("DELETE FROM sqlite_sequence")
    client = ApiClient(token_for("admin"))

    def post(path, body, *content_type):
        answer = client.post(f"/api/v1/{path}", body, *content_type)
        assert answer.status_code < 300, answer.text

    client.put("/api/v1/hub-token", {"token": "hf_stored"})
    post("users", {"username": "first", "role": "admin"})
    post("users/1/sign-in-links", {})
    post("tokens", {"name": MARKUP})
    now = timezone.now()
    RemovedUser.objects.create(
        username="removed", role="viewer", is_active=False, created_at=now, access_changed_at=now
    )
    _plan(post)
    _deploy(post, server_url)
    _watch(post, server_url)
    _audit(server_url)
    _discover(post, server_url)


def _plan(post):
    from kvdash.planning.services.replays import run_waiting

    post("hardware-profiles", {"name": MARKUP, "gpu": "L4", "price_per_hour": 0.8, "owned": 2})
    post("model-profiles", {"name": MARKUP, "model": TINY})
    post("checks", {"model": MARKUP, "hardware": {"gpu": "L4"}, "settings": SMALL_CACHE})
    post("checks", {"model": "Qwen/Qwen3-8B", "hardware": {"gpu": MARKUP}})
    post("diagnoses", {"log": sample("vllm-too-small"), "gpu": "rtx 3060"})
    post("diagnoses/1/measurement", {})
    post(
        "speed-measurements", {"check": {"model": "Qwen/Qwen3-8B", "hardware": {"gpu": "H100"}}, "result": bench_run()}
    )
    post("manifests", {"name": MARKUP, "manifest": deployment("-tp 2", name=MARKUP)})
    requests = [
        {"timestamp": n, "input_length": 1024, "output_length": 9, "hash_ids": [0, 1 + n % 5]} for n in range(20)
    ]
    trace = SimpleUploadedFile(MARKUP, "\n".join(map(json.dumps, requests)).encode())
    post("replays", {"trace": trace, "model": "Qwen/Qwen3-8B", "gpu": "H100-80GB"}, MULTIPART_CONTENT)
    run_waiting()


def _deploy(post, server_url):
    from kvdash.fleet.devices import CPU, HostDevice
    from kvdash.fleet.models import Host, Replica
    from kvdash.fleet.services import hosts, replicas

    devices = [HostDevice(f"GPU-{index}", find_gpu("L4"), index=index) for index in range(2)]
    host = hosts.register("gpu-1", "key", "127.0.0.1", offers_cpu=False)
    hosts.store_report(host, hosts.HostReport([*devices, HostDevice(CPU, cpu_device())], "", {}))
    # However slowly this runs, the host must not go silent before its replicas are placed.
    Host.objects.update(reported_at=timezone.now() + timedelta(hours=1))
    post("deployments", {"name": "chat", "model": MARKUP, "settings": SMALL_CACHE, "random_weights": True})
    replica = Replica.objects.get()
    replicas.begin(replica, "key")
    replicas.serve(replica, server_url, 1, check(replica.deployment.check_request(replica.device)))
    blocks = {"total_blocks": 127, "active_blocks": 100, "free_blocks": 27, "active_by_kind": {"full": 100}}
    Replica.objects.update(occupancy={field.name: 0 for field in fields(Occupancy)} | blocks)
    post("checks/1/verify", {"random_weights": True})
    Host.objects.update(reported_at=timezone.now())


def _watch(post, server_url):
    from kvdash.fleet.history.services.sampling import take_samples
    from kvdash.fleet.watching.services.scrapes import scrape_servers

    post("watched-servers", {"name": MARKUP, "url": server_url, "gpu": "L40S"})
    scrape_servers()
    take_samples(time.time())


def _discover(post, server_url):
    """A service in the middle of a rollout."""
    from kvdash.fleet.models import ServerRollout, WatchedServer

    post("sources", {"name": MARKUP, "kind": "prometheus", "url": server_url, "token": "key-of-a-source"})
    pods = [{"id": "1", "name": MARKUP, "revision": "new", "state": "starting"}]
    capacity = {"revisions": ["old"], "pods": 2, "kv_tokens": 64_000, "setup": {"model": MARKUP}}
    found = WatchedServer.objects.create(name="found", source_id=1, source_key=MARKUP, pods=pods, capacity=capacity)
    ServerRollout.objects.create(server=found, started_at=timezone.now(), before=capacity)


def _audit(server_url):
    from kvdash.accounts.roles import COMMAND_LINE
    from kvdash.audits.declared.definition import Definition
    from kvdash.audits.models import AlertRule, Audit, Channel
    from kvdash.audits.services import audits, channels, rules, runs

    pair = {"name": MARKUP, "model": "Qwen/Qwen3-32B", "hardware": {"gpu": "L40S"}}
    declared = {"name": MARKUP, "cron": "0 0 1 1 *", "deployments": "*", "servers": "*", "pairs": [pair]}
    declared["manifests"] = "*"
    audit = audits.save_audit(COMMAND_LINE, Definition.from_json(declared), Audit.objects.first())
    rules.save_rule(COMMAND_LINE, AlertRule.objects.first() or AlertRule(), name=MARKUP, metric="queue", fires_at=99)
    channels.save_channel(COMMAND_LINE, Channel(), url=f"{server_url}/hook", name=MARKUP)
    runs.perform(runs.run_now(COMMAND_LINE, audit).pk, timezone.now())


def _write_backup(path, server_url=None):
    django.setup()
    setup_test_environment()
    from kvdash.backup import write_backup
    from kvdash.schema import migrate

    migrate(connection)
    with nullcontext() if server_url else stand_in() as server:
        populate(server_url or server.url)
    write_backup(Path(path))


if __name__ == "__main__":
    _write_backup(*sys.argv[1:])
