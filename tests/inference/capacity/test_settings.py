import pytest

from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.settings import Settings, parse_settings
from kvdash_inference.errors import InputError


def test_typed_text_gives_what_json_gives():
    typed = {
        "--max-model-len": "32K",
        "gpu_memory_utilization": "90%",
        "kv_cache_memory_bytes": "2 GiB",
        "dtype": "Half",
        "kv_cache_dtype": "FP8_E4M3",
        "enforce_eager": "yes",
        "cpu_offload_gb": "512 MiB",
        "block_size": " ",
    }
    plain = {
        "max_model_len": 32768,
        "gpu_memory_utilization": 0.9,
        "kv_cache_memory_bytes": 2**31,
        "dtype": "float16",
        "kv_cache_dtype": "fp8_e4m3",
        "enforce_eager": True,
        "cpu_offload_gb": 0.5,
    }
    assert parse_settings(typed) == parse_settings(plain) == Settings(**plain)
    assert parse_settings(typed).to_json() == plain


def test_a_switch_that_is_off_is_kept():
    assert parse_settings({"enable_prefix_caching": False}).to_json() == {"enable_prefix_caching": False}


@pytest.mark.parametrize("spelling", ["auto", "AUTO", -1, "-1"])
def test_auto_has_vllms_spellings(spelling):
    assert parse_settings({"max_model_len": spelling}).max_model_len == "auto"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_model_len", 0),
        ("max_model_len", -5),
        ("gpu_memory_utilization", 90),
        ("kv_cache_memory_bytes", 0),
        ("cpu_offload_gb", -1),
        ("tensor_parallel_size", 10**6),
        ("dtype", "int4"),
        ("enforce_eager", "maybe"),
        ("quantization", "a b"),
        ("revision", "a/../../b"),
    ],
)
def test_a_bad_value_is_refused_at_its_setting(name, value):
    with pytest.raises(InputError, match=name) as refusal:
        parse_settings({name: value})
    assert refusal.value.field == name


def test_a_misspelt_setting_is_not_dropped_silently():
    with pytest.raises(InputError, match="Did you mean max_model_len"):
        parse_settings({"max_model_length": 4096})


def test_with_both_parallel_sizes_left_out_every_device_is_a_tensor_rank():
    assert Settings().parallelism(4) == Parallelism(tensor=4)
    assert Settings(pipeline_parallel_size=4).parallelism(4) == Parallelism(pipeline=4)
