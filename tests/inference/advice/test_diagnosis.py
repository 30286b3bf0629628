import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvdash_inference.advice.check import check
from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.manifests.pasted import read_command
from support.pastes import LOGS, diagnosed, sample

REFUSED = sample("vllm-too-small")
OTHER_FLAGS = '--port 8001 --api-key "${API_KEY:?}" --served-model-name chat --hf-token "${HF_TOKEN:?}"'
ARGUMENTS = "non-default args: {'model': 'Qwen/Qwen3-14B', %s}\n"
FAILURES = {
    "Free memory on device (60.87/79.19 GiB) on startup is less than desired GPU memory utilization (0.95, 75.23": (
        "--gpu-memory-utilization 0.75"
    ),
    ARGUMENTS % "'tensor_parallel_size': 5"
    + "AssertionError: 151936 is not divisible by 5": "--tensor-parallel-size 4",
    ARGUMENTS % "'max_model_len': 65536"
    + "User-specified max_model_len (65536) is greater than the derived max_model_len (max_position_embeddings=40960": (
        "--max-model-len 40960"
    ),
    "can use total_gpu_memory (8.00GiB) x gpu_memory_utilization (0.70)\nreserved for KV Cache is -1.05GiB.": (
        "--gpu-memory-utilization 0.96"
    ),
    ARGUMENTS % "'quantization': 'awq', 'port': 1" + "Cannot find the config file for awq": "Qwen3-14B --port 1",
    ARGUMENTS % "'quantization': 'gptq', 'port': 2"
    + "(awq) does not match the quantization method specified in the `quantization` argument": "Qwen3-14B --port 2",
    "ValueError: LoRA rank 48 is greater than max_lora_rank 16.": "--enable-lora --max-lora-rank 64",
    "LoRA adapter sql with rank 32 is incompatible with the current LoRA memory pool": "--max-lora-rank 32",
    "max_num_seqs (1024) exceeds available Mamba cache blocks (300).": "--max-num-seqs 300",
    "Available KV cache memory: 58.47 GiB\nCUDA out of memory occurred when warming up sampler with 1024 dummy": (
        "--gpu-memory-utilization 0.85"
    ),
    "Load weight begin. avail mem=100.00 GB\nLoad weight end. type=M, avail mem=12.00 GB, mem usage=88.00 GB.\n"
    "Loaded weights leave no GPU memory for the KV cache under --mem-fraction-static=0.85.": (
        "sglang.launch_server --model-path MODEL --mem-fraction-static 0.93"
    ),
}


@pytest.mark.parametrize("gpu", [None, "rtx 3060"])
def test_a_refused_start_gets_whole_commands_that_fit_its_own_budget(gpu):
    remedies = diagnosed(REFUSED, gpu=gpu).remedies
    assert remedies[0].command.startswith("vllm serve Qwen/Qwen3-8B-AWQ --max-model-len 26608")
    assert all(remedy.command.endswith(OTHER_FLAGS) for remedy in remedies)
    fp8 = next(remedy for remedy in remedies if "--kv-cache-dtype fp8" in remedy.command)
    request = CheckRequest.from_json({"command": fp8.command, "hardware": {"gpu": "rtx 3060"}})
    assert fp8.basis == "measured"
    assert check(request, measured=Measurement(int(3.66 * 2**30))).verdict == "fits"


def test_a_remedy_that_the_logs_budget_rules_out_is_not_offered():
    tight = REFUSED.replace("3.66", "2.00").replace("26608", "14544")
    summaries = [remedy.summary for remedy in diagnosed(tight).remedies]
    assert "Lower max_model_len to 14,544." in summaries
    assert "Keep the cache in fp8." not in summaries


@pytest.mark.parametrize(("log", "flags"), FAILURES.items(), ids=FAILURES.values())
def test_each_cause_gets_its_own_first_remedy(log, flags):
    assert flags in diagnosed(log).remedies[0].command


def test_a_folder_is_checked_as_the_model_it_is_named_for_and_stays_in_the_command():
    diagnosis = diagnosed(REFUSED.replace("Qwen/Qwen3", "/models/Qwen3"))
    assert diagnosis.checked_model == "Qwen/Qwen3-8B-AWQ"
    assert "model_assumed" in [warning.code for warning in diagnosis.warnings]
    assert all("serve /models/Qwen3-8B-AWQ " in remedy.command for remedy in diagnosis.remedies)


def test_no_length_is_offered_where_the_log_has_no_cache_and_a_check_finds_one():
    log = ARGUMENTS % "'max_model_len': 40960" + "No available memory for the cache blocks."
    remedies = diagnosed(log, gpu="A100-40GB").remedies
    assert {remedy.basis for remedy in remedies} == {"unchecked"}
    assert not any("max_model_len" in remedy.changes for remedy in remedies)


def test_a_hybrid_models_token_count_is_not_taken_for_its_capacity():
    log = "GPU KV cache size: 290,864 tokens\nMaximum concurrency for 32,768 tokens per request: 33.04x"
    assert [warning.code for warning in diagnosed(log).warnings] == ["tokens_not_capacity"]


def test_an_early_vllm_that_started_with_too_few_blocks_is_warned_of():
    log = "Using max model len 16384\n# GPU blocks: 112, # CPU blocks: 655\nUvicorn running on http://0.0.0.0:8000"
    assert "holds 1,792 tokens" in diagnosed(log).warnings[0].message


def test_a_start_that_worked_gets_no_remedy():
    assert diagnosed(sample("vllm-started")).remedies == ()


def test_reported_refusals_get_a_length_that_their_cache_holds(shared_data):
    rows = map(json.loads, (shared_data / "reports.jsonl").read_text().splitlines())
    refusals = [row for row in rows if row["outcome"] == "refused" and "max_model_len" in row["settings"]]
    for row in (row for row in refusals if {"kv_needed_gib", "kv_tokens"} & row["reported"].keys()):
        figures, asked = row["reported"], row["settings"]["max_model_len"]
        if held := figures.get("kv_tokens"):
            error = f"is larger than the maximum number of tokens that can be stored in KV cache ({held})"
        else:
            needed_gib, available_gib = figures["kv_needed_gib"], figures["kv_available_gib"]
            held = asked * available_gib / needed_gib
            error = f"{needed_gib} GiB KV cache is needed, larger than available KV cache memory ({available_gib} GiB)"
        log = f"non-default args: {row['settings'] | {'model': row['model']}}\nmax seq len ({asked}) {error}"
        lengths = [read_command(remedy.command).settings["max_model_len"] for remedy in diagnosed(log).remedies]
        assert 0.95 * held <= min(lengths) <= held, row["id"]


LINES = "\n".join([*(path.read_text().strip() for path in sorted(LOGS.glob("*.log"))), *FAILURES]).splitlines()
PREFIX = "INFO vllm"


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(LINES), min_size=1, max_size=8), st.randoms(use_true_random=False))
def test_any_mix_of_lines_and_figures_is_diagnosed_without_its_secrets(lines, random):
    def figure(found):
        return random.choice([*[found[0]] * 12, "0", "1", "-1", "999999999", "", ">"])

    answer = diagnosed(re.sub(r"(?<=[ (=])\d[\d.]*", figure, "\n".join([PREFIX, *lines]))).to_json()
    assert "correct-horse" not in json.dumps(answer, allow_nan=False)
    assert (answer["cause"] is not None) == (answer["outcome"] == "failed")
    assert answer["remedies"] or not answer["cause"]


def test_a_remedy_keeps_what_let_the_start_get_that_far():
    log = (
        "non-default args: {'model_tag': 'Qwen/Qwen3-8B', 'max_model_len': 131072, 'kv_cache_dtype': 'nvfp4'}\n"
        "WARNING VLLM_ALLOW_LONG_MAX_MODEL_LEN must be used with extreme caution.\n"
        "ValueError: To serve at least one request with the model's max seq len (131072), (5.0 GiB KV cache is needed, "
        "which is larger than the available KV cache memory (4.0 GiB). The estimated maximum model length is 104848."
    )
    commands = [remedy.command for remedy in diagnosed(log).remedies]
    start = "VLLM_ALLOW_LONG_MAX_MODEL_LEN=1 vllm serve Qwen/Qwen3-8B --max-model-len"
    assert commands[0] == f"{start} 104848 --kv-cache-dtype nvfp4"
    assert all(command.startswith(start) and "--kv-cache-dtype nvfp4" in command for command in commands)


def test_a_step_too_small_for_a_block_is_raised_to_it():
    log = "AssertionError: In Mamba cache align mode, block_size (2096) must be <= max_num_batched_tokens (2048)."
    assert [remedy.command for remedy in diagnosed(log).remedies] == ["vllm serve MODEL --max-num-batched-tokens 2096"]


def test_a_share_is_not_raised_where_no_card_would_gain_enough_by_it():
    arguments = "non-default args: {'model': '/models/mine', 'gpu_memory_utilization': 0.9}\n"
    error = "(24.0 GiB KV cache is needed, which is larger than the available KV cache memory (3.0 GiB)."
    assert not any("gpu_memory_utilization" in remedy.changes for remedy in diagnosed(arguments + error).remedies)


def test_a_very_low_share_is_raised_to_the_default_and_no_further():
    error = "Not enough memory. Please try to increase --mem-fraction-static."
    diagnosis = diagnosed(f"{error} Current value: self.server_args.mem_fraction_static=0.2")
    assert diagnosis.remedies[0].changes == {"mem_fraction_static": 0.88}


def test_a_small_card_that_is_shared_keeps_most_of_what_is_free():
    error = "Free memory on device (3.22/4.0 GiB) on startup is less than desired GPU memory utilization (0.9,"
    assert diagnosed(error).remedies[0].changes == {"gpu_memory_utilization": 0.75}
