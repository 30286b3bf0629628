"""Failures that are not about the size of the model: crashes, hangs, and broken installations."""

import pytest

from kvdash_inference.commands.judging import rejections
from kvdash_inference.engines.registry import ENGINES
from kvdash_inference.manifests.pasted import read_command
from support.pastes import DAMAGE, diagnosed, report_of, sample

VLLM = "vLLM API server version 0.19.0\nnon-default args: {'model': 'Qwen/Qwen3-8B', 'tensor_parallel_size': 2}\n"
VLLM_UP = VLLM + "Application startup complete.\n"
SGLANG = "python -m sglang.launch_server --model-path Qwen/Qwen3-8B --chunked-prefill-size 8192\n"
SGLANG_UP = SGLANG + "[2026-03-01 10:00:00] The server is fired up and ready to roll!\n"
WATCHDOG = "Scheduler watchdog timeout (self.watchdog_timeout=600.0, self.soft=False)\n"
POOL_FULL = "RuntimeError: Prefill out of memory. Try to lower your batch size.\n"

FAILURES = [
    (VLLM_UP + "MQLLMEngine is already dead, terminating server process", "failed later", "DEBUG"),
    (VLLM_UP + "Worker proc VllmWorker-1 died unexpectedly, shutting down executor.", "processes died", "dmesg"),
    (VLLM_UP + "TimeoutError: RPC call to sample_tokens timed out.", "hung", "NCCL_P2P_DISABLE=1"),
    (VLLM_UP + "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(", "hung", "every rank"),
    (VLLM_UP + "RuntimeError: CUDA error: an illegal memory access was encountered", "bug", "--enforce-eager"),
    (VLLM + "RuntimeError: NCCL error: unhandled system error", "NCCL failed", "NCCL_DEBUG=INFO"),
    (VLLM + "RuntimeError: CUDA error: no kernel image is available for execution", "not built", "official image"),
    (VLLM + "ImportError: /site/vllm/_C.abi3.so: undefined symbol: _ZN3c10", "another version", "official image"),
    (VLLM + "ImportError: libcudart.so.13: cannot open shared object file", "another version", "official image"),
    (VLLM + "main.c:5:10: fatal error: Python.h: No such file or directory", "a header", "Install gcc"),
    (VLLM + "OSError: [Errno 28] No space left on device", "is full", "HF_HOME"),
    (VLLM + "ValueError: The model type 'gemma2' does not support float16. Reason:", "overflows", "--dtype bfloat16"),
    (VLLM + "ValueError: x (2048) is smaller than max_model_len (8192). This", "whole prompt", "batched-tokens 8192"),
    (VLLM + "ValueError: x must be greater than or equal to max_num_seqs (512).", "each request", "batched-tokens 512"),
    (VLLM + "1 validation error for VllmConfig\n Value error, no such task", "no such task", "Change the setting"),
    (VLLM + "TimeoutError: Timed out waiting for engine core processes to start.", "gave up", "READY_TIMEOUT_S=7200"),
    (VLLM.replace("0.19.0", "0.11.0") + "ValueError: Too large swap space.", "RAM", "--swap-space 0"),
    (VLLM + "ValueError: Following weights were not initialized from checkpoint: {'x'}", "tensors", "every shard"),
    (VLLM + "Starting to load model a/b...\nKeyError: 'blocks.0.qkv'", "KeyError", "pip install --upgrade"),
    (VLLM + "OutOfResources: out of resource: shared memory, Required: 98304", "on-chip", "attention backend"),
    (SGLANG + "Scheduler hit an exception:\n    assert a == b\nAssertionError\n", "AssertionError", "fuller errors"),
    (SGLANG + "Application startup complete.\nInitialization failed. warmup error:\nKilled", "to itself", "no_proxy"),
    ("vllm serve: error: the following arguments are required: model_tag", "needs another", "--help"),
    (SGLANG_UP + WATCHDOG + "Killed", "hung", "--watchdog-timeout 2400"),
    (SGLANG_UP + "Received sigquit from a child process.\nKilled", "not the error", "CUDA_LAUNCH_BLOCKING=1"),
    (SGLANG_UP + POOL_FULL, "did not run out", "--chunked-prefill-size 4096"),
    (SGLANG + "RuntimeError: size 9 and alignment 16 in AlignedAllocator", "workspace", "WORKSPACE_SIZE="),
    (SGLANG + "ValueError: Not enough host memory available. Requesting 90 GB", "RAM", "--hicache-size"),
]


@pytest.mark.parametrize(("log", "reason", "advice"), FAILURES, ids=[advice for *_, advice in FAILURES])
def test_a_known_failure_has_its_reason_and_remedies_that_parse(log, reason, advice):
    diagnosis = diagnosed(log, gpu="H100")
    assert diagnosis.log.outcome == "failed"
    assert reason in diagnosis.summary
    assert any(advice in f"{remedy.summary} {remedy.command}" for remedy in diagnosis.remedies)
    for remedy in diagnosis.remedies:
        assert remedy.basis in ("log", "unchecked")
        version = None if remedy.upgrades else diagnosis.log.version
        command = read_command(remedy.command, version)
        syntax = ENGINES[command.engine].syntax(version)
        assert not list(rejections(syntax, command.settings, command.flags))
    assert reason in diagnosed(DAMAGE["compose"](log)).summary


def test_a_pool_that_ran_out_in_service_is_never_made_smaller():
    diagnosis = diagnosed(sample("sglang-started") + POOL_FULL, gpu="H100")
    assert diagnosis.log.cause == "kv_cache_too_small"
    assert {name for remedy in diagnosis.remedies for name in remedy.changes} <= {
        *("max_num_batched_tokens", "enable_chunked_prefill", "max_num_seqs")
    }


@pytest.mark.parametrize(
    ("log", "outcome"),
    [
        (SGLANG_UP + WATCHDOG.replace("False", "True"), "started"),
        (VLLM_UP + "Shutting down FastAPI HTTP server.\nWorker proc VllmWorker-0 died unexpectedly", "started"),
        (VLLM + "Failed to import x with ImportError('libcudart.so.12: cannot open shared object file')", "unknown"),
        ('INFO: 10.0.0.1:5 - "POST /v1/chat/completions HTTP/1.1" 200 OK', "started"),
        (VLLM + "Possibly too large swap space. 8 GiB out of 16", "unknown"),
    ],
)
def test_a_warning_or_a_requested_stop_is_no_failure(log, outcome):
    assert report_of(log).outcome == outcome


def test_an_old_traceback_of_sglang_gets_the_flags_of_its_time():
    frame = 'File "/site/sglang/srt/model_executor/cuda_graph_runner.py", line 4, in capture\n'
    remedy = diagnosed(frame + "Exception: Capture cuda graph failed: odd").remedies[0]
    assert remedy.command.endswith(" --disable-cuda-graph")


@pytest.mark.parametrize(
    "command",
    [
        "vllm serve Qwen/Qwen3-8B --swap-space 4 --disable-log-requests -tp 2",
        "python -m sglang.launch_server --model Qwen/Qwen3-8B --tp 2 --dp 2 --enable-dp-attention --disable-cuda-graph",
    ],
)
def test_a_remedy_that_upgrades_is_in_the_flags_of_the_newest_release(command):
    remedy = diagnosed(f"{command}\nValueError: Transformers does not recognize this architecture").remedies[0]
    upgraded = read_command(remedy.command)
    assert upgraded.settings["tensor_parallel_size"] == 2
    assert not list(rejections(ENGINES[upgraded.engine].syntax(None), upgraded.settings, upgraded.flags))
