"""Servers that are known only through a real Prometheus."""

import time
from contextlib import ExitStack
from functools import partial

import pytest
from django.db.models import Max, Sum

from kvdash.audits.models import Finding
from kvdash.fleet.discovery.services import backfill
from kvdash.fleet.history.services.rollup import roll_up
from kvdash.fleet.history.tiers import DAY_S, HOUR_S
from kvdash.fleet.models import DiscoverySource, Sample, WatchedServer
from support.prometheus import prometheus
from support.server import wait_until
from support.services import free_port
from support.watched import stand_in, vllm_metrics

pytestmark = pytest.mark.xdist_group("discovery")

NOW_S = int(time.time()) // 60 * 60
THEN_S = (NOW_S - 5 * DAY_S) // HOUR_S * HOUR_S
USAGE = "vllm:kv_cache_usage_perc"


def pod(name, namespace="llm"):
    return {"job": "servers", "namespace": namespace, "pod": name}


def past():
    """Five days ago, two pods ran for an hour, and one was full for a minute. Another ran until now."""
    for minute in range(61):
        figures = {"running": 4, "queries": 100 * minute, "hits": 25 * minute, "preemptions": 2 * minute}
        yield THEN_S + 60 * minute, pod("chat-5d8f7c9b6d-x2x4k"), vllm_metrics(1 if minute == 30 else 0.5, **figures)
        yield THEN_S + 60 * minute, pod("chat-5d8f7c9b6d-b7q9z"), vllm_metrics(0.5, **figures)
        yield THEN_S + 60 * minute, pod("chat-large-0"), vllm_metrics(0.1, running=1000)
    for minute in range(-20, -9):
        yield NOW_S + 60 * minute, pod("chat-6c4b9d8f5b-n5t2w"), vllm_metrics(0.3, preemptions=20 + minute)


@pytest.fixture(scope="module")
def targets():
    """Stand-ins with their labels. Tests choose theirs by namespace or job."""
    fleet = [pod(name, "eu") for name in ("chat-7d9f8b6c5d-x2x4k", "chat-7d9f8b6c5d-b7q9z", "coder-0")]
    fleet += [pod("coder-1", "us"), {"job": "static"}, {"job": "static"}]
    labels = [pod("chat-7d9f8b6c5d-x2x4k", "rolling"), pod("chat-7d9f8b6c5d-x2x4k"), *fleet]
    with ExitStack() as stack:
        yield [(stack.enter_context(stand_in(vllm_metrics(running=2))), each) for each in labels]


@pytest.fixture(scope="module")
def server(tmp_path_factory, targets):
    with prometheus(tmp_path_factory.mktemp("prometheus"), list(past())) as started:
        started.scrape(targets)
        wait_until(lambda: len(started.instances(USAGE)) == len(targets))
        yield started


@pytest.fixture
def add_prometheus(server, add_source):
    return partial(add_source, kind="prometheus", url=f"{server.url}/graph")


def test_targets_are_grouped_by_their_pods_names_or_else_by_model(add_prometheus):
    servers = add_prometheus(selector='{namespace!~"llm|rolling"}')()
    sizes = {name: len(each["pods"]) for name, each in servers.items()}
    assert sizes == {"chat": 2, "eu/coder": 1, "us/coder": 1, "Qwen/Qwen3-8B": 2}
    chat = servers["chat"]
    assert (chat["occupancy"]["running"], chat["occupancy"]["hit_rate"], chat["facts"]["kv_tokens"]) == (4, 0.4, 32_000)


def test_a_target_that_fails_is_an_outage_and_a_new_revision_is_a_rollout(server, targets, add_prometheus, viewer_api):
    follow = add_prometheus(namespaces=["rolling"])
    follow()
    (old, _), *others = targets
    old.answers["/metrics"] = 500
    wait_until(lambda: server.instances("up == 0"))
    assert follow()["chat"]["state"] == "stale"
    assert "Prometheus cannot scrape it" in Finding.objects.unresolved().get().message

    with stand_in(503) as new:
        server.scrape([*others, (new, pod("chat-8b6d5c4f7d-b7q9z", "rolling"))])
        assert follow()["chat"]["state"] == "starting"
        new.answers["/metrics"] = vllm_metrics(blocks=3000)
        wait_until(lambda: follow()["chat"]["state"] == "online")
    [rollout] = viewer_api.get(f"/api/v1/watched-servers/{WatchedServer.objects.get().pk}/rollouts").json()["items"]
    assert rollout["message"] == "Capacity before: 32,000 tokens in 1 pod. After: 48,000 tokens in 1 pod (+50.0%)."
    assert not Finding.objects.unresolved().exists()


def test_a_pod_that_is_being_deleted_is_no_outage(server, targets, add_prometheus):
    name, follow = "chat-7d9f8b6c5d-x2x4k", add_prometheus(namespaces=["recreated"])
    with stand_in() as old, stand_in(f'kube_pod_deletion_timestamp{{namespace="recreated",pod="{name}"}} 1\n') as state:
        server.scrape([*targets, (old, pod(name, "recreated")), (state, {"job": "kube-state-metrics"})])
        wait_until(lambda: server.instances("kube_pod_deletion_timestamp") and follow())
        old.answers["/metrics"] = state.answers["/metrics"] = 500
        wait_until(lambda: not server.instances("kube_pod_deletion_timestamp"))
        wait_until(lambda: follow()["chat"]["state"] == "stopped")
    assert not Finding.objects.exists()


def test_a_prometheus_that_is_down_is_one_finding_and_no_empty_fleet(add_prometheus):
    follow = add_prometheus(namespaces=["eu"])
    follow()
    DiscoverySource.objects.update(url=f"http://127.0.0.1:{free_port()}")
    WatchedServer.objects.update(scraped_at="2020-01-01T00:00Z")
    assert {name: each["state"] for name, each in follow().items()} == {"chat": "stale", "coder": "stale"}
    assert [(each.target_kind, each.target) for each in Finding.objects.all()] == [("source", "production")]


def test_the_past_of_all_its_pods_is_brought_in(add_prometheus, viewer_api):
    follow = add_prometheus(namespaces=["llm"])
    path = f"/api/v1/watched-servers/{follow()['chat']['id']}/history"
    while WatchedServer.objects.get().backfill:
        assert not WatchedServer.objects.get().backfill.get("problem")
        backfill.import_history()
    roll_up(time.time())

    hour = Sample.objects.get(step_s=HOUR_S, start_s=THEN_S)
    assert (hour.running, hour.peak_running, hour.peak_usage, hour.readings) == (8, 8, 1, 720)
    assert hour.usage == pytest.approx(0.5 + 0.25 / 60)
    assert (hour.preemptions, hour.prompt_tokens, hour.cached_tokens) == (240, 12_000, 3000)
    for step_s in (5, 60, HOUR_S):
        recent = Sample.objects.filter(step_s=step_s, start_s__gt=NOW_S - DAY_S)
        assert recent.aggregate(Sum("preemptions"), Max("peak_usage")) == {
            "preemptions__sum": 10,
            "peak_usage__max": 0.3,
        }
    assert max(viewer_api.get(f"{path}?range=7d").json()["columns"]["peak_usage"]) == 1


def test_an_import_that_fails_says_so_and_waits(add_prometheus, viewer):
    add_prometheus(namespaces=["llm"])()
    DiscoverySource.objects.update(selector='job=~"("')
    backfill.import_history()
    server = WatchedServer.objects.get()
    assert server.backfill["due_s"] > NOW_S + 60
    assert "It answers 400" in viewer.get(server.get_absolute_url()).text
