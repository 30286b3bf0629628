"""What a check with a load answers."""

import json
from random import Random

import pytest

from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.engines.registry import SIZED_ENGINES
from kvdash_inference.speed.batch import SimulatedRequest
from kvdash_inference.speed.simulation import LoadSimulation
from kvdash_inference.speed.step import StepCost
from support.speed import loaded, server_for, speed_of

WITH_SPEED = [name for name, engine in SIZED_ENGINES.items() if engine.server]
BUSY = {"max_concurrency": 64, "range_ratio": 0.2}


@pytest.mark.parametrize("engine", WITH_SPEED)
def test_an_answer_is_the_same_each_time_and_survives_its_json(engine):
    result = loaded(engine=engine, request_rate=5, range_ratio=0.2)
    stored = json.loads(json.dumps(result.to_json()))

    assert result == loaded(engine=engine, request_rate=5, range_ratio=0.2)
    assert CheckResult.from_json(stored).speed == result.speed
    assert list(stored["speed"]["ttft_ms"]) == ["mean", "p50", "p90", "p99"]
    assert stored["speed"]["output_tokens_s"] == 5 * 256


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"max_concurrency": 4}, "bandwidth"),
        ({"input_len": 8000, "output_len": 16, "max_concurrency": 4}, "compute"),
        ({"gpu": "L40S", "count": 8, "input_len": 8000, "output_len": 16, "max_concurrency": 4}, "links"),
        ({"cpu_offload_gb": 4, "max_concurrency": 4}, "links"),
        ({"kv_cache_memory_bytes": "3GiB", **BUSY}, "cache"),
        ({"max_num_seqs": 8, **BUSY}, "max_num_seqs"),
        ({"max_num_seqs": 8, "request_rate": 100}, "max_num_seqs"),
        ({"max_num_seqs": 256, "output_len": 64, "request_rate": 100}, "compute"),
    ],
)
def test_it_names_what_limits_it(options, limit):
    assert speed_of(**options).limited_by == limit


def test_a_rate_that_cannot_be_sustained_says_so_and_how_many_replicas_keep_up():
    result = loaded(request_rate=60)
    [warning] = [each for each in result.warnings if each.code == "rate_not_sustained"]

    assert not result.speed.is_sustained
    assert result.speed.summary.startswith("It cannot keep up")
    assert "at least 3 replicas" in warning.message
    assert speed_of(request_rate=60, replicas=3).is_sustained
    assert not speed_of(request_rate=60, replicas=2).is_sustained
    assert loaded(request_rate=0.95 * result.speed.max_request_rate).warns_of("rate_near_limit")


def test_replicas_and_data_parallel_ranks_share_the_load():
    alone = speed_of(**BUSY)
    for shared in ({"replicas": 2}, {"data_parallel_size": 2}):
        both = speed_of(**BUSY | {"max_concurrency": 128}, **shared)
        assert both.tpot_ms == alone.tpot_ms
        assert both.output_tokens_s == pytest.approx(2 * alone.output_tokens_s, rel=0.001)


def test_a_shared_prefix_saves_its_prefill_and_its_blocks_only_with_prefix_caching():
    tight = {"input_len": 4096, "kv_cache_memory_bytes": "8GiB", **BUSY}
    plain, shared = speed_of(**tight), speed_of(shared_prefix_len=3800, **tight)
    uncached = loaded(shared_prefix_len=3800, enable_prefix_caching=False, **tight)

    assert shared.ttft_ms.mean < plain.ttft_ms.mean / 10
    assert (plain.limited_by, shared.limited_by) == ("cache", "bandwidth")
    assert uncached.speed == plain
    assert uncached.warns_of("prefix_not_reused")


def test_speculation_counts_only_at_a_stated_acceptance_rate():
    drafting = {"spec_method": "ngram", "spec_tokens": 4, "max_concurrency": 1}
    plain, unstated = speed_of(max_concurrency=1), loaded(**drafting)

    assert unstated.speed.tpot_ms.mean == pytest.approx(plain.tpot_ms.mean, rel=0.15)
    assert unstated.warns_of("acceptance_rate_not_stated")
    assert 2.5 < unstated.speed.tpot_ms.mean / speed_of(acceptance_rate=0.5, **drafting).tpot_ms.mean < 3
    assert speed_of(acceptance_rate=0, **drafting).tpot_ms.mean > unstated.speed.tpot_ms.mean


def test_there_is_no_speed_for_a_refusal_a_card_of_unknown_rates_or_a_clamp_below_the_load():
    assert speed_of("llama-3.1-70b", burst=1) is None
    for result in (
        loaded(gpu="Other 80GB", burst=1),
        loaded(max_model_len="auto", kv_cache_memory_bytes="1GiB", input_len=9000, burst=1),
    ):
        assert result.speed is None
        assert result.warns_of("speed_not_predicted")


def test_the_cpu_gets_a_wide_range_and_says_what_was_assumed():
    result = loaded("SmolLM2-135M", "cpu", engine="kvdash", max_model_len=2048, max_concurrency=1)
    low_ms, high_ms = result.speed.tpot_range_ms
    assert high_ms > 5 * low_ms
    assert result.warns_of("cpu_speed_assumed")


def test_any_load_ends_with_ordered_figures_inside_their_ranges():
    random = Random(0)
    for _ in range(60):
        arrivals = random.choice(["max_concurrency", "request_rate", "burst"])
        model = random.choice(["Qwen3-0.6B", "gemma-3-4b", "DeepSeek-V2-Lite-Chat", "granite-4.0-h-tiny"])
        options = {
            "model": model,
            "engine": random.choice(WITH_SPEED),
            "pipeline_parallel_size": 1 if model.startswith("gemma") else random.choice([1, 2]),
            "input_len": random.choice([1, 30, 4000]),
            "output_len": random.choice([1, 2, 700]),
            "range_ratio": random.choice([0, 0.3, 1]),
            "max_num_seqs": random.choice([1, 32]),
            "num_prompts": None if arrivals == "burst" else random.choice([None, 1, 50, 10**6]),
            arrivals: random.choice([1, 7, 300]),
        }
        speed = speed_of(**options)
        for times, (low, high) in ((speed.ttft_ms, speed.ttft_range_ms), (speed.tpot_ms, speed.tpot_range_ms)):
            assert 0 <= times.p50 <= times.p90 <= times.p99, options
            assert low <= times.mean <= high, options
        assert speed.output_tokens_range_s[0] <= speed.output_tokens_s <= speed.output_tokens_range_s[1], options


def test_sglang_stalls_decoding_for_prompts_unless_it_mixes_them():
    def first_finish_s(flags):
        server = server_for(engine="sglang", flags=flags)
        decoding, long_prompt = SimulatedRequest(10, 12), SimulatedRequest(16_000, 1, sent_s=0.02)
        LoadSimulation(server, StepCost(server)).run([decoding, long_prompt])
        return decoding.finished_s

    # Each of the prompt's 32 chunks would carry a token of the other request.
    assert first_finish_s("--chunked-prefill-size 512") > 1.5 * first_finish_s(
        "--chunked-prefill-size 512 --enable-mixed-chunk"
    )


def test_sglang_keeps_room_for_answers_and_looks_for_requests_as_often_as_it_is_told():
    tight = {"input_len": 100, "output_len": 4000, "max_concurrency": 200, "gpu": "L4", "model": "Qwen3-4B"}
    assert speed_of(engine="sglang", **tight).limited_by == "cache"
    prompt, late = (speed_of(engine="sglang", flags=flags, **BUSY) for flags in ("", "--scheduler-recv-interval 30"))
    assert late.ttft_ms.mean > 2 * prompt.ttft_ms.mean
    assert late.tpot_ms.mean < prompt.tpot_ms.mean


def test_a_long_prompt_is_slower_with_vllms_triton_attention_which_sinks_need_before_hopper():
    def ttft_ms(model, gpu, backend=None):
        flags = f"--attention-backend {backend}" if backend else ""
        return speed_of(model, gpu, flags=flags, input_len=16_000, burst=1).ttft_ms.mean

    assert ttft_ms("gpt-oss-20b", "H100", "TRITON_ATTN") > 1.1 * ttft_ms("gpt-oss-20b", "H100")
    assert ttft_ms("gpt-oss-20b", "A100-80GB", "TRITON_ATTN") == ttft_ms("gpt-oss-20b", "A100-80GB")
