"""Parallelism, LoRA, speculation and cache formats, from a pasted command to the answer."""

import json
import shlex

import pytest

from benchmarks import vllm_data
from kvdash_inference.advice.check import check
from kvdash_inference.advice.command_lines import serve_command
from kvdash_inference.advice.lookup import BatchLookup
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import GIB
from support.checks import ask, pasted
from support.shapes import codes


def drafting(model, **more):
    return "--speculative-config " + shlex.quote(json.dumps({"model": model, "num_speculative_tokens": 4, **more}))


def test_random_commands_get_the_figures_of_vllms_own_code():
    cases = list(vllm_data.read_commands())
    assert len(cases) == 502
    for case in cases:
        assert case.ours == case.theirs, case.command
    errors = [error for case in cases if (error := case.weights_error_percent) is not None]
    assert sum(error < 3 for error in errors) > 0.95 * len(errors)


def test_the_reference_commands_get_the_figures_of_vllms_own_code(shared_data):
    class Folders(BatchLookup):
        def model(self, model, revision):
            return super().model(model.replace("/", "--"), revision)

    lookup = Folders(shared_data / "models")
    for row in map(json.loads, (shared_data / "vllm" / "commands-0.36.jsonl").read_text().splitlines()):
        hardware = {"gpu": row["gpu"], "count": row["gpus"]}
        asked = {"command": f"vllm serve {row['model']} {row['flags']}", "hardware": hardware}
        result = check(CheckRequest.from_json(asked | {"engine_version": "0.36.0"}), lookup, remedies=False)
        weights_bytes = row["expect"].pop("parameter_bytes", result.weights_bytes)
        assert {name: getattr(result, name) for name in row["expect"]} == row["expect"], row["id"]
        assert result.weights_bytes == pytest.approx(weights_bytes, rel=0.03), row["id"]


def test_vllms_own_recipe_for_deepseek_fits():
    assert pasted("deepseek-ai/DeepSeek-V3 -dp 8 --enable-expert-parallel", "H200").verdict == "fits"


def test_each_data_parallel_rank_has_a_pool_and_users_of_its_own():
    one, four = (ask("qwen3-8b", data_parallel_size=size, max_num_seqs=4) for size in (1, 4))
    assert (four.num_blocks, four.users, four.running_users) == (one.num_blocks, 4 * one.users, 16)


def test_cards_beyond_the_data_parallel_size_go_to_tensor_parallelism():
    assert str(ask("qwen3-32b", count=8, data_parallel_size=2).parallelism) == "TP 4, DP 2"


@pytest.mark.parametrize("line", ["deepseek-v3 -dp 4 -ep", "llama-3.1-70b -dp 2", "kimi-k2-instruct -tp 4 -dcp 4"])
def test_a_remedys_command_asks_for_exactly_the_devices_that_it_names(line):
    remedies = pasted(line, "H100-80GB").remedies
    assert any(remedy.summary.startswith("Use ") for remedy in remedies)
    for remedy in remedies:
        request = CheckRequest.from_json(remedy.request)
        again = CheckRequest.from_json({"command": serve_command(request), "hardware": {"gpu": request.hardware.gpu}})
        assert again.hardware.count == request.hardware.count
        assert check(again, remedies=False).verdict == "fits"
        if remedy.summary.startswith("Use "):
            assert remedy.summary.startswith(f"Use {again.hardware.count} devices")


def test_ranks_that_would_cache_the_same_tokens_are_told_to_share_them():
    result = pasted("deepseek-v3 -tp 8 --kv-cache-memory-bytes 4G", "H200")
    assert "Set decode_context_parallel_size to 8." in [remedy.summary for remedy in result.remedies]


def test_lora_slots_can_take_the_whole_cache():
    line = "llama-3.1-8b --max-model-len 8192"
    plain, adapted = pasted(line, "L4"), pasted(f"{line} --enable-lora --max-loras 16 --max-lora-rank 64", "L4")
    assert (plain.verdict, adapted.verdict) == ("fits", "refused")
    assert "of weights and LoRA slots leave no room" in adapted.summary
    assert adapted.weights_bytes - plain.weights_bytes == 5 * GIB
    assert any(remedy.summary.startswith("Lower max_loras") for remedy in adapted.remedies)


def test_lora_sizes_mean_nothing_until_lora_is_on():
    assert ask("qwen3-8b", max_loras=16).weights_bytes == ask("qwen3-8b").weights_bytes


def test_a_draft_model_that_cannot_be_read_is_no_pass():
    result = pasted(f"qwen3-8b {drafting('/models/our-own-draft')}")
    assert (result.verdict, codes(result)[0], result.users, result.remedies) == ("unknown", "draft_not_found", 0, ())
    assert "/models/our-own-draft" in result.summary


def test_a_drafts_folder_is_taken_for_the_catalogues_model_of_its_name():
    named, in_folder = (pasted(f"qwen3-8b {drafting(name)}") for name in ("Qwen/Qwen3-0.6B", "/models/Qwen3-0.6B"))
    assert in_folder.kv_tokens == named.kv_tokens < pasted("qwen3-8b").kv_tokens
    assert "model_assumed" in codes(in_folder)


def test_a_draft_models_limit_clamps_the_length_with_a_warning():
    line = f"Qwen/Qwen3-30B-A3B --hf-overrides.max_position_embeddings 65536 {drafting('Qwen/Qwen3-0.6B')}"
    result = pasted(f"{line} --max-model-len 65536", "H200")
    assert (result.verdict, result.max_model_len, codes(result)[0]) == ("clamped", 40960, "max_model_len_clamped")
    assert "Lower max_model_len to 40,960." in [remedy.summary for remedy in result.remedies]
    assert pasted(f"{line} --max-model-len 65536", "H200", version="0.33").max_model_len == 65536


def test_a_remedy_without_speculation_keeps_no_part_of_its_flag():
    result = pasted(f"qwen3-8b --max-model-len 24K {drafting('Qwen/Qwen3-0.6B', enforce_eager=True)}", "RTX-4090")
    [remedy] = [each for each in result.remedies if "speculative" in each.summary]
    assert serve_command(CheckRequest.from_json(remedy.request)) == "vllm serve Qwen/Qwen3-8B --max-model-len 24576"


@pytest.mark.parametrize(
    "flags",
    [
        """--speculative-config '{"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 4}'""",
        "-sc.method=ngram -sc.num_speculative_tokens=3 -sc.prompt_lookup_max=4",
        """--spec-method ngram --spec-tokens 3 --speculative-config '{"prompt_lookup_max": 4}'""",
    ],
)
def test_speculation_is_read_in_each_form_and_printed_in_one(flags):
    request = CheckRequest.from_json({"command": f"vllm serve qwen3-8b {flags}", "hardware": {"gpu": "H100"}})
    printed = serve_command(request).partition("Qwen3-8B ")[2].replace("--speculative-config.", "")
    assert printed == "method ngram num_speculative_tokens 3 prompt_lookup_max 4"
    assert check(request).verdict == "fits"


@pytest.mark.parametrize(
    "flags", ["-sc.method medusa -sc.model /models/heads", "--kv-cache-dtype ultraquant_4bit", "-sc.method mtp"]
)
def test_what_is_not_counted_is_unknown(flags):
    assert pasted(f"qwen3-8b {flags}", version="0.33").verdict == "unknown"


def test_vllms_own_name_for_speculation_is_a_setting_too():
    config = {"model": "Qwen/Qwen3-0.6B", "num_speculative_tokens": 4}
    expected = pasted(f"qwen3-8b {drafting('Qwen/Qwen3-0.6B')}").kv_tokens
    assert [ask("qwen3-8b", speculative_config=form).kv_tokens for form in (config, json.dumps(config))] == [
        expected
    ] * 2
    for bad, cause in (("{", "a JSON object"), (config | {"quantization": "fp8"}, "under flags")):
        with pytest.raises(InputError, match=cause):
            ask("qwen3-8b", speculative_config=bad)


def test_e5m2_is_kept_as_typed():
    request = CheckRequest.from_json(
        {"command": "vllm serve qwen3-8b --kv-cache-dtype fp8_e5m2", "hardware": {"gpu": "L4"}}
    )
    assert serve_command(request).endswith("--kv-cache-dtype fp8_e5m2")
    assert check(request).kv_needed_bytes == ask("qwen3-8b", kv_cache_dtype="fp8").kv_needed_bytes


def test_e4m3_is_fp8_but_for_sparse_latent_attention_on_hopper():
    def token_bytes(model, gpu, cache_dtype, version=None):
        result = ask(model, gpu, count=8, version=version, max_model_len=64, kv_cache_dtype=cache_dtype)
        assert result.settings["kv_cache_dtype"] == "fp8"
        return result.kv_needed_bytes // 64

    assert token_bytes("qwen3-8b", "H200", "fp8_e4m3") == token_bytes("qwen3-8b", "H200", "fp8")
    assert token_bytes("deepseek-v3.2", "H200", "fp8") == 61 * (656 + 132)
    assert token_bytes("deepseek-v3.2", "H200", "fp8_e4m3") == 61 * (576 + 132)
    assert token_bytes("deepseek-v3.2", "RTX-PRO-6000", "fp8_e4m3") == 61 * (656 + 132)
    with pytest.raises(InputError, match="only as fp8"):
        token_bytes("deepseek-v3.2", "H200", "fp8_e4m3", "0.29")


@pytest.mark.parametrize("engine", ["kvdash", "sglang"])
def test_other_engines_take_e4m3_for_fp8(engine):
    assert ask("qwen3-8b", engine=engine, kv_cache_dtype="fp8_e4m3").settings["kv_cache_dtype"] == "fp8"


def test_a_draft_model_on_a_pipeline_is_unknown():
    assert pasted(f"qwen3-8b -pp 2 {drafting('Qwen/Qwen3-0.6B')}").verdict == "unknown"


def test_more_blocks_than_the_device_holds_are_refused_with_a_count_that_it_does():
    result = ask("qwen3-8b", "L4", max_model_len=8192, num_gpu_blocks_override=5000)
    assert codes(result)[0] == "cache_exceeds_device"
    named = result.warnings[0].message.partition("Lower it to ")[2].split()[0]
    assert ask("qwen3-8b", "L4", max_model_len=8192, num_gpu_blocks_override=named).verdict == "fits"
    assert result.remedies[0].summary.startswith("Leave out num_gpu_blocks_override")


def test_fewer_graphs_leave_more_for_the_cache():
    flags = ("", "-cc.cudagraph_mode PIECEWISE", "-O1 --max-cudagraph-capture-size 32", "-O0", "--enforce-eager")
    usual, piecewise, few, none, eager = (pasted(f"qwen3-8b {each}").kv_available_bytes for each in flags)
    assert usual < piecewise < few < none == eager


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("qwen3-8b -ep", "needs a model with experts"),
        ("qwen3-30b-a3b -dp 5", "do not divide"),
        ("qwen3-8b -tp 8 -dcp 2", "at most 1"),
        ("gpt-oss-120b -tp 8 -dcp 2", "sliding-window"),
        ("qwen3-8b --enable-lora --max-lora-rank 48", "not 48"),
        (f"llama-3.1-8b {drafting('Qwen/Qwen3-0.6B')}", "vocabulary"),
        ("qwen3-8b -sc.method eagle3 -sc.num_speculative_tokens 2", "Name the draft model"),
        ("qwen3.5-27b --disable-hybrid-kv-cache-manager", "recurrent state"),
        ("deepseek-v2-lite --attention-backend CUTLASS_MLA", "does not work with H100"),
        ("qwen3-8b --attention-backend FLASHMLA", "kind of attention"),
        ("deepseek-v2-lite --kv-cache-dtype fp8_e5m2", "latent attention"),
        ("deepseek-v2-lite --dtype float32", "latent attention in float32"),
        ("qwen3-8b --dtype float32 --quantization fp8", "bfloat16 or float16"),
        ("gpt-oss-20b --dtype float16", "Set dtype to bfloat16"),
        ("qwen3-8b --kv-cache-dtype float16", "runs in bfloat16"),
        ("qwen3-8b --enable-lora --max-loras 4 --max-cpu-loras 2", "at least max_loras"),
        ("qwen3-30b-a3b -tp 4 --enable-eplb", "needs enable_expert_parallel"),
        ("qwen3-30b-a3b -ep --enable-eplb", "several devices"),
        ("qwen3-30b-a3b -tp 4 -ep --eplb-config.num_redundant_experts 4", "only with --enable-eplb"),
        ("qwen3-30b-a3b -tp 4 -ep --enable-eplb --eplb-config.num_redundant_experts 3", "experts to 0"),
        ("gpt-oss-20b -tp 4 -ep --enable-eplb", "cannot balance"),
        ("glm-5 -tp 8 --attention-backend FLASHMLA", "sparse attention"),
        ("qwen3-8b --attention-backend ROCM_ATTN", "with H100"),
        ("qwen3-8b --attention-backend FLASH_ATTN --kv-cache-dtype fp8_e5m2", "a cache in fp8_e5m2"),
        ("qwen3-8b --attention-backend TRITON_ATTN --kv-cache-dtype nvfp4", "a cache in nvfp4"),
        ("qwen3-8b --attention-backend FLASHINFER --dtype float32", "with float32"),
        ("qwen3-30b-a3b -tp 8 -dcp 2 --attention-backend TRITON_ATTN", "context parallelism"),
        ("deepseek-v2-lite --attention-backend FLASHMLA --block-size 16", "multiple of 64"),
        ("gemma-3-4b --attention-backend FLASH_ATTN", "images"),
        ("phi-2 --attention-backend FLASHINFER", "heads of 80"),
    ],
)
def test_what_vllm_rejects_is_bad_input(line, cause):
    with pytest.raises(InputError, match=cause):
        pasted(line)


@pytest.mark.parametrize(
    ("line", "gpu", "cause"),
    [
        ("deepseek-v3.2 -tp 8 -dcp 2", "RTX-PRO-6000", "no context parallelism"),
        ("glm-5 -tp 8 --dtype float16", "RTX-PRO-6000", "no float16"),
        ("gpt-oss-20b --attention-backend FLASHINFER", "A100-80GB", "attention sinks"),
        ("gpt-oss-20b --attention-backend FLASH_ATTN", "RTX-PRO-6000", "this model's attention"),
        ("qwen3-0.6b --attention-backend FLASH_ATTN", "T4", "with T4"),
    ],
)
def test_what_vllm_rejects_on_one_card_is_bad_input_only_there(line, gpu, cause):
    with pytest.raises(InputError, match=cause):
        pasted(line, gpu)
    assert pasted(line, "H200").weights_bytes


@pytest.mark.parametrize(("model", "grows"), [("qwen3-30b-a3b", True), ("gemma-4-26b-a4b", False)])
def test_redundant_experts_take_memory_only_in_a_family_that_balances_them(model, grows):
    balancing = "--enable-eplb --eplb-config.num_redundant_experts 32"
    plain, balanced = (pasted(f"{model} -tp 4 -ep {flags}").weights_bytes for flags in ("", balancing))
    assert (balanced > plain) == grows


def test_no_remedy_is_a_length_of_a_few_words():
    remedies = ask("gpt-oss-120b", version="0.33").remedies
    assert min(remedy.request["settings"].get("max_model_len", 2**31) for remedy in remedies) > 128


@pytest.mark.parametrize(
    "setting",
    [{"enable_lora": True}, {"data_parallel_size": 2}, {"spec_model": "qwen3-0.6b"}, {"kv_cache_dtype": "nvfp4"}],
)
def test_our_engine_says_what_it_lacks_and_leaves_the_answer_to_vllm(setting):
    with pytest.raises(InputError, match="kvdash's own engine has no"):
        ask("qwen3-8b", engine="kvdash", **setting)
    assert ask("qwen3-8b", engine=None, spec_tokens=2 if "spec_model" in setting else None, **setting).engine == "vllm"


@pytest.mark.parametrize(
    ("flags", "parameter_bytes"),
    [("-tp 4 -dp 2", 4_307_606_528), ("-tp 2 -dcp 2 --kv-cache-dtype fp8", 15_741_869_056)],
)
def test_experts_that_blackwells_kernel_cannot_route_are_not_padded(flags, parameter_bytes):
    """The parameters are those that vLLM 0.36 creates. A check adds 128 MiB of FlashInfer's, and tables."""
    result = pasted(f"deepseek-ai/DeepSeek-V2-Lite {flags} --max-model-len 1000", "B200")
    assert result.weights_bytes == pytest.approx(parameter_bytes, rel=0.05)
