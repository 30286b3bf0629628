"""From 0.34, vLLM sizes its cache after the warm-up."""

import pytest

from kvdash_inference.advice.check import check
from kvdash_inference.advice.diagnosis import diagnose
from kvdash_inference.advice.diagnosis.measured import measured_check, obstacle_to_saving
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.hardware.units import GIB
from support.checks import ask, pasted
from support.pastes import report_of
from support.shapes import codes

# The wording is that of vLLM 0.36's format strings. The figures are made up.
PROFILED = """\
vLLM API server version 0.36.0
non-default args: {'model_tag': 'Qwen/Qwen3-8B', 'max_model_len': 40960%s}
Model loading took 15.27 GiB memory and 4.1 seconds
Available KV cache memory: %s GiB
"""
WARMED_UP = """\
Memory after warmup: 7.3 GiB free, 0.2 GiB committed to the KV cache, 0.6 GiB kept for transient activations \
(0.6 GiB allocated at peak, 0.5 GiB of torch reservation growth); 671 KV cache blocks (5.9 GiB) fit within the \
requested 23.64 GiB. Torch may reserve up to 16.5 GiB.
GPU KV cache size: 42,944 tokens, Maximum concurrency for 40,960 tokens per request: 1.05x
Application startup complete.
"""
TOO_SMALL = """\
ValueError: To serve at least one request with the model's max seq len (40960), (5.62 GiB KV cache is needed, \
which is larger than the available KV cache memory (5.4 GiB). Based on the available memory, the estimated \
maximum model length is 39296.
"""


def test_the_default_is_all_of_the_card_less_a_margin():
    old, new = (ask("qwen3-8b", "L40S", version=version) for version in ("0.33", "0.34"))
    assert (old.settings["gpu_memory_utilization"], new.settings["gpu_memory_utilization"]) == (0.92, 1)
    assert new.verdict == "fits"
    assert not new.may_run_out
    assert new.memory.used_bytes == new.memory.device_bytes
    assert new.memory.overhead_bytes > old.memory.overhead_bytes + GIB


def test_a_lower_utilization_is_a_cap():
    half = ask("qwen3-8b", gpu_memory_utilization=0.5).memory
    assert half.used_bytes == pytest.approx(half.device_bytes / 2, abs=1)


def test_a_cap_that_stands_in_the_way_is_left_out():
    longest = ask("qwen3-32b", "H100-80GB", max_num_seqs=8, raised_model_limit=10**6).assured_model_len
    asked = {"max_num_seqs": 8, "raised_model_limit": 10**6, "max_model_len": longest}
    first = ask("qwen3-32b", "H100-80GB", gpu_memory_utilization=0.9, **asked).remedies[0]
    assert first.summary.startswith("Leave out gpu_memory_utilization")


@pytest.mark.parametrize(
    "flag", ["--no-enable-extensible-kv-cache", "--kv-cache-memory-bytes 8G", "--num-gpu-blocks-override 900"]
)
def test_without_it_the_old_default_and_the_old_refusal_return(flag):
    assert pasted(f"qwen3-8b {flag}").settings["gpu_memory_utilization"] == 0.92
    assert codes(pasted(f"qwen3-8b {flag} --gpu-memory-utilization 1"))[0] == "device_memory_in_use"


def test_a_start_is_reported_and_saved_at_its_final_size():
    log = report_of(PROFILED % ("", 7.6) + WARMED_UP)
    diagnosis = diagnose(log, Lookup())
    assert (log.outcome, log.figures["kv_available_gib"], diagnosis.warnings) == ("started", 5.9, ())
    request, measurement = measured_check(log, Lookup(), None, "RTX-4090")
    assert check(request, measured=measurement).num_blocks == pytest.approx(671, abs=1)


@pytest.mark.parametrize("names_model", [True, False])
def test_remedies_do_not_trust_an_upper_bound(names_model):
    text = PROFILED % ("", 5.4) + TOO_SMALL
    log = report_of(text if names_model else text.replace("Qwen/Qwen3-8B", "/models/ours"))
    diagnosis = diagnose(log, Lookup())
    assert "cache_is_upper_bound" in codes(diagnosis)
    [length] = [each.changes["max_model_len"] for each in diagnosis.remedies if "max_model_len" in each.changes]
    assert length * 147_456 < (5.4 - 1) * GIB
    assert not [each for each in diagnosis.remedies if each.basis in ("log", "measured") or "Raise" in each.summary]
    assert "upper bound" in obstacle_to_saving(log)


def test_an_excerpt_at_full_utilization_is_an_upper_bound_too():
    log = "Available KV cache memory: 6.79 GiB\nThe current --gpu-memory-utilization=%s is equivalent to"
    assert codes(diagnose(report_of(log % "1.0000"), Lookup())) == ["cache_is_upper_bound"]
    assert codes(diagnose(report_of(log % "0.9200"), Lookup())) == []


def test_the_figure_is_final_where_the_cache_is_not_extensible():
    log = report_of(PROFILED % (", 'enable_extensible_kv_cache': False", 5.4) + TOO_SMALL)
    assert diagnose(log, Lookup()).remedies[0].changes == {"max_model_len": 39296}


def test_a_logs_speculation_and_parallelism_are_settings():
    more = ", 'data_parallel_size': 2, 'speculative_config': {'model': 'Qwen/Qwen3-0.6B', 'num_speculative_tokens': 2}"
    settings = report_of(PROFILED % (more, 5.4)).settings
    assert {"data_parallel_size": 2, "spec_model": "Qwen/Qwen3-0.6B", "spec_tokens": 2}.items() <= settings.items()
