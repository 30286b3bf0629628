import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvdash_inference.advice.check import check
from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.remedies import Goal, find_remedies
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.catalogue import model_names
from kvdash_inference.engines.registry import SIZED_ENGINES
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import GIB
from support.checks import ask
from support.shapes import WIDE, codes

on_every_engine = pytest.mark.parametrize("engine", SIZED_ENGINES)
on_engines_that_refuse = pytest.mark.parametrize("engine", ["kvdash", "vllm"])


def summaries(result):
    return " ".join(remedy.summary for remedy in result.remedies)


@settings(max_examples=250, deadline=None, derandomize=True)
@given(
    model=st.sampled_from(model_names()),
    gpu=st.sampled_from(["T4", "RTX-3060-12GB", "L4", "L40S", "H100-80GB"]),
    count=st.sampled_from([1, 2, 8]),
    engine=st.sampled_from(list(SIZED_ENGINES)),
    asked=st.fixed_dictionaries(
        {},
        optional={
            "max_model_len": st.sampled_from(["auto", 2048, 32768, 10**7]),
            "gpu_memory_utilization": st.sampled_from([0.3, 0.95, 1]),
            "kv_cache_memory_bytes": st.sampled_from([1, GIB, 100 * GIB]),
            "cpu_offload_gb": st.just(4),
            "enable_chunked_prefill": st.just(False),
        },
    ),
)
def test_what_does_not_fit_has_remedies_and_each_fits_at_the_low_end(model, gpu, count, engine, asked):
    try:
        result = ask(model, gpu, count=count, engine=engine, **asked)
    except InputError:
        return
    assert result.remedies or result.verdict == "fits" or result.objection
    for remedy in result.remedies:
        again = check(CheckRequest.from_json(remedy.request), remedies=False)
        assert again.verdict == "fits"
        assert again.assured_model_len >= again.max_model_len
        assert remedy.gain
        assert remedy.cost


@on_engines_that_refuse
def test_a_near_miss_has_every_kind_of_remedy(engine):
    result = ask("qwen3-8b", "L4", engine=engine, gpu_memory_utilization=0.8, max_model_len=16384)
    assert result.verdict == "refused"
    kinds = ("Raise gpu_memory_utilization", "Quantise", "Use 2 devices", "larger card", "cpu_offload_gb")
    assert [kind for kind in kinds if kind not in summaries(result)] == []


@on_engines_that_refuse
def test_a_given_cache_can_be_raised_halved_in_fp8_or_met_by_a_shorter_length(engine):
    result = ask(WIDE, engine=engine, block_size=16, max_model_len=3000, kv_cache_memory_bytes=GIB)
    changed = [remedy.request["settings"] for remedy in result.remedies]
    assert changed[0]["kv_cache_memory_bytes"] // (10 * 2**20) == 188 + 1
    assert changed[1]["kv_cache_dtype"] == "fp8"
    assert changed[2]["max_model_len"] == 1616


def test_a_models_attention_window_is_offered_as_a_length():
    assert "attention window, 1,024" in summaries(ask("gemma-3-27b", kv_cache_memory_bytes=2 * GIB))


def test_changes_are_piled_up_where_no_single_one_keeps_length_and_card():
    first = ask("qwen3-8b-awq", "rtx 3060", version="0.33").remedies[0].request
    assert first["hardware"] == {"gpu": "rtx 3060", "count": 1}
    assert "max_model_len" not in first["settings"]
    assert len(first["settings"]) > 1


@on_every_engine
def test_a_length_over_the_models_limit_is_lowered_to_it(engine):
    (remedy,) = ask("qwen3-8b", engine=engine, max_model_len=50_000).remedies
    assert remedy.request["settings"] == {"max_model_len": 40960}


def test_no_fp8_cache_is_proposed_where_vllm_has_no_kernel_for_it():
    asked = {"max_model_len": 60_000, "kv_cache_memory_bytes": GIB}
    assert "fp8" in summaries(ask("DeepSeek-V2-Lite-Chat", "H100-80GB", **asked))
    assert "fp8" not in summaries(ask("DeepSeek-V2-Lite-Chat", "A100-80GB", **asked))


@on_every_engine
def test_a_check_that_fits_has_none(engine):
    assert ask("qwen3-8b", engine=engine).remedies == ()


@on_every_engine
@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"kv_cache_memory_bytes": GIB}, "kv_cache_memory_bytes fixes the cache"),
        ({"max_model_len": 8192}, "until you raise it; up to 40,960 tokens fit"),
        ({}, "the model's own limit of 40,960"),
    ],
)
def test_weight_offload_says_why_the_context_did_not_grow(engine, asked, words):
    result = ask("qwen3-8b", "RTX-4090", engine=engine, cpu_offload_gb=6, **asked)
    assert words in result.warnings[codes(result).index("weight_offload_cost")].message


@on_every_engine
@pytest.mark.parametrize("replicas", [1, 2])
@pytest.mark.parametrize("asked", [{}, {"kv_cache_memory_bytes": 2 * GIB}, {"max_num_seqs": 2}])
def test_each_remedy_for_a_goal_reaches_it_with_the_users_that_it_claims(engine, replicas, asked):
    fields = {"model": "qwen3-8b", "engine": engine, "hardware": {"gpu": "L4"}, "replicas": replicas}
    request = CheckRequest.from_json(fields | {"settings": {"max_model_len": 4096, **asked}})
    checker = Checker(request, Lookup())
    remedies = find_remedies(checker, request, checker.answer(request), Goal(context=8192, users=7))
    assert remedies
    for remedy in remedies:
        again = check(CheckRequest.from_json(remedy.request))
        assert again.max_model_len == 8192
        assert again.running_users >= 7
        assert remedy.gain.startswith(f"8,192 tokens fit, for {again.users} users")
        assert not again.host_weights_bytes


def test_devices_that_the_parallel_sizes_leave_idle_are_named():
    assert "devices_unused" in codes(ask("qwen3-32b", "L40S", count=2, tensor_parallel_size=1))
    assert "devices_unused" not in codes(ask("qwen3-32b", "L40S", count=2))
