"""TensorRT-LLM's start-up lines. Its fraction applies to the memory that is free once the model is loaded."""

from collections.abc import Sequence
from typing import Any

from kvdash_inference.logs.dialect import Dialect, Event, tightest
from kvdash_inference.logs.lines import Line, Stage

_PROFILED = Line("available KV cache memory when calculating max tokens: {profiled_gib}", tag="profiled")
_LINES = (
    Line("TensorRT-LLM version: {engine_version}", Stage.LAUNCH),
    Line(
        "TensorRT-managed allocation in engine deserialization: ...now: CPU {_host}, GPU {weights_mib}", Stage.WEIGHTS
    ),
    Line("Loaded engine size: {weights_gib}", Stage.WEIGHTS),
    Line("Memory used after loading model weights (inside torch) ...: {weights_gib}", Stage.WEIGHTS),
    Line("TRTGptModel maxSequenceLen: {max_model_len}"),
    Line("TRTGptModel maxBatchSize: {max_num_seqs}"),
    Line("TRTGptModel maxNumTokens: {max_num_batched_tokens}"),
    Line("max_seq_len={max_model_len}, max_num_requests={max_num_seqs}, max_num_tokens={max_num_batched_tokens}"),
    Line("Allocate {kv_available_gib} for k/v cache", Stage.BUDGET),
    Line("Using {kv_tokens} [total|] tokens in paged KV cache", Stage.BUDGET),
    Line("Max tokens in paged KV cache: {kv_tokens}. Allocating {kv_available_gib}", Stage.BUDGET),
    Line("max tokens in paged kv cache: total: {gpu_total_gib}, available: {free_after_weights_gib}"),
    Line("Number of blocks in KV cache primary pool: {num_blocks}", Stage.BUDGET),
    Line("tokens per block={block_size}, primary blocks={num_blocks}", Stage.BUDGET),
    Line("Number of tokens per block: {block_size}"),
    Line("Allocated {kv_available_gib} for max tokens in paged KV cache ({kv_tokens})", Stage.BUDGET),
    _PROFILED,
    Line("fraction is set {kv_cache_free_gpu_mem_fraction}"),
    Line("device total memory {gpu_total_gib}"),
    Line("Started [HTTP|GRPCInference]Service at", Stage.READY),
    Line("must be large enough to process at least 1 sequence to completion", cause="kv_cache_too_small"),
    Line("CUDA runtime error in ...out of memory", cause="out_of_memory"),
    Line("Requested amount of GPU memory ...could not be allocated", cause="out_of_memory"),
    Line("Executor creation failed due to insufficient GPU memory", cause="out_of_memory"),
    Line("The following component could not be created: KV cache", tag="allocating_cache"),
    Line("Total GPU memory (GiB): {gpu_total_gib:bare}"),
    Line("Executor worker returned error", cause="other"),
)
_POOL_FIGURES = ("kv_available_gib", "kv_tokens", "num_blocks")


def _figures(events: Sequence[Event]) -> dict[str, Any]:
    """The PyTorch back end first makes a small pool to profile with. Only the pool after that one serves."""
    figures = {name: value for name, value in tightest(events).items() if name not in _POOL_FIGURES}
    if "weights_mib" in figures:
        figures["weights_gib"] = round(figures.pop("weights_mib") / 1024, 2)
    profiled = [index for index, event in enumerate(events) if event.line is _PROFILED]
    if not profiled:
        return figures | {
            name: event.values[name] for event in events for name in _POOL_FIGURES if name in event.values
        }
    serving = tightest(events[profiled[-1] :])
    pool = {name: serving[name] for name in _POOL_FIGURES if name in serving}
    return {"kv_available_gib": figures.pop("profiled_gib")} | figures | pool


DIALECT = Dialect(
    engine="trtllm",
    marks=("tensorrt", "trt-llm", "trtllm-serve"),
    lines=_LINES,
    keys={"kv_cache_free_gpu_mem_fraction": "kv_cache_free_gpu_mem_fraction"},
    figures=_figures,
)
