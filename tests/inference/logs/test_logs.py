import gzip
import json
import lzma
import random
from dataclasses import replace

import pytest

from kvdash_inference.advice.diagnosis import read_log
from kvdash_inference.errors import InputError
from kvdash_inference.logs import unpacking
from support.pastes import DAMAGE, report_of, sample

FIGURES = {
    "vllm-too-small": {"weights_gib": 5.71, "kv_available_gib": 3.66, "kv_needed_gib": 4.5, "longest_model_len": 26608},
    "vllm-v0-too-small": {"weights_gib": 14.9888, "kv_available_gib": 2.89, "kv_tokens": 23648, "num_blocks": 1478},
    "vllm-started": {"weights_gib": 30.59, "kv_available_gib": 8.0, "kv_tokens": 65536, "max_concurrency": 2.0},
    "sglang-started": {"weights_gib": 13.9, "kv_available_gib": 5.72, "kv_tokens": 75000},
    "trtllm-started": {"kv_available_gib": 54.0, "kv_tokens": 1179648, "num_blocks": 36864},
}
NOISE = b'INFO:     10.0.0.1:4242 - "GET /health HTTP/1.1" 200 OK\n' * 20_000


def essence(report):
    return replace(report, error=None, earlier_runs=0, is_followed_by_start=False)


@pytest.mark.parametrize("name", FIGURES)
def test_a_log_gives_its_tightest_ranks_figures(name):
    report = report_of(sample(name))
    assert report.engine == name.partition("-")[0]
    assert FIGURES[name].items() <= report.figures.items()
    expected = ("started", None) if name.endswith("started") else ("failed", "kv_cache_too_small")
    assert (report.outcome, report.cause) == expected


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_changes_nothing(damage):
    for name in FIGURES:
        assert essence(report_of(DAMAGE[damage](sample(name)))) == essence(report_of(sample(name))), name


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_a_log_saved_by_powershell_is_read(encoding):
    text = sample("vllm-too-small")
    assert essence(read_log([text.replace("\n", "\r\n").encode(encoding)])) == essence(report_of(text))


@pytest.mark.parametrize(
    ("lines", "cause", "figures"),
    [
        (
            "To serve at least one request with the models's max seq len (32768), 0.95 GB KV cache is needed, which "
            "is larger than the available KV cache memory (0.93 GB).",
            "kv_cache_too_small",
            {"kv_needed_gib": 0.95, "kv_available_gib": 0.93},
        ),
        (
            "Max tokens in paged KV cache: 128. Allocating 1073741824 bytes.\nAssertion failed: "
            "maxTokensInPagedKvCache (128) must be large enough to process at least 1 sequence to completion",
            "kv_cache_too_small",
            {"kv_tokens": 128, "kv_available_gib": 1.0},
        ),
        (
            "[TRT-LLM] [E] Executor creation failed due to insufficient GPU memory.\nTotal GPU memory (GiB): 79.19",
            "out_of_memory",
            {"gpu_total_gib": 79.19},
        ),
        (
            "RuntimeError: Not enough GPU memory for hybrid (mamba/linear-attention) state cache.",
            "no_memory_for_cache",
            {},
        ),
        ("ValueError: 192 is not divisible by weight quantization block_n = 128.", "parallel_size_invalid", {}),
        ("vllm: error: unrecognized arguments: --rope-scaling", "other", {}),
        (
            "Available KV cache memory: -1.05 GiB\nValueError: No available memory for the cache blocks.",
            "no_memory_for_cache",
            {"kv_available_gib": -1.05},
        ),
        (
            "Free memory on device cuda:0 (6.44/11.63 GiB) on startup is less than desired GPU memory utilization "
            "(0.9, 10.47 GiB).",
            "device_memory_in_use",
            {"gpu_free_gib": 6.44, "gpu_total_gib": 11.63},
        ),
        (
            "Free memory on device (78.6/79.19 GiB) on startup. Desired GPU memory utilization is (0.9, 71.27 GiB). "
            "Actual usage is 14.99 GiB for weight, 4.7 GiB for peak activation. "
            "Current kv cache memory in use is 53687091200 bytes.",
            None,
            {"weights_gib": 14.99, "kv_available_gib": 50.0},
        ),
        (
            "CUDA out of memory. Tried to allocate 512.00 MiB. GPU 0 has a total capacity of 22.06 GiB of which "
            "12.00 MiB is free.\nRuntimeError: Engine core initialization failed.",
            "out_of_memory",
            {"allocation_gib": 0.5, "gpu_total_gib": 22.06},
        ),
        (
            "max_num_seqs (1024) exceeds available Mamba cache blocks (300).",
            "kv_cache_too_small",
            {"state_blocks": 300},
        ),
        (
            "Loaded weights leave no GPU memory for the KV cache under --mem-fraction-static=0.88.",
            "no_memory_for_cache",
            {},
        ),
        (
            "Use sliding window memory pool. full_layer_tokens=4000, swa_layer_tokens=3000\n"
            "KV Cache is allocated. #tokens: 3000, K size: 3.00 GB, V size: 2.00 GB\n"
            "KV Cache is allocated. #tokens: 4000, K size: 0.75 GB, V size: 0.50 GB",
            None,
            {"kv_tokens": 4000, "kv_available_gib": 6.25},
        ),
        ("GPU KV cache size: ~27K tokens", None, {"kv_tokens": 27000}),
        (
            "GPU KV cache size: 302,921 tokens, Maximum concurrency for 131,072 tokens per request: 2.31x",
            None,
            {"kv_tokens": 302921, "max_concurrency": 2.31},
        ),
        ("AssertionError: 151936 is not divisible by 5", "parallel_size_invalid", {"undivided": 151936}),
        ("RuntimeError: No CUDA GPUs are available", "no_visible_device", {}),
        ("OSError: You are trying to access a gated repo.", "model_not_loaded", {}),
    ],
)
def test_an_excerpt_is_enough(lines, cause, figures):
    report = report_of(lines)
    assert report.cause == cause
    assert figures.items() <= report.figures.items()


def test_a_figure_that_a_pager_cut_is_not_reported():
    assert "longest_model_len" not in report_of("ValueError: the estimated maximum model length is 266>\n").figures


def test_of_several_runs_the_last_is_reported():
    report = report_of(sample("vllm-too-small") + sample("vllm-started"))
    assert essence(report) == essence(report_of(sample("vllm-started")))
    assert report.earlier_runs == 1


def test_a_bad_request_after_the_start_is_no_failure():
    late = "Traceback (most recent call last):\nValueError: the prompt is empty\n"
    assert report_of(sample("vllm-started") + late).outcome == "started"


def test_a_start_in_the_middle_of_a_long_log_is_found():
    text = sample("vllm-too-small")
    assert essence(read_log([NOISE, text.encode(), NOISE])) == essence(report_of(text))


@pytest.mark.parametrize(("pack", "reason"), [(bytes, "is more than 1 MiB"), (gzip.compress, "unpacks to more than 1")])
def test_a_log_over_the_limit_is_refused(monkeypatch, pack, reason):
    monkeypatch.setattr(unpacking, "MAX_LOG_BYTES", 2**20)
    with pytest.raises(InputError, match=reason):
        read_log([pack(NOISE)])


def test_a_gzip_file_over_the_limit_is_refused_before_any_of_it_is_read(monkeypatch):
    monkeypatch.setattr(unpacking, "MAX_LOG_BYTES", 2**20)
    with pytest.raises(InputError, match="unpacks to"):
        next(unpacking.unpacked([gzip.compress(NOISE)]))


@pytest.mark.parametrize("chunk_bytes", [1, 100, 10**6])
def test_a_gzipped_log_is_read_whole_with_all_its_members(chunk_bytes):
    text = sample("vllm-too-small").encode()
    packed = gzip.compress(NOISE[:600_000] + b"\n" + text[:700]) + gzip.compress(text[700:])
    chunks = (packed[start : start + chunk_bytes] for start in range(0, len(packed), chunk_bytes))
    assert essence(read_log(chunks)) == essence(read_log([text]))


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (gzip.compress(NOISE)[:-20], "cut short"),
        (gzip.compress(b"vllm")[:10] + b"\xff" * 20, "damaged"),
        (gzip.compress(b"") * 2000, "more than 1,000 gzip files"),
        (lzma.compress(b"Killed"), "xz"),
        (b"Dear all,\nvLLM killed it at the demo, and lunch is at noon.", "no log of vLLM"),
        (b'{"architectures": ["LlamaForCausalLM"], "hidden_size": 4096}', "no log of vLLM"),
        (random.Random(0).randbytes(50_000), "no log of vLLM"),
        (b"vllm serve Qwen/Qwen3-8B --max-model-len 4096", "a command with no log"),
    ],
    ids=["cut", "damaged", "members", "xz", "prose", "config", "binary", "command"],
)
def test_what_is_no_log_is_refused_with_the_reason(content, reason):
    with pytest.raises(InputError, match=reason):
        read_log([content])


def test_a_log_that_has_said_nothing_yet_is_not_refused():
    assert report_of("INFO 03-01 09:00:00 [__init__.py:216] Automatically detected platform cuda.").outcome == "unknown"


LOADING = "Loading safetensors checkpoint shards:  40% Completed | 2/5 [00:02<00:03,  1.22s/it]"


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("\nKilled\n", "killed"),
        ("Killed", "killed"),
        ("\nrun.sh: line 3:  4242 Killed                  vllm serve $MODEL\n$ ", "killed"),
        ("\n[1]    4242 killed     python serve.py", "killed"),
        ("\nllm-1 exited with code 137", "killed"),
        ("\nsystemd[1]: llm.service: Main process exited, code=killed, status=9/KILL", "killed"),
        ("\nRuntimeError: Engine core initialization failed. Failed core proc(s): {'EngineCore': -9}", "killed"),
        ("\nRuntimeError: Rank 0 scheduler died during initialization (exit code: -9).", "killed"),
        ("\nKilled\nslurmstepd: error: Detected 1 oom_kill event in StepId=7.batch.", "host_out_of_memory"),
        ("\n    Reason:       OOMKilled\n    Exit Code:    137", "host_out_of_memory"),
        ("\nSegmentation fault (core dumped)", "other"),
        ("\nScheduler hit an exception: Traceback (most recent call last):\nKeyError: 'x'\nKilled", "other"),
        ("\nRuntimeError: CUDA error: out of memory\nKilled", "out_of_memory"),
        ("\nprompt: 'Who Killed Roger Rabbit?', exit code 1370", None),
        ("\nKilled\nModel loading took 5.71 GiB", None),
    ],
)
def test_how_a_process_that_died_is_told(ending, cause):
    assert report_of(LOADING + ending).cause == cause


def test_a_server_that_is_killed_after_its_start_has_failed():
    report = report_of(sample("vllm-started") + "Killed\n")
    assert (report.outcome, report.cause, report.stage) == ("failed", "killed", "serving")


def test_a_server_that_was_told_to_stop_has_not():
    assert report_of(sample("sglang-started") + "SIGTERM received. Draining requests\nKilled\n").outcome == "started"


ARGUMENTS = "non-default args: {'model': 'Qwen/Qwen3-8B', 'max_model_len': 4096}\n"
POOL = "Available KV cache memory: 5.98 GiB\nMaximum concurrency for 4,096 tokens per request: 10.6x\n"


@pytest.mark.parametrize("error", ["", "RuntimeError: CUDA error: out of memory"])
def test_figures_pasted_above_the_arguments_are_one_start(error):
    assert report_of(POOL + ARGUMENTS + error) == report_of(ARGUMENTS + POOL + error)


def test_arguments_that_contradict_the_figures_above_them_are_another_start():
    report = report_of(POOL + ARGUMENTS.replace("4096", "8192"))
    assert (report.model, report.is_followed_by_start) == (None, True)


@pytest.mark.parametrize(
    ("lines", "version"),
    [
        ("server_args=ServerArgs(model_path='a/b', tp_size=1)", "0.5.18"),
        ("Capture cuda graph begin. This can take up to several minutes.", "0.5.13"),
    ],
)
def test_sglangs_version_is_no_newer_than_its_lines(lines, version):
    assert report_of(lines).likely_version == version


@pytest.mark.parametrize(
    "error",
    [
        "RuntimeError: login failed for password hunter",
        "RuntimeError: cannot reach https://me:hunter@example.com/v1",
        "RuntimeError: cannot log in as admin with hunter",
        "RuntimeError: rejected hf_hunter0123456789ABCDEFGH",
    ],
)
def test_an_unknown_error_is_quoted_without_its_secret(error):
    report = report_of(f"vllm\nTraceback (most recent call last):\n{error}")
    assert report.error.startswith("RuntimeError:")
    assert "hunter" not in repr(report)


@pytest.mark.parametrize("damage", [None, "kubectl", "wrapped inside words", "flattened", "json"])
def test_real_logs_give_what_is_expected(shared_data, damage):
    for row in map(json.loads, (shared_data / "logs" / "expected.jsonl").read_text().splitlines()):
        report = report_of(DAMAGE.get(damage, str)((shared_data / "logs" / row["log"]).read_text()))
        assert (report.outcome, report.cause) == (row["outcome"], row["cause"]), row["log"]
        assert row["reported"].items() <= report.figures.items(), row["log"]


def test_sglangs_arguments_are_read_from_a_dict_too():
    report = report_of("server_args={'model_path': 'Qwen/Qwen3-32B', 'api_key': 'x', 'tp_size': 2, 'port': 80}")
    assert (report.engine, report.model) == ("sglang", "Qwen/Qwen3-32B")
    assert (report.settings, report.other_flags) == ({"tensor_parallel_size": 2}, {"port": 80})


def test_of_a_validation_error_the_reason_is_quoted():
    log = "Traceback (most recent call last):\nValidationError: 1 validation error for X\n  Value error, no such task"
    assert report_of(log).error == "ValueError: no such task"
