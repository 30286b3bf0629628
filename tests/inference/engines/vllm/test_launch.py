"""What vLLM refuses or decides before it looks at memory, as its source has it."""

import pytest

from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.search.demand import Demand
from kvdash_inference.advice.search.plan import search
from kvdash_inference.errors import InputError
from support.checks import ask
from support.shapes import TINY, codes


@pytest.mark.parametrize(
    ("model", "version", "lacks", "has"),
    [
        ("qwen3-0.6b", "0.19", "V100-32GB", "T4"),
        ("qwen3-0.6b", "0.24", "T4", "A10"),
        ("gpt-oss-20b", "0.33", "A100-80GB", "L40S"),
        ("gemma-3-4b", "0.33", "A100-80GB", "L4"),
        ("deepseek-v2-lite", "0.33", "A100-80GB", "RTX-PRO-6000"),
    ],
)
def test_an_fp8_cache_needs_a_card_with_a_kernel_for_it(model, version, lacks, has):
    assert ask(model, has, version=version, kv_cache_dtype="fp8", max_model_len=2048).verdict == "fits"
    with pytest.raises(InputError, match=f"cache in fp8 .* which {lacks} lacks"):
        ask(model, lacks, version=version, kv_cache_dtype="fp8")


def test_modelopt_checkpoints_came_to_run_on_ampere():
    assert ask("nvidia/Llama-3.1-70B-Instruct-FP8", "A100-80GB", count=2, version="0.27").verdict == "fits"
    with pytest.raises(InputError, match=r"capability 8\.9"):
        ask("nvidia/Llama-3.1-70B-Instruct-FP8", "A100-80GB", count=2, version="0.26")


def test_gemma_never_runs_in_float16():
    assert ask("gemma-2-2b", "T4").dtype == "float32"
    with pytest.raises(InputError, match="Use float32"):
        ask("gemma-2-2b", "T4", dtype="half")


def test_ranks_must_divide_the_padded_vocabulary():
    model = TINY | {"hidden_size": 96, "num_attention_heads": 3, "intermediate_size": 96}
    assert ask(model | {"vocab_size": 190}, count=3).verdict == "fits"
    with pytest.raises(InputError, match="pads to 256"):
        ask(model, count=3)


def test_a_split_through_quantised_groups_is_warned_of_and_never_proposed():
    def is_cut(model, count, version):
        return "split_cuts_quantised_groups" in codes(ask(model, count=count, version=version))

    assert [is_cut("qwen3-4b-awq", count, "0.33") for count in (4, 8)] == [False, True]
    assert [is_cut("qwen3-235b-a22b-fp8", 8, version) for version in ("0.28", "0.29")] == [True, False]
    asked = {"model": "qwen3-235b-a22b-fp8", "context": 8192, "users": 1, "engine": "vllm", "engine_version": "0.19"}
    setups = search(Demand.from_json(asked), Lookup()).setups
    assert {setup.split.tensor for setup in setups if not setup.split.expert} == {1, 2, 4}


def test_longrope_defaults_to_the_original_length():
    scaling = {"rope_scaling": {"type": "longrope"}, "original_max_position_embeddings": 1024}
    model = TINY | {"model_type": "phi3"} | scaling
    result = ask(model)
    assert (result.max_model_len, result.longest_model_len) == (1024, 4096)
    assert "length_below_model_limit" in codes(result)
    assert ask(model, max_model_len=4096).verdict == "fits"


def test_a_configs_model_max_length_is_the_limit():
    assert [ask(TINY | {"model_max_length": stated}).max_model_len for stated in (131072, 10**30)] == [131072, 4096]


def test_a_raised_limit_holds_for_vllm_only():
    asked = {"max_model_len": 131072, "raised_model_limit": 131072}
    assert [ask("qwen3-8b", engine=engine, **asked).verdict for engine in ("vllm", "kvdash")] == ["fits", "refused"]
