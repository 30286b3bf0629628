"""What a watched server's latencies say of its set-up: in checks, and in the diff of a rollout."""

import time
from datetime import timedelta

import pytest
from django.utils import timezone

from kvdash.fleet.history.services.sampling import sample_figures
from kvdash.fleet.models import DiscoverySource, Sample, Series, WatchedServer
from kvdash.fleet.watching.scraping import read_metrics
from kvdash.fleet.watching.services.scrapes import scrape_servers
from kvdash.fleet.watching.services.speeds import measure_speeds
from kvdash.profiles.models import SpeedMeasurement
from support.audited import make_audit, run
from support.manifests import deployment
from support.watched import H100_BLOCKS, answered, store_hours, vllm_metrics, vllm_requests

STEADY = [240, 255, 230, 245, 230]
CONNECTOR = """--kv-transfer-config '{"kv_connector": "NixlConnector", "kv_role": "kv_both"}'"""
DRAFTS = "vllm:spec_decode_num_draft_tokens_total 9"


def serve_minutes(vllm, counts, ttft_s=0.06, tpot_s=0.01, **figures):
    series, minute = Series.objects.get_or_create(server=vllm.row)[0], int(time.time()) // 60
    gauges = dict.fromkeys(("usage", "running", "waiting", "peak_usage", "peak_running", "peak_waiting"), 0.1)
    for ago, count in enumerate(counts, 2):
        [reading] = read_metrics(vllm_metrics(hits=0) + vllm_requests(answered(count, ttft_s, tpot_s))).readings
        values = sample_figures(reading.counters, 60) | gauges | figures
        Sample.objects.create(series=series, step_s=60, start_s=60 * (minute - ago), **values)
    for _ in range(2):
        measure_speeds(60 * minute)


def compared_speed(vllm, api):
    request = api.get(f"/api/v1/watched-servers/{vllm.row.pk}/comparison").json()["request"]
    load = {"input_len": 1000, "output_len": 200, "request_rate": 4}
    return api.post("/api/v1/checks", request | {"load": load}).json()["speed"]


def test_steady_traffic_corrects_checks_and_audits_of_that_setup(vllm, operator_api):
    before = compared_speed(vllm, operator_api)
    serve_minutes(vllm, STEADY)
    after = compared_speed(vllm, operator_api)
    assert (before["basis"], after["basis"], SpeedMeasurement.objects.get().origin) == (
        "estimated",
        "measured",
        "production",
    )
    assert before["tpot_ms"]["mean"] < 9
    assert (after["ttft_ms"]["mean"], after["tpot_ms"]["mean"]) == pytest.approx((60, 10), rel=0.03)
    store_hours(vllm.row, [4], ttft_s=[0.06], tpot_s=[0.01])
    assert run(make_audit(servers="*")).targets[0]["headroom"]["basis"] == "measured"


@pytest.mark.parametrize(
    ("counts", "figures"),
    [
        ([1100, 20, 30, 20, 30], {}),
        ([2, 3, 2, 3, 2], {}),
        (STEADY[:4], {}),
        (STEADY, {"waiting": 20}),
        (STEADY, {"preemptions": 1}),
        (STEADY, {"ttft_s": 8}),
        (STEADY, {"replicas": 2}),
    ],
    ids=["a burst", "few requests", "too short", "a queue", "preemptions", "an incident", "more pods"],
)
def test_other_traffic_corrects_nothing(vllm, counts, figures):
    serve_minutes(vllm, counts, **figures)
    assert not SpeedMeasurement.objects.exists()


@pytest.mark.parametrize(
    "page",
    [
        vllm_metrics(blocks=2 * H100_BLOCKS),
        vllm_metrics(blocks=H100_BLOCKS) + DRAFTS,
    ],
    ids=["another pool", "speculation"],
)
def test_a_server_that_is_not_the_named_setup_corrects_nothing(vllm, page):
    vllm.answers["/metrics"] = page
    scrape_servers()
    serve_minutes(vllm, STEADY)
    assert not SpeedMeasurement.objects.exists()


@pytest.mark.parametrize(("ended_minutes_ago", "stored"), [(None, 0), (3, 0), (30, 1)])
def test_minutes_of_a_rollout_correct_nothing(vllm, ended_minutes_ago, stored):
    now = timezone.now()
    finished_at = ended_minutes_ago and now - timedelta(minutes=ended_minutes_ago)
    vllm.row.rollouts.create(started_at=now - timedelta(hours=1), finished_at=finished_at, before={})
    serve_minutes(vllm, STEADY)
    assert SpeedMeasurement.objects.count() == stored


@pytest.mark.parametrize("flags", ["--my-flag", "-O0", CONNECTOR])
def test_a_server_whose_flags_may_change_its_speed_corrects_nothing(vllm, flags):
    WatchedServer.objects.update(described_facts=WatchedServer.objects.get().described_facts | {"flags": flags})
    serve_minutes(vllm, STEADY)
    assert not SpeedMeasurement.objects.exists()


@pytest.mark.parametrize(("stated", "corrected"), [(None, []), (False, [False]), (True, [True])])
def test_a_server_as_slow_as_an_eager_one_corrects_only_what_it_is_said_to_be(vllm, admin_api, stated, corrected):
    fields = {"name": "production", "url": vllm.url, "gpu": "H100-80GB", "enforce_eager": stated}
    assert admin_api.put(f"/api/v1/watched-servers/{vllm.row.pk}", fields).json()["enforce_eager"] is stated
    serve_minutes(vllm, STEADY, tpot_s=0.022)
    stored = [each.request["settings"].get("enforce_eager", False) for each in SpeedMeasurement.objects.all()]
    assert stored == corrected


def manifest(card="NVIDIA-H100-80GB-HBM3", replicas=2):
    return deployment("--max-model-len=8192", name="production", card=card, replicas=replicas)


@pytest.fixture
def diffed(vllm, viewer_api):
    """Of two replicas that each served 8 requests a second."""

    def diffed(new, tpot_s=0.009):
        Sample.objects.all().delete()
        store_hours(vllm.row, [8], ttft_s=[0.04], tpot_s=[tpot_s])
        report = viewer_api.post("/api/v1/diffs", {"manifest": new, "from": manifest()}).json()
        return report["summary"], report["servers"][0]

    make_audit(servers="prod*", policy={"ttft_ms": 500, "tpot_ms": 35})
    return diffed


def test_the_same_setup_keeps_its_promise(diffed):
    summary, server = diffed(manifest())
    promise = server["peak"]["promise"]
    assert (promise["kept"], promise["tpot_ms"], promise["load"]["request_rate"]) == (True, 35, 16)
    assert summary == "1 server: 1 would start."


def test_a_slower_card_breaks_the_promise_and_the_remedy_keeps_it(diffed):
    summary, server = diffed(manifest("NVIDIA-A100-SXM4-80GB", replicas=1))
    assert (server["peak"]["fits"], server["peak"]["promise"]["kept"]) == (True, False)
    assert summary == "1 server: 1 would be too slow."
    replicas = server["remedies"][-1]["request"]["replicas"]
    assert diffed(manifest("NVIDIA-A100-SXM4-80GB", replicas))[1]["peak"]["promise"]["kept"] is not False


def test_a_discovered_service_is_held_to_the_pods_that_served_its_requests(vllm, viewer_api):
    """One pod's cache was once as full as all of theirs together, which says nothing of their speed."""
    WatchedServer.objects.update(source=DiscoverySource.objects.create(name="cluster", kind="kubernetes"))
    make_audit(servers="*", policy={"ttft_ms": 500, "tpot_ms": 35})
    store_hours(vllm.row, [80], ttft_s=[0.05], tpot_s=[0.011])
    Sample.objects.update(replicas=8, peak_total_usage=0.1)
    old = manifest(replicas=8)
    reports = [viewer_api.post("/api/v1/diffs", {"manifest": new, "from": old}) for new in (old, manifest(replicas=1))]
    assert [each.json()["servers"][0]["peak"]["promise"]["kept"] for each in reports] == [True, False]


def test_a_promise_that_is_broken_already_does_not_fail_the_change(diffed):
    summary, server = diffed(manifest(), tpot_s=0.06)
    assert "The one that runs did not keep that." in server["peak"]["summary"]
    assert summary == "1 server: 1 would start."


def test_a_server_with_no_requests_has_no_verdict_on_its_promise(vllm, viewer_api):
    WatchedServer.objects.update(gpu="")
    store_hours(vllm.row, [])
    [server] = viewer_api.post("/api/v1/diffs", {"manifest": manifest(), "from": manifest()}).json()["servers"]
    assert server["peak"]["promise"] is None
