import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvdash_inference.capacity.config import MAX_CONFIG_BYTES, parse_config
from kvdash_inference.capacity.families.registry import FAMILIES, MULTIMODAL
from kvdash_inference.errors import InputError
from support.shapes import WIDE, codes, fit_on, shape_of


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_reads_the_same_however_it_was_saved(encoding):
    assert parse_config(json.dumps(WIDE, indent=2).replace("\n", "\r\n").encode(encoding)) == WIDE


@pytest.mark.parametrize(
    ("content", "words"),
    [
        pytest.param(b'{\n"a": 1,,}', "at line 2", id="syntax"),
        pytest.param(b"[1]", "must hold a JSON object", id="list"),
        pytest.param(b'{"a": "\xff"}', "UTF-8", id="encoding"),
        pytest.param(b"[" * 200_000, "nested too deeply", id="nesting"),
        pytest.param(b" " * (MAX_CONFIG_BYTES + 1), "over 16 MiB", id="size"),
    ],
)
def test_a_file_that_is_no_config_is_refused_with_the_cause(content, words):
    with pytest.raises(InputError, match=words):
        parse_config(content)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model_type": "rwkv7"}, "family 'rwkv7' is not known"),
        ({"model_type": None}, "no model_type"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers must be a whole number from 1 to 1,024"),
        ({"hidden_size": -4096}, "hidden_size must be .* but it is -4096"),
        ({"vocab_size": "many"}, "vocab_size must be .* but it is 'many'"),
        ({"num_key_value_heads": 5}, "5 KV heads .* do not divide its 32"),
        ({"model_type": "gemma2", "layer_types": ["full_attention"]}, "layer_types must be as long as"),
        ({"model_type": "gemma2", "layer_types": ["sparse"] * 40}, "layers of type 'sparse'"),
        ({"model_type": "nemotron_h", "hybrid_override_pattern": "MX"}, "hybrid_override_pattern must be"),
        ({"model_type": "nemotron_h", "num_hidden_layers": 2, "hybrid_override_pattern": "--"}, "no attention or"),
        ({"model_type": "gemma3", "text_config": {"head_dim": []}}, r"text_config\.head_dim must be"),
    ],
)
def test_a_broken_config_is_refused_by_its_key(change, words):
    with pytest.raises(InputError, match=words) as refusal:
        shape_of(WIDE | change)
    assert refusal.value.field == "model"


def test_a_config_with_no_dimensions_is_not_sized_from_defaults_alone():
    with pytest.raises(InputError, match="has none of hidden_size"):
        shape_of({"model_type": "llama"})


def test_a_main_dimension_taken_from_the_defaults_is_pointed_out():
    config = {key: value for key, value in WIDE.items() if key != "num_hidden_layers"}
    assert codes(fit_on("h100", config)) == ["dimensions_assumed"]


@pytest.mark.parametrize(
    ("change", "limit"),
    [
        ({"rope_scaling": {"type": "linear", "factor": 4}}, 32768),
        ({"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, 16384),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 8}}, 8192),
        ({"model_type": "gemma3_text", "rope_scaling": {"rope_type": "linear", "factor": 8}}, 8192),
    ],
)
def test_only_some_scalings_lengthen_the_models_own_limit(change, limit):
    assert shape_of(WIDE | change).max_model_len == limit


KEYS = sorted(
    {key for family in FAMILIES.values() for key in family.defaults}
    | {"text_config", "vision_config", "quantization_config", "rope_scaling", "layer_types", "dtype"}
)
INNER_KEYS = [
    "quant_method",
    "quant_algo",
    "config_groups",
    "bits",
    "group_size",
    "ignore",
    "factor",
    "type",
    "patch_size",
    "hidden_size",
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 70) | st.floats() | st.sampled_from([10**30, "awq", "linear", "auto"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(INNER_KEYS), inner, max_size=3),
    max_leaves=4,
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.sampled_from([*FAMILIES, *MULTIMODAL]),
    st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=2),
    st.sampled_from([1, 2]),
)
def test_any_config_is_sized_or_refused_as_bad_input(family, damage, count):
    try:
        result = fit_on("h100", WIDE | {"model_type": family} | damage, count=count)
    except InputError as refusal:
        assert refusal.field in ("model", "tensor_parallel_size")
    else:
        assert min(result.weights_bytes, result.kv_needed_bytes) > 0


def test_an_empty_list_of_expert_layers_is_no_list():
    config = {"model_type": "mimo_v2_flash", "num_hidden_layers": 6}
    assert shape_of(config | {"moe_layer_freq": []}) == shape_of(config)


def test_a_speculators_head_is_read_from_its_nested_layer():
    head = {"architectures": ["Eagle3Speculator"], "draft_vocab_size": 32000, "transformer_layer_config": WIDE}
    shape = shape_of(head)
    assert (shape.layers, shape.draft_vocab_size) == (shape_of(WIDE).layers, 32000)
