import pytest

from kvdash.planning.templatetags.results import bars
from kvdash_inference.advice.check import check
from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.budget import Measured
from kvdash_inference.capacity.settings import parse_settings
from kvdash_inference.capacity.source import read_named
from kvdash_inference.engines.kvdash.fit import fit
from kvdash_inference.hardware.catalogue import find_gpu
from kvdash_inference.hardware.units import GIB

QWEN = {"model": "Qwen/Qwen3-8B", "hardware": {"gpu": "L40S"}}


def bases(result):
    """Of the weights, the activations, the overhead and the cache."""
    return " ".join(part.basis for part in bars(result)["device"][:4])


@pytest.mark.parametrize(
    ("measured", "expected"),
    [
        (None, "exact estimated estimated estimated"),
        (Measurement(20 * GIB), "exact estimated estimated measured"),
        (Measurement(20 * GIB, weights_bytes=15 * GIB), "measured estimated estimated measured"),
    ],
)
def test_only_what_a_log_gave_is_called_measured(measured, expected):
    assert bases(check(CheckRequest.from_json(QWEN | {"engine": "vllm"}), measured=measured)) == expected


def test_a_start_with_a_given_cache_still_measures_the_rest():
    settings, found = parse_settings({"kv_cache_memory_bytes": "8GiB"}), Measured(15 * GIB, GIB, GIB)
    result = fit(read_named(QWEN["model"]).shape, settings, find_gpu("L40S"), measured=[found])
    assert bases(result) == "measured measured measured exact"


def test_a_sliver_of_a_large_device_is_drawn_large_enough_to_read():
    small = {"model": "Qwen/Qwen3-0.6B", "hardware": {"gpu": "H200"}, "settings": {"kv_cache_memory_bytes": "1GiB"}}
    assert bars(check(CheckRequest.from_json(small)))["device"][-1].x == "80.00%"
    assert bars(check(CheckRequest.from_json(QWEN)))["cut_at_bytes"] is None
