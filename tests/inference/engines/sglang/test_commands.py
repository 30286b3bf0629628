"""Pasted and printed commands, and what a check says of them."""

import pytest

from kvdash_inference.advice.check import check
from kvdash_inference.advice.command_lines import serve_command
from kvdash_inference.advice.request import CheckRequest
from tests.support.sglang_commands import DEEPSEEK, LAUNCH, QWEN, asked, commands, request


@pytest.mark.parametrize(
    ("program", "version"),
    [
        (LAUNCH, None),
        ("sglang serve", None),
        ("docker run --gpus all lmsysorg/sglang:v0.5.9-cu129 python3 -m sglang.launch_server --model", "0.5.9"),
    ],
)
def test_a_command_is_read_however_it_is_launched(program, version):
    read = request(f"{QWEN} --tp 2 --context-length 8192 --mem-fraction-static 0.8", program=program)
    assert (read.engine, read.engine_version, read.model) == ("sglang", version, QWEN)
    assert read.settings.to_json() == {"tensor_parallel_size": 2, "max_model_len": 8192, "gpu_memory_utilization": 0.8}


def test_flags_that_1_0_removed_are_refused_there_and_rewritten():
    line = f"{DEEPSEEK} --tp 8 --dp 8 --enable-dp-attention --disable-cuda-graph"
    assert asked(line, version="0.5.22").verdict == "fits"
    result = asked(line)
    assert (result.verdict, result.warnings[0].code) == ("refused", "flag_rejected")
    no_graphs = "--disable-decode-cuda-graph --disable-prefill-cuda-graph"
    assert commands(result) == [f"{LAUNCH} {DEEPSEEK} --tp-size 8 --attn-dp-size 8 {no_graphs}"]


def test_a_flag_of_vllm_is_refused_and_rewritten():
    result = asked(f"{QWEN} --max-model-len 8192")
    assert result.warnings[0].message == "SGLang 1.0.1 has no --max-model-len. Use --context-length."
    assert commands(result) == [f"{LAUNCH} {QWEN} --context-length 8192"]


def test_a_pool_shorter_than_the_context_is_a_clamp():
    result = asked(f"{QWEN} --mem-fraction-static 0.85", "L4", "0.5.22")
    assert result.verdict == "clamped"
    assert result.kv_tokens == pytest.approx(23_500, rel=0.03)  # real starts had 22,939 and 24,094
    assert "still reports a context of 40,960" in result.warnings[0].message


def test_a_fraction_below_the_weights_is_refused_with_the_least_that_holds_them():
    result = asked(f"{QWEN} --mem-fraction-static 0.6", "L4")
    assert result.summary == "Refused: --mem-fraction-static is 0.6, and the weights alone need 0.702."


@pytest.mark.parametrize("version", ["0.5.9", "0.5.22", "1.0.1"])
@pytest.mark.parametrize(
    ("line", "gpu", "own_remedy"),
    [
        (f"{QWEN} --max-total-tokens 9000", "H200", "Leave out --max-total-tokens"),
        (f"{QWEN} --mem-fraction-static 0.4", "L40S", "Raise --mem-fraction-static"),
        ("Qwen/Qwen3.5-27B --tp 2 --mem-fraction-static 0.88", "L40S", "--mamba-full-memory-ratio"),
    ],
)
def test_every_remedy_fits_when_its_command_is_pasted_back(line, gpu, own_remedy, version):
    remedies = asked(line, gpu, version).remedies
    assert any(own_remedy in each.summary for each in remedies)
    for remedy in (CheckRequest.from_json(each.request) for each in remedies):
        pasted = request(serve_command(remedy), remedy.hardware.gpu, version, program="")
        assert check(pasted, remedies=False).verdict == "fits", serve_command(remedy)


def test_a_message_proposes_only_what_sglang_takes():
    message = asked(f"{QWEN} --context-length 65536").warnings[0].message
    assert message.endswith("Lower --context-length, or leave it out.")


def test_aiter_cuts_the_fraction_for_a_long_context():
    long, short = (asked(f"{QWEN} --mem-fraction-static 0.8 --context-length {n}", "MI300X") for n in (8193, 8192))
    assert long.warns_of("fraction_cut")
    assert short.kv_available_bytes - long.kv_available_bytes == pytest.approx(
        0.12 * long.memory.device_bytes, rel=0.01
    )


def test_offloading_frees_nothing_on_unified_memory():
    plain, offloaded = asked(QWEN, "GB10"), asked(f"{QWEN} --cpu-offload-gb 10", "GB10")
    assert (offloaded.kv_tokens, offloaded.host_weights_bytes) == (plain.kv_tokens, 0)
    assert offloaded.warns_of("weight_offload_unused")


def test_a_newer_version_or_an_uncounted_flag_is_unknown():
    assert asked(QWEN, version="1.1.0").verdict == "unknown"
    assert asked(f"{QWEN} --enable-hisparse").verdict == "unknown"


@pytest.mark.parametrize(("typed", "tokens"), [("50k", 50_000), ("48Ki", 49_152), ("0.1M", 100_000)])
def test_a_count_of_tokens_takes_sglangs_suffixes(typed, tokens):
    assert asked(f"{QWEN} --max-total-tokens {typed}").kv_tokens == tokens


def test_a_remedy_names_the_version_that_it_moves_to():
    remedies = asked("Qwen/Qwen3.5-27B", "H100", "0.5.3").remedies
    assert remedies
    assert all(remedy.summary.startswith("Use SGLang 1.0.1; ") for remedy in remedies)


def test_a_cache_format_that_only_the_sidecar_names_is_taken_by_newer_releases():
    results = [asked("nvidia/Qwen3.6-35B-A3B-NVFP4", version=version) for version in ("0.5.14", "0.5.15")]
    assert [result.settings["kv_cache_dtype"] for result in results] == ["bfloat16", "fp8"]
