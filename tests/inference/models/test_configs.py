"""A config alone: random weights stand in, and what the engine cannot run is refused by name."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvdash_inference.capacity.settings import Settings
from kvdash_inference.engine.runner import Runner
from kvdash_inference.engines.kvdash.runnable import RUNNABLE_ROPES
from kvdash_inference.errors import InputError
from kvdash_inference.models.rope import ROPE_SCALINGS
from support.architectures import FAMILIES
from support.checkpoints import random_prompts
from support.engines import complete, started, token_ids

READ_BY_THE_ENGINE = [
    "hidden_act",
    "rms_norm_eps",
    "rope_theta",
    "rope_scaling",
    "rope_parameters",
    "rope_local_base_freq",
    "partial_rotary_factor",
    "time_step_limit",
    "num_nextn_predict_layers",
    "topk_method",
    "n_group",
    "topk_group",
    "n_shared_experts",
    "conv_kernel",
    "mamba_n_groups",
]
VALUES = st.sampled_from([None, True, -1, 0, 1, 2, 3, 7, 0.5, 1e9, math.nan, "", "yarn", [], [1], [0, 1], {}])
ROPES = st.dictionaries(
    st.sampled_from(["factor", "rope_theta", "beta_fast", "mscale_all_dim", "original_max_position_embeddings"]), VALUES
).flatmap(lambda fields: st.sampled_from([{"type": kind, "factor": 2, **fields} for kind in RUNNABLE_ROPES]))


def is_finite(generation):
    return all(math.isfinite(token.logprobs.chosen) for token in generation.tokens)


@pytest.mark.parametrize("family", FAMILIES)
def test_random_weights_give_finite_and_repeatable_output_even_in_float16(family):
    outputs = []
    for _ in range(2):
        with started(FAMILIES[family], backend="reference", dtype="float16") as engine:
            outputs += complete(engine, random_prompts(30), 3)
    assert is_finite(outputs[0])
    assert token_ids(outputs[0]) == token_ids(outputs[1])


@pytest.mark.parametrize(
    ("family", "change", "named"),
    [
        ("llama", {"model_type": "phi3"}, "can size the family phi3, but its engine cannot run it"),
        ("llama", {"model_type": "unheard_of"}, "'unheard_of' is not known"),
        (
            "llama",
            {"quantization_config": {"quant_method": "awq", "bits": 8, "group_size": 32}},
            "awq checkpoints of 8 bits",
        ),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2}}, "rope type 'dynamic'"),
        ("llama", {"rope_scaling": {"type": "yarn"}}, "rope_scaling.factor must be"),
        ("llama", {"rope_theta": -5}, "rope_theta must be"),
        ("llama", {"head_dim": 15}, "rotates 8 pairs of numbers in a head that has 15"),
        ("llama", {"hidden_act": "mish"}, "activation 'mish'"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention must be false"),
        ("deepseek_v3", {"n_group": 3}, "n_group must be"),
        ("deepseek_v3", {"num_experts_per_tok": 5}, "topk_group must be"),
        ("nemotron_h", {"moe_latent_size": 16}, "moe_latent_size"),
        ("nemotron_h", {"n_groups": 3}, "3 groups do not divide its 8 Mamba heads"),
        ("qwen3_next", {"linear_num_key_heads": 3}, "3 key heads do not divide its 4"),
    ],
)
def test_what_the_engine_cannot_run_is_refused_by_name(family, change, named):
    with pytest.raises(InputError, match=named):
        Runner.start(FAMILIES[family] | change, Settings(kv_cache_memory_bytes=2**22), backend="reference")


def test_the_check_and_the_engine_agree_on_the_rope_types():
    assert set(RUNNABLE_ROPES) == ROPE_SCALINGS.keys()


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.sampled_from(list(FAMILIES.values())), st.data())
def test_a_config_with_a_strange_value_runs_or_is_refused_with_a_message(config, data):
    key = data.draw(st.sampled_from([*READ_BY_THE_ENGINE, *config]))
    value = data.draw(VALUES | ROPES if key.startswith("rope_") else VALUES.filter(lambda value: value != 1e9))
    try:
        with started(config | {key: value}, backend="reference") as engine:
            assert all(map(is_finite, complete(engine, [[0, 0]], 2)))
    except InputError as error:
        assert error.field in ("model", "prompt", "max_tokens")
