from dataclasses import replace

import pytest

from kvdash_inference.advice.check import check
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.engine_settings import EngineSettings
from kvdash_inference.engines.kvdash.layout import Group, PoolLayout
from kvdash_inference.engines.registry import SIZED_ENGINES
from kvdash_inference.errors import InputError
from kvdash_inference.replay.report import Report
from kvdash_inference.replay.setup import SimulatedEngine
from kvdash_inference.replay.simulation import Simulation
from kvdash_inference.scheduling.scheduler import Scheduler
from kvdash_inference.speed.pace import PredictedPace
from support.checks import ask
from support.shapes import WIDE
from support.speed import server_for, speed_of
from support.traces import chat_rows, replayed, row, trace_of

COPIES = {"data_parallel_size": 2}
PACE = {"step_ms": 10, "tokens_per_s": 1000}
AZURE = b"TIMESTAMP,ContextTokens,GeneratedTokens\n" + b"2023-11-16 18:15:46,16,100\n" * 2


@pytest.mark.parametrize(
    "layout",
    [
        PoolLayout(16, (Group("full"),)),
        PoolLayout(16, (Group("full"), Group("sliding", 37), Group("chunked", 40))),
        PoolLayout(16, (Group("full"),), state_blocks=3),
    ],
)
@pytest.mark.parametrize(("longest_tokens", "host_blocks"), [(400, 30), (400, 0), (2000, 64)])
def test_skipping_ahead_changes_nothing(layout, longest_tokens, host_blocks, monkeypatch):
    trace = trace_of(chat_rows(requests=50, block_size=16, gap_ms=233, longest_answer=150))
    settings = EngineSettings(1000, max_num_batched_tokens=64)
    pace = replace(PredictedPace.of(server_for(gpu="L40S"), 0), copy_block_s=0.01)
    setup = SimulatedEngine(layout, settings, layout.blocks_for_request(longest_tokens), host_blocks, pace)
    skipping, stepping, reports = Simulation(trace, setup), Simulation(trace, setup), []

    skipping.run(reports.append)
    monkeypatch.setattr("kvdash_inference.replay.simulation.decode_steps", lambda scheduler: 0)
    stepping.run(lambda share: None)

    assert skipping.scheduler.occupancy() == stepping.scheduler.occupancy()
    assert skipping.scheduler.work == stepping.scheduler.work
    assert skipping.seen.first_tokens_s == pytest.approx(stepping.seen.first_tokens_s)
    assert (skipping.now_s, skipping.seen.peak_blocks) == pytest.approx((stepping.now_s, stepping.seen.peak_blocks))
    assert stepping.scheduler.occupancy().preemptions > 0 or longest_tokens > 400
    assert reports == sorted(reports)
    assert reports[-1] == 1


def test_a_request_waits_for_the_blocks_of_the_one_before():
    report = replayed([row(0, [1], 11), row(100, [2], 1)], device_blocks=2, **PACE)

    first_s = (0.01 + 0.512) + 10 * (0.01 + 0.001)
    assert report.queue_wait.max_s == pytest.approx(first_s - 0.1)
    assert report.duration_s == pytest.approx(first_s + 0.522)
    assert report.time_to_first_token.median_s == pytest.approx(0.522)
    assert (report.peak_blocks, report.peak_running, report.peak_waiting) == (2, 1, 1)


def test_hits_are_told_apart_by_tier_and_misses_are_counted_as_tokens_computed_again():
    rows = [row(10_000 * turn, ids, short_by=12) for turn, ids in enumerate([[1, 2], [1, 3], [4, 5], [1, 6]])]

    without, tiered = (replayed(rows, device_blocks=2, host_blocks=blocks) for blocks in (0, 4))

    one_block = pytest.approx(512 / (4 * 1012))
    assert (without.device_hit_rate, without.host_hit_rate, without.evicted_tokens) == (one_block, 0, 512)
    assert (tiered.device_hit_rate, tiered.host_hit_rate, tiered.evicted_tokens) == (one_block, one_block, 0)


def test_a_host_tier_spares_a_preempted_request_its_recomputation():
    without, tiered = (replayed(AZURE, device_blocks=9, host_blocks=blocks) for blocks in (0, 20))

    assert without.preemptions == tiered.preemptions == 1
    assert (without.recomputed_tokens, tiered.recomputed_tokens) == (48, 0)
    assert "no hits" in without.warnings[0]


def test_a_pool_given_in_blocks_keeps_to_max_model_len():
    report = replayed([row(0, range(4), 1)], device_blocks=100, settings={"max_model_len": 1000})

    assert (report.never_fit, report.longest_fitting_tokens) == (1, 1000)


def test_a_request_too_long_for_the_device_never_fits_whatever_the_host_tier():
    report = replayed([row(0, range(4), 1), row(1, range(3), 512)], device_blocks=4, host_blocks=1000)

    assert (report.never_fit, report.longest_fitting_tokens) == (1, 2048)
    assert "The longest has 2,049" in report.warnings[0]


def test_a_model_and_a_card_give_the_pool_the_host_tier_and_the_pace():
    settings = {"kv_cache_memory_bytes": "10GiB", "kv_offloading_size": 20}

    report = replayed(chat_rows(requests=20), model=WIDE, hardware={"gpu": "H100-80GB"}, settings=settings)

    assert (report.device_blocks, report.host_blocks, report.longest_fitting_tokens) == (31, 64, 8192)
    assert "predicted for the H100-80GB" in report.assumptions[0]
    assert Report.from_json(report.to_json()) == report


@pytest.mark.parametrize("engine", SIZED_ENGINES)
def test_the_pool_is_that_of_the_engine_that_the_report_names(engine):
    asked = {"model": "qwen3-8b", "engine": engine, "hardware": {"gpu": "L40S"}}
    checked = check(CheckRequest.from_json(asked | {"settings": {"max_model_len": "auto"}}))

    report = replayed(chat_rows(requests=20), **asked)

    assert 0 <= checked.kv_available_bytes / report.block_bytes - report.device_blocks < 2
    assert (report.engine, report.engine_version) == (engine, checked.engine_version)
    assert report.figures()["Engine"].lower().startswith(engine)


def test_with_prefix_caching_off_nothing_hits():
    report = replayed(chat_rows(requests=20), device_blocks=100, settings={"enable_prefix_caching": False})

    assert report.hit_rate == report.curve.best_hit_rate == 0


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({}, "Give a model and a GPU"),
        ({"device_blocks": 0}, "from 1 to"),
        ({"device_blocks": 9, "engine": "vllm"}, "engine needs a model"),
        ({"model": "qwen3-8b", "engine": "vllm", "hardware": {"gpu": "H200"}, "settings": COPIES}, "has 2 caches"),
        ({"device_blocks": 9, "step_ms": 0}, "step_ms must be"),
        ({"device_blocks": 9, "settings": {"kv_offloading_size": 8}}, "needs a model"),
        ({"device_blocks": 9, "host_blocks": 9, "settings": {"kv_offloading_size": 8}}, "Give one"),
        ({"model": WIDE, "hardware": {"gpu": "T4"}}, "would not start"),
    ],
)
def test_a_set_up_that_makes_no_sense_is_refused(asked, message):
    with pytest.raises(InputError, match=message):
        replayed(AZURE, **asked)


def test_a_long_answer_takes_few_steps_of_the_scheduler(monkeypatch):
    schedule, scheduled = Scheduler.schedule, []
    monkeypatch.setattr(Scheduler, "schedule", lambda scheduler: scheduled.append(1) or schedule(scheduler))

    report = replayed([row(0, [1], 16_000_000)], device_blocks=10**6, **PACE)

    assert report.duration_s == pytest.approx(0.522 + 15_999_999 * 0.011)
    assert report.peak_blocks == 16_000_000 // 512 + 1
    assert len(scheduled) < 300


def test_a_small_file_that_claims_endless_memory_is_refused_at_once():
    with pytest.raises(InputError, match="at once, and the scheduler replays at most 5,000,000"):
        replayed(AZURE + b"2023-11-16 18:15:46,1,16000000\n" * 6, device_blocks=10**9)


def test_a_small_file_that_claims_endless_work_is_refused_at_once():
    with pytest.raises(InputError, match="replays at most 100,000,000"):
        replayed(AZURE + b"2023-11-16 18:15:46,1,16000000\n" * 200, device_blocks=10**9)


def test_a_model_that_our_engine_cannot_run_is_replayed_in_the_memory_that_vllm_has():
    report = replayed(chat_rows(requests=5), model="gpt-oss-20b", hardware={"gpu": "L4"})
    cache_bytes = ask("gpt-oss-20b", "L4", engine="vllm", max_model_len="auto").kv_available_bytes

    assert "the replay is for vLLM" in report.warnings[0]
    assert report.device_blocks + 1 == cache_bytes // report.block_bytes


@pytest.mark.parametrize("model", ["llama-3.1-8b", "gemma-3-4b", "qwen3-30b-a3b"])
def test_a_replayed_burst_takes_as_long_as_its_check_predicts(model):
    """Every request reads the prefix that they share, though it is held once."""
    rows = [row(0, [*range(15), 100 + number], 1000) for number in range(32)]
    load = {"burst": 32, "input_len": 8192, "shared_prefix_len": 7680, "output_len": 1000}
    report = replayed(rows, model=model, engine="vllm", hardware={"gpu": "H200"})
    assert report.to_json()["duration_s"] == pytest.approx(32 / speed_of(model, "H200", **load).requests_s, rel=0.05)
