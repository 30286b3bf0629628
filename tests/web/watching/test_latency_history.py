import random
import statistics
import time
from dataclasses import asdict, replace

import pytest
from django.utils import timezone

from kvdash.fleet.history.charts import chart
from kvdash.fleet.history.requests import request_stats, request_stats_of
from kvdash.fleet.history.services.rollup import roll_up
from kvdash.fleet.history.services.sampling import take_samples
from kvdash.fleet.history.tiers import HOUR_S
from kvdash.fleet.models import Sample, Series, WatchedServer
from kvdash.fleet.watching.scraping import read_metrics
from kvdash.fleet.workloads import WorkloadKey
from kvdash_inference.metrics.histogram import Histogram
from support.watched import answered, histogram, vllm_metrics, vllm_requests

START_S = 1_800_000_000


@pytest.fixture(autouse=True)
def server(db):
    return WatchedServer.objects.create(name="production", url="http://gpu-1:8000")


def page(*served, engine=0):
    return vllm_metrics(engine=engine) + vllm_requests(*served, engine=engine)


def report(after_s, text):
    engines = [asdict(replace(each, replica=each.engine)) for each in read_metrics(text).readings]
    WatchedServer.objects.update(scraped_at=timezone.now(), engines=engines)
    take_samples(START_S + after_s)


def stats_after(*pages):
    for step, text in enumerate(pages):
        report(5 * step, text)
    [stats] = request_stats(60, START_S + 5 * len(pages)).values()
    return stats


def test_only_what_happened_since_the_first_reading_counts():
    before = answered(5000, ttft_s=0.05, input_len=10)
    stats = stats_after(page(before), page(before, answered(20, ttft_s=8, tpot_s=0.03)))
    assert (stats.request_rate, stats.input_len, stats.output_len) == (4, 1000, 200)
    assert (stats.ttft_ms.mean, stats.tpot_ms.mean) == (8000, 30)
    assert 8000 <= stats.ttft_ms.p90 < 8500


def test_an_idle_server_has_no_latency_rather_than_its_last():
    stats = stats_after(page(answered(50, ttft_s=8)), page(answered(50, ttft_s=8)))
    assert (stats.request_rate, stats.ttft_ms, stats.tpot_ms, stats.input_len) == (0, None, None, None)


def test_a_restart_counts_from_zero_again():
    stats = stats_after(page(answered(900, ttft_s=8)), page(answered(10)), page(answered(30)))
    assert (stats.request_rate, stats.ttft_ms.mean) == (3, 200)


def test_engines_are_weighed_by_their_requests():
    stats = stats_after(page() + page(engine=1), page(answered(95)) + page(answered(5, ttft_s=9), engine=1))
    assert (stats.request_rate, stats.ttft_ms.mean) == (20, 640)
    assert stats.ttft_ms.p90 <= 250 < 7500 < stats.ttft_ms.p99


def test_histograms_that_were_not_read_before_are_no_burst():
    stats = stats_after(vllm_metrics(), page(answered(10**6)), page(answered(10**6 + 5)))
    assert stats.requests == 5


def test_missed_samples_do_not_raise_the_rate():
    for after_s in (0, 30, 500, 505):
        report(after_s, page(answered(2 * after_s)))
    rates = [request_stats_of(sample).request_rate for sample in Sample.objects.order_by("start_s")]
    assert rates == [None, 2, None, 2]


def test_a_pod_that_was_out_of_reach_for_long_brings_back_no_burst():
    for after_s in range(0, 630, 30):
        pods = (0, 1) if after_s in (0, 570, 600) else (0,)
        report(after_s, "".join(page(answered(2 * after_s), engine=pod) for pod in pods))
    samples = list(Sample.objects.order_by("start_s"))[-3:]
    assert [(request_stats_of(each).request_rate, each.replicas) for each in samples] == [(2, 1), (2, 2), (4, 2)]
    assert Series.objects.get().totals["requests"] == 2400


def test_figures_that_change_twice_a_minute_as_in_prometheus_give_even_figures(server):
    rates = set()
    for after_s in range(0, 125, 5):
        report(after_s, page(answered(2 * (after_s - after_s % 30))))
        rates |= {each.request_rate for each in request_stats(60, START_S + after_s).values() if after_s >= 60}
    drawn = chart(WorkloadKey("server", server.pk), "5m", START_S + 120).columns
    assert rates == set(drawn["request_rate"][12:]) == {2}
    assert set(drawn["ttft_mean_ms"][12:]) == {200}


def test_answers_of_one_token_have_no_tpot():
    stats = stats_after(page(), page(answered(90, tpot_s=0, output_len=1), answered(10, tpot_s=0.04)))
    assert stats.tpot_ms.mean == stats.tpot_ms.p50 == 40


def test_an_older_vllm_gives_the_time_of_each_token():
    name, labels = "vllm:time_per_output_token_seconds", 'engine="0",model_name="Qwen/Qwen3-8B"'
    [reading] = read_metrics(vllm_metrics() + histogram(name, labels, (0.01, 0.1), [(0.03, 700)])).readings
    assert Histogram.of("tpot", reading.counters).percentiles().mean == 30


def test_sglang_counts_each_request_once_for_all_its_ranks():
    def sglang(count):
        lines = [f'sglang:token_usage{{model_name="m",dp_rank="{rank}"}} 0.5\n' for rank in (0, 1)]
        for labels in ('model_name="m",is_streaming="true"', 'model_name="m",is_streaming="false"'):
            for name, each in (("num_requests", 1), ("prompt_tokens", 300), ("generation_tokens", 40)):
                lines.append(f"sglang:{name}_total{{{labels}}} {each * count}\n")
            lines.append(histogram("sglang:time_to_first_token_seconds", labels, (0.1, 0.2), [(0.15, count)]))
            lines.append(histogram("sglang:inter_token_latency_seconds", labels, (0.01,), [(0.008, 39 * count)]))
        return "".join(lines)

    stats = stats_after(sglang(1), sglang(11))
    assert (stats.request_rate, stats.input_len, stats.output_len) == (4, 300, 40)
    assert (stats.ttft_ms.mean, stats.tpot_ms.mean) == (150, 8)
    assert Histogram.of("ttft", stats.latencies).observations == 20


def test_a_roll_up_keeps_the_histograms_and_the_busiest_minute():
    for step in range(25):
        slow = answered(50 * max(0, step - 11), ttft_s=3)
        report(5 * step, page(answered(5 * step), slow))
        roll_up(START_S + 5 * step)
    hour = Sample.objects.get(step_s=HOUR_S)
    stats = request_stats_of(hour)
    assert (hour.peak_request_rate, stats.requests, stats.counted_s) == (11, 770, 120)
    assert stats.ttft_ms.mean == pytest.approx((650 * 3000 + 120 * 200) / 770, abs=0.01)


@pytest.mark.parametrize(("median_s", "spread"), [(0.11, 0.05), (0.3, 0.3), (0.2, 1), (1.2, 0.1), (8, 0.02)])
def test_a_percentile_is_near_that_of_the_times_themselves(median_s, spread):
    rng = random.Random(0)
    times_s = [median_s * rng.lognormvariate(0, spread) for _ in range(500)]
    [reading] = read_metrics(page(*(answered(1, ttft_s=time_s) for time_s in times_s))).readings
    found = Histogram.of("ttft", reading.counters).percentiles()
    assert found.p90 == pytest.approx(1000 * statistics.quantiles(times_s, n=10)[-1], rel=0.12)


def test_the_api_and_the_exported_metrics_have_the_figures(server, viewer_api):
    now_s = time.time()
    for after_s, count in ((-10, 0), (-5, 20)):
        report(now_s + after_s - START_S, page(answered(count, ttft_s=8)))
    columns = viewer_api.get(f"/api/v1/watched-servers/{server.pk}/history?range=5m").json()["columns"]
    figures = [columns[name] for name in ("request_rate", "input_len", "ttft_mean_ms")]
    assert figures == [[None, 4], [None, 1000], [None, 8000]]
    exported = viewer_api.get("/metrics").text
    assert 'kvdash_ttft_seconds{kind="server",name="production",statistic="mean"} 8.0' in exported
    assert 'kvdash_requests_total{kind="server",name="production"} 20.0' in exported
