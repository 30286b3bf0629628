"""The jumps from event to event, against our real scheduler taking every step, and against laws."""

from dataclasses import replace

import pytest

from kvdash_inference.engines.kvdash.layout import Group, PoolLayout
from kvdash_inference.scheduling.request import Request
from kvdash_inference.scheduling.scheduler import Scheduler
from kvdash_inference.speed import runs
from kvdash_inference.speed.batch import SimulatedRequest
from kvdash_inference.speed.draws import lengths, poisson_times_s
from kvdash_inference.speed.latencies import Latencies
from kvdash_inference.speed.limits import LatencyLimits, highest_rate, holds, rate_bound
from kvdash_inference.speed.load import Load
from kvdash_inference.speed.runs import LoadRun
from kvdash_inference.speed.simulation import LoadSimulation
from kvdash_inference.speed.step import StepCost
from support.speed import server_for


def step_by_step(server, cost, simulated):
    """Each request's first and last token, and the preemptions."""
    layout = PoolLayout(16, (Group("full"),))
    scheduler = Scheduler(layout, server.pool.blocks + 1, max_num_batched_tokens=512, enable_prefix_caching=False)
    coming, times, now_s = [*simulated], {}, 0.0
    while coming or scheduler.has_work:
        now_s = now_s if scheduler.has_work else max(now_s, coming[0].ready_s)
        while coming and coming[0].ready_s <= now_s:
            arrival = coming.pop(0)
            times[request := Request([1] * arrival.prompt_tokens, arrival.output_tokens)] = []
            scheduler.add(request)
        step = scheduler.schedule()
        prompts = [chunk for chunk in step.chunks if chunk.stop - chunk.start > 1]
        decodes = [cost.attention.decode_s(chunk.stop) for chunk in step.chunks if chunk not in prompts]
        if tokens := step.token_count - len(decodes):
            attention_s = sum(cost.attention.prefill_s(c.stop) - cost.attention.prefill_s(c.start) for c in prompts)
            now_s += cost.prefill_s(tokens, attention_s, tokens, len(decodes), sum(decodes))
        else:
            now_s += cost.decode_s(len(decodes), sum(decodes))
        scheduler.commit(step, [0] * len(step.chunks))
        for chunk in step.chunks:
            times[chunk.request] += [now_s] * chunk.sampled
    return [each[0] for each in times.values()], [each[-1] for each in times.values()], scheduler.occupancy()


@pytest.mark.parametrize(("cache", "tolerance"), [("8GiB", 0.001), ("600MiB", 0.05)])
def test_jumping_between_events_gives_the_real_schedulers_times(cache, tolerance):
    settings = {"max_num_batched_tokens": 512, "async_scheduling": False, "max_model_len": 2048}
    server = server_for(engine="kvdash", kv_cache_memory_bytes=cache, **settings)
    cost, sent_s = StepCost(server), [time_s / 20 for time_s in poisson_times_s(60, "a")]
    requests = list(map(SimulatedRequest, lengths(600, 0.8, 60, "b"), lengths(200, 0.8, 60, "c"), sent_s))

    activity = LoadSimulation(server, cost).run(requests)
    firsts_s, lasts_s, occupancy = step_by_step(server, cost, requests)

    assert sum(each.first_token_s for each in requests) == pytest.approx(sum(firsts_s), rel=tolerance)
    assert sum(each.finished_s for each in requests) == pytest.approx(sum(lasts_s), rel=tolerance)
    assert bool(activity.preemptions) == bool(occupancy.preemptions) == (cache == "600MiB")


@pytest.mark.parametrize(
    "arrivals",
    [
        {"max_concurrency": 100, "num_prompts": 3000},
        {"max_concurrency": 100},
        {"request_rate": 5},
        {"request_rate": 19},
    ],
)
def test_a_short_sample_stands_for_a_long_run(arrivals, monkeypatch):
    run = LoadRun(server_for(), Load(1024, 256, range_ratio=0.3, **arrivals))
    short = Latencies.of(run.sample())
    monkeypatch.setattr(runs, "_SAMPLE_REQUESTS", 4000)
    long = Latencies.of(run.sample())

    assert short.tpot_ms.mean == pytest.approx(long.tpot_ms.mean, rel=0.05)
    assert short.requests_s == pytest.approx(long.requests_s, rel=0.05)
    assert short.ttft_ms.mean == pytest.approx(long.ttft_ms.mean, rel=0.15)


@pytest.mark.parametrize("settings", [{}, {"max_num_seqs": 16}, {"kv_cache_memory_bytes": "4GiB"}])
def test_the_steady_state_knows_the_rate_of_a_saturated_server(settings):
    run = LoadRun(server_for(**settings), Load(1024, 256, max_concurrency=600, range_ratio=0.3))
    assert run.steady.max_rate == pytest.approx(Latencies.of(run.sample()).requests_s, rel=0.06)


@pytest.mark.parametrize("limits", [LatencyLimits(200, 50), LatencyLimits(5000, 12), LatencyLimits(90, 99, "mean")])
def test_the_highest_rate_holds_its_limits_and_stays_under_its_bound(limits):
    server, load = server_for(), Load(1024, 256, request_rate=1, range_ratio=0.3)
    rate = highest_rate(server, load, limits)

    assert 0 < rate < rate_bound(server, load, limits)
    assert holds(server, replace(load, request_rate=rate), limits)
    assert not holds(server, replace(load, request_rate=1.1 * rate), limits)


@pytest.mark.parametrize("limits", [LatencyLimits(ttft_ms=10), LatencyLimits(tpot_ms=3)])
def test_no_rate_holds_limits_that_an_idle_server_misses(limits):
    server, load = server_for(), Load(1024, 256, request_rate=1)
    assert highest_rate(server, load, limits) == rate_bound(server, load, limits) == 0
