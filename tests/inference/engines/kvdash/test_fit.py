import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvdash_inference.capacity.budget import Measured
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.catalogue import find_gpu
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import GIB, MIB
from support.shapes import WIDE, codes, fit_on

TIGHT = {"max_model_len": 4096, "kv_cache_memory_bytes": GIB}
LAPTOP = Device("cpu", 64 * GIB, kind="cpu", free_bytes=40 * GIB)


@pytest.mark.parametrize("kv_offloading_size", [0, 1, 512])
def test_weight_offload_clamps_to_what_the_device_holds(kv_offloading_size):
    result = fit_on("h100", WIDE, **TIGHT, cpu_offload_gb=2, kv_offloading_size=kv_offloading_size)
    assert (result.verdict, result.asked_max_model_len, result.max_model_len) == ("clamped", 4096, 1616)
    assert (result.kv_needed_bytes, result.kv_available_bytes, result.num_blocks) == (2.5 * GIB, GIB, 102)
    assert (result.basis, result.kv_tokens, result.max_concurrency) == ("exact", 1616, 1)
    assert result.host_cache_bytes == kv_offloading_size * GIB
    assert result.warnings[0].code == "max_model_len_clamped"
    assert "from 4,096 to 1,616" in result.warnings[0].message


@pytest.mark.parametrize("kv_offloading_size", [0, 1, 512])
def test_without_weight_offload_the_check_is_refused_and_names_the_longest(kv_offloading_size):
    result = fit_on("h100", WIDE, **TIGHT, kv_offloading_size=kv_offloading_size)
    assert (result.verdict, result.max_model_len, result.longest_model_len) == ("refused", None, 1616)
    for words in (
        "needs 2.50 GiB",
        "device-only limit is 1.00 GiB",
        "device contributes 1.00 GiB",
        "host 0 B, because",
        "1,616 tokens",
        "fp8 cache",
    ):
        assert words in result.warnings[0].message


def test_auto_takes_the_longest_that_fits_and_is_no_clamp_when_all_fits():
    assert fit_on("h100", WIDE, max_model_len="auto", kv_cache_memory_bytes=GIB).max_model_len == 1616
    roomy = fit_on("h100", WIDE, max_model_len="auto")
    assert (roomy.verdict, roomy.max_model_len, roomy.warnings) == ("fits", 8192, ())


def test_a_pool_of_only_the_null_block_is_refused_even_where_clamping_is_allowed():
    result = fit_on("h100", WIDE, max_model_len="auto", kv_cache_memory_bytes=10 * MIB)
    assert (result.verdict, result.num_blocks, result.longest_model_len) == ("refused", 1, 0)


def test_a_length_over_the_models_own_limit_is_refused_for_that_reason():
    result = fit_on("h100", WIDE, max_model_len=8193)
    assert (result.verdict, result.longest_model_len, codes(result)) == ("refused", 8192, ["length_over_model_limit"])


def test_a_given_cache_that_the_device_cannot_hold_is_refused_and_the_room_named():
    result = fit_on("RTX 4090", WIDE, kv_cache_memory_bytes=12 * GIB, cpu_offload_gb=0.1)
    assert (result.verdict, result.longest_model_len, codes(result)[0]) == ("refused", 0, "cache_exceeds_device")
    room_bytes = result.warnings[0].message.split("Lower it to ")[1].split()[0]
    assert fit_on("RTX 4090", WIDE, kv_cache_memory_bytes=room_bytes).verdict == "fits"


def test_weights_that_fill_the_card_leave_no_cache():
    result = fit_on("RTX 3060", WIDE, max_model_len=16)
    assert (result.kv_available_bytes, result.longest_model_len, codes(result)) == (0, 0, ["no_memory_for_cache"])


def test_an_estimate_fills_the_allowed_share_and_has_a_range():
    result = fit_on("h100", WIDE, gpu_memory_utilization=0.8)
    low_bytes, high_bytes = result.kv_available_range_bytes
    assert result.basis == "estimated"
    assert low_bytes < result.kv_available_bytes < high_bytes
    assert result.memory.used_bytes == int(0.8 * find_gpu("h100").memory_bytes)


def test_a_verdict_that_the_range_could_flip_says_so():
    wide = fit_on("L40S", "Llama-3.1-8B", gpu_memory_utilization=0.5)
    assert wide.assured_model_len < wide.longest_model_len
    for length, uncertain in (
        (wide.assured_model_len, False),
        (wide.longest_model_len, True),
        (wide.longest_model_len + 1, True),
    ):
        result = fit_on("L40S", "Llama-3.1-8B", gpu_memory_utilization=0.5, max_model_len=length)
        assert ("verdict_uncertain" in codes(result)) == uncertain


@pytest.mark.parametrize("chunked", [True, False])
@pytest.mark.parametrize(("gpu", "model"), [("RTX 4090", "Llama-3.1-8B"), ("RTX 5090", "gemma-3-12b-it")])
def test_the_longest_is_the_same_whatever_is_asked_though_block_tables_grow_with_the_length(gpu, model, chunked):
    def ask(tokens):
        return fit_on(gpu, model, max_model_len=tokens, enable_chunked_prefill=chunked)

    longest = ask(16).longest_model_len
    assert 16 < longest == ask(131_072).longest_model_len < 131_072
    assert (ask(longest).verdict, ask(longest + 1).verdict) == ("fits", "refused")
    assert ask(longest).max_concurrency >= 1 > ask(longest + 1).max_concurrency


def test_measured_figures_replace_the_estimates():
    found = Measured(weights_bytes=16 * GIB, activation_bytes=GIB, overhead_bytes=GIB)
    result = fit_on(Device("card", 40 * GIB), WIDE, measured=[found], gpu_memory_utilization=0.5, max_model_len=1024)
    assert (result.basis, result.kv_available_range_bytes) == ("measured", (2 * GIB, 2 * GIB))


def test_the_tightest_stage_sizes_the_pool():
    stages = [Measured(kv_available_bytes=8 * GIB), Measured(kv_available_bytes=GIB)]
    result = fit_on("h100", WIDE, measured=stages, pipeline_parallel_size=2)
    assert (result.kv_available_bytes, result.num_blocks) == (GIB, GIB // (20 * 16 * 16384))


def test_memory_that_others_hold_is_not_promised():
    result = fit_on(replace(find_gpu("h100"), free_bytes=30 * GIB), WIDE)
    assert (result.memory.used_bytes, codes(result)) == (30 * GIB, ["device_memory_in_use"])


def test_the_cpu_has_a_gib_of_cache_or_what_one_request_needs():
    assert fit_on(LAPTOP, "SmolLM2-135M").kv_available_bytes == GIB
    grown = fit_on(LAPTOP, WIDE)
    assert (grown.verdict, grown.kv_available_bytes) == ("fits", 5 * GIB + 10 * MIB)
    over_half = fit_on(replace(LAPTOP, free_bytes=15 * GIB), "Llama-3.2-1B", dtype="float32")
    assert (over_half.verdict, over_half.kv_available_bytes) == ("refused", GIB)


def test_a_small_cache_with_weight_offload_clamps_on_the_cpu():
    result = fit_on("cpu", "SmolLM2-135M", kv_cache_memory_bytes="32 MiB", cpu_offload_gb=0.1)
    assert (result.verdict, result.max_model_len) == ("clamped", (32 * MIB // (30 * 16 * 768) - 1) * 16)


def test_an_fp8_cache_doubles_the_blocks():
    plain, fp8 = (fit_on("h100", WIDE, kv_cache_memory_bytes=10 * GIB, kv_cache_dtype=kind) for kind in ("auto", "fp8"))
    assert (plain.num_blocks, fp8.num_blocks) == (1024, 2048)


def test_auto_is_float16_on_a_card_without_bfloat16():
    assert [fit_on(gpu, "Qwen3-0.6B").dtype for gpu in ("T4", "L4", LAPTOP)] == ["float16", "bfloat16", "bfloat16"]
    with pytest.raises(InputError, match="T4 has no bfloat16"):
        fit_on("T4", "Qwen3-0.6B", dtype="bfloat16")


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"count": 3}, "does not divide the model's 32 attention heads. Use one of 1, 2, 4, 8, 16"),
        ({"pipeline_parallel_size": 41}, "more than the model's 40 layers"),
        ({"count": 2, "tensor_parallel_size": 4}, "needs 4 devices, but the hardware has 2"),
    ],
)
def test_parallel_sizes_that_cannot_work_are_bad_input(asked, words):
    with pytest.raises(InputError, match=words):
        fit_on("h100", WIDE, **asked)


def test_a_result_survives_json():
    result = fit_on("h100", WIDE, **TIGHT, cpu_offload_gb=2)
    assert CheckResult.from_json(json.loads(json.dumps(result.to_json()))) == result


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    model=st.sampled_from(["Qwen3-8B", "gemma-3-12b", "granite-4.0-h-tiny", "DeepSeek-V2-Lite"]),
    utilization=st.floats(0.2, 0.6),
    pp=st.integers(1, 3),
    block_size=st.sampled_from([1, 16, 48]),
    chunked=st.booleans(),
)
def test_the_longest_length_fits_and_one_more_does_not(model, utilization, pp, block_size, chunked):
    asked = {
        "gpu_memory_utilization": utilization,
        "pipeline_parallel_size": pp,
        "block_size": block_size,
        "enable_chunked_prefill": chunked,
    }
    longest = fit_on("h100", model, **asked).longest_model_len
    assert fit_on("h100", model, max_model_len=longest + 1, **asked).verdict == "refused"
    if longest:
        assert fit_on("h100", model, max_model_len=longest, **asked).max_concurrency >= 1
        assert fit_on("h100", model, max_model_len="auto", **asked).max_model_len == longest
