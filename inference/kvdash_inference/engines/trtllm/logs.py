"""TensorRT-LLM's start-up lines. Its fraction is of the memory that is free after loading."""

from collections.abc import Iterator, Sequence
from typing import Any

from kvdash_inference.capacity.result import Notice
from kvdash_inference.engines.trtllm.syntax import find_syntax
from kvdash_inference.logs.lines import Line, Phase
from kvdash_inference.logs.log_format import LineMatch, LogFormat, MemoryFraction, tightest
from kvdash_inference.logs.startup_log import StartupLog

_PROFILED = Line("available KV cache memory when calculating max tokens: {profiled_gib}", tag="profiled")
_LINES = (
    Line("TensorRT-LLM version: {engine_version}", Phase.LAUNCH),
    Line(
        "TensorRT-managed allocation in engine deserialization: ...now: CPU {_host}, GPU {weights_mib}", Phase.WEIGHTS
    ),
    Line("Loaded engine size: {weights_gib}", Phase.WEIGHTS),
    Line("Memory used after loading model weights (inside torch) ...: {weights_gib}", Phase.WEIGHTS),
    Line("TRTGptModel maxSequenceLen: {max_model_len}"),
    Line("TRTGptModel maxBatchSize: {max_num_seqs}"),
    Line("TRTGptModel maxNumTokens: {max_num_batched_tokens}"),
    Line("max_seq_len={max_model_len}, max_num_requests={max_num_seqs}, max_num_tokens={max_num_batched_tokens}"),
    Line("Allocate {kv_available_gib} for k/v cache", Phase.BUDGET),
    Line("Using {kv_tokens} [total|] tokens in paged KV cache", Phase.BUDGET),
    Line("Max tokens in paged KV cache: {kv_tokens}. Allocating {kv_available_gib}", Phase.BUDGET),
    Line("max tokens in paged kv cache: total: {gpu_total_gib}, available: {free_after_weights_gib}"),
    Line("Number of blocks in KV cache primary pool: {num_blocks}", Phase.BUDGET),
    Line("tokens per block={block_size}, primary blocks={num_blocks}", Phase.BUDGET),
    Line("Number of tokens per block: {block_size}"),
    Line("Allocated {kv_available_gib} for max tokens in paged KV cache ({kv_tokens})", Phase.BUDGET),
    _PROFILED,
    Line("fraction is set {kv_cache_free_gpu_mem_fraction}", is_searched=False),
    Line("device total memory {gpu_total_gib}"),
    Line("Started [HTTP|GRPCInference]Service at", Phase.READY),
    Line("must be large enough to process at least 1 sequence to completion", cause="kv_cache_too_small"),
    Line("CUDA runtime error in ...out of memory", cause="out_of_memory"),
    Line("Requested amount of GPU memory ...could not be allocated", cause="out_of_memory"),
    Line("Executor creation failed due to insufficient GPU memory", cause="out_of_memory"),
    Line("The following component could not be created: KV cache", cause="out_of_memory", stage="cache"),
    Line("Total GPU memory (GiB): {gpu_total_gib:bare}"),
    Line("Executor worker returned error", cause="other"),
)
_POOL_FIGURES = ("kv_available_gib", "kv_tokens", "num_blocks")


def _figures(matches: Sequence[LineMatch]) -> dict[str, Any]:
    """The PyTorch back end first makes a small pool to profile with. Only the next one serves."""
    figures = {name: value for name, value in tightest(matches).items() if name not in _POOL_FIGURES}
    if "weights_mib" in figures:
        figures["weights_gib"] = round(figures.pop("weights_mib") / 1024, 2)
    profiled = [index for index, match in enumerate(matches) if match.line is _PROFILED]
    if not profiled:
        return figures | {
            name: match.values[name] for match in matches for name in _POOL_FIGURES if name in match.values
        }
    serving = tightest(matches[profiled[-1] :])
    pool = {name: serving[name] for name in _POOL_FIGURES if name in serving}
    return {"kv_available_gib": figures.pop("profiled_gib")} | figures | pool


def _notices(log: StartupLog) -> Iterator[Notice]:
    if "kv_tokens" in log.figures and log.outcome == "unknown" and "profiled" not in log.tags:
        message = "The PyTorch back end profiles with a small pool first. This may be it."
        yield Notice("pool_may_be_temporary", message)


LOG_FORMAT = LogFormat(
    marks=("tensorrt", "trt-llm", "trtllm-serve"),
    lines=_LINES,
    syntax=find_syntax,
    fraction=MemoryFraction(
        "kv_cache_free_gpu_mem_fraction", lambda log: 0.9, "free_after_weights_gib", covers_weights=False
    ),
    debug_variable="TLLM_LOG_LEVEL",
    figures=_figures,
    notices=_notices,
)
