"""The estimate of what vLLM's profiling leaves for the cache."""

from statistics import mean

import pytest

from benchmarks import accuracy, vllm_data
from kvdash_inference.advice.check import check
from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.hardware.units import GIB
from support.checks import ask, reference_rows
from support.shapes import codes

AS_MEASURED = {"version": "0.19.0", "max_model_len": 8192, "gpu_memory_utilization": 0.95}


def assert_near(results_and_logged_gib):
    errors = []
    for result, logged_gib in results_and_logged_gib:
        errors.append(vllm_data.error_percent(result.kv_available_bytes / GIB, logged_gib))
        # The catalogue lacks one start's GPTQ checkpoint, so the plain one is sized with that flag.
        is_stand_in = result.objection and result.settings["quantization"] == "gptq"
        assert is_stand_in or (result.verdict, codes(result)) == ("fits", [])
    assert len(errors) == 40
    assert mean(errors) < 0.5
    assert max(errors) < 3


def test_real_starts_are_predicted_from_the_catalogue():
    assert_near((check(start.request), start.logged["cache_gib"]) for start in vllm_data.read_starts())


def test_real_starts_are_predicted_from_their_configs(shared_data):
    rows = reference_rows(shared_data, "measured.jsonl")
    assert_near((result, row["measured"]["kv_available_gib"]) for row, result in rows)


def test_the_calibration_holds_for_models_left_out_of_it():
    assert mean(accuracy.held_out_errors_percent(list(vllm_data.read_starts()))) < 1


def test_most_public_reports_fall_inside_their_range():
    assert mean(report.is_inside for report in vllm_data.read_reports()) > 0.8


def test_weights_count_what_the_allocator_rounds_up():
    assert ask("qwen2.5-7b", **AS_MEASURED).weights_bytes / GIB == pytest.approx(14.25, abs=0.01)


def test_logits_grow_with_sequences_and_vocabulary():
    few, many = (ask("gemma-2-2b", max_num_seqs=sequences, **AS_MEASURED) for sequences in (512, 1024))
    logit_bytes = 512 * 256_000 * (2 + 3 * 4)
    assert few.kv_available_bytes - many.kv_available_bytes == pytest.approx(logit_bytes, rel=0.01)


def test_later_starts_are_predicted_inside_their_range_and_are_not_warned_of():
    for start in vllm_data.read_later_starts():
        result = check(start.request)
        low_bytes, high_bytes = result.kv_available_range_bytes
        assert low_bytes <= start.logged["cache_gib"] * GIB <= high_bytes
        assert result.kv_available_bytes / GIB == pytest.approx(start.logged["cache_gib"], abs=0.35)
        assert result.weights_bytes / GIB == pytest.approx(start.logged["weights_gib"], rel=0.01)
        assert not result.may_run_out


def test_later_starts_get_their_logged_tokens_from_their_logged_cache():
    for start in vllm_data.read_later_starts():
        result = check(start.request, measured=Measurement(int(start.logged["cache_gib"] * GIB)))
        assert result.kv_tokens == pytest.approx(start.logged["tokens"], rel=0.001)


@pytest.mark.parametrize(("utilization", "logged_gib"), [(0.08, 2.73), (0.08, 2.85), (0.12, 8.64)])
def test_on_unified_memory_the_servers_own_processes_count(utilization, logged_gib):
    """From the Capstone-Project of BUAA-CI-LAB, week 6."""
    result = ask("Qwen/Qwen3-1.7B", "GB10", version="0.31", gpu_memory_utilization=utilization)
    low_bytes, high_bytes = result.kv_available_range_bytes
    assert low_bytes <= logged_gib * GIB <= high_bytes
    assert (result.verdict, result.settings["max_num_seqs"]) == ("fits" if logged_gib > 4.38 else "refused", 256)


def test_graphs_that_are_outside_the_budget_need_room_beside_it():
    """vLLM 0.19 captures them after the cache is allocated."""
    nearly_all = AS_MEASURED | {"gpu_memory_utilization": 0.99}
    result = ask("llama-3.1-8b", **nearly_all)
    assert (result.verdict, codes(result)) == ("fits", ["warm_up_may_run_out"])
    assert result.remedies[0].request["settings"]["gpu_memory_utilization"] < 0.99
    assert not ask("llama-3.1-8b", enforce_eager=True, **nearly_all).may_run_out


def test_a_share_that_leaves_no_room_for_cuda_itself_is_refused():
    assert codes(ask("qwen3-8b", version="0.33", gpu_memory_utilization=1))[0] == "device_memory_in_use"


def test_a_verdict_that_the_range_could_flip_says_so():
    longest = ask("qwen3-8b", "L4").longest_model_len
    for length in (longest, longest + 1):
        assert "verdict_uncertain" in codes(ask("qwen3-8b", "L4", max_model_len=length))
    assert "verdict_uncertain" not in codes(ask("qwen3-8b", "L4", max_model_len=1024))


def test_the_range_widens_away_from_what_was_measured():
    def width(gpu, version):
        low, high = ask(
            "qwen3-8b", gpu, version=version, max_num_seqs=1024, max_num_batched_tokens=8192
        ).kv_available_range_bytes
        return high - low

    assert width("H100-80GB", "0.19") < width("A100-80GB", "0.19") < width("A100-80GB", "0.21")


def test_a_given_cache_that_the_device_cannot_hold_is_refused_with_one_that_it_can():
    result = ask("qwen3-8b", "L4", max_model_len=8192, kv_cache_memory_bytes=8 * GIB)
    assert (result.verdict, codes(result)[0]) == ("refused", "cache_exceeds_device")
    named = result.warnings[0].message.partition("Lower it to ")[2].split()[0]
    lowered = ask("qwen3-8b", "L4", max_model_len=8192, kv_cache_memory_bytes=named)
    assert (lowered.verdict, codes(lowered)) == ("fits", [])
