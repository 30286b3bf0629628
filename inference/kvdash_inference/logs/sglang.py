"""SGLang's start-up lines. Its "GB" is GiB, and its static share has to hold both the weights and the cache."""

from collections.abc import Sequence
from typing import Any

from kvdash_inference.logs.dialect import Dialect, Event, tightest
from kvdash_inference.logs.lines import Line, Stage

_LINES = (
    Line("server_args=ServerArgs", Stage.LAUNCH, lists="all"),
    Line("server_args=('model_path': '{model}", Stage.LAUNCH, lists="all"),  # a dict, in newer releases
    Line("Load weight begin. avail mem={free_before_weights_gib}"),
    Line("Load weight end. ...avail mem={free_after_weights_gib}[, mem usage={weights_gib}|]", Stage.WEIGHTS),
    Line(
        "KV Cache is allocated. [...|]#tokens: {pool_tokens}"
        "[, K size: {keys_gib}, V size: {values_gib}|, KV size: {pool_gib}|]",
        Stage.BUDGET,
    ),
    Line("KV Cache is allocated. [K size: {keys_gib}, V size: {values_gib}|KV size: {pool_gib}]", Stage.BUDGET),
    Line("full_layer_tokens={full_tokens}, swa_layer_tokens={sliding_tokens}"),
    Line("SWAKVPool mem usage: {both_pools_gib}[, swa size: {sliding_tokens}, full size: {full_tokens}|]"),
    Line("Mamba Cache is allocated. max_mamba_cache_size: {state_slots}"),
    Line("conv_state size: {conv_state_gib}, ssm_state size: {recurrent_state_gib}"),
    Line("Memory pool end. avail mem={free_after_pool_gib}"),
    Line("max_total_num_tokens={kv_tokens}", Stage.POOL),
    Line("max_running_requests={_requests}, context_len={max_model_len}"),
    Line("Capture cuda graph begin", tag="capturing_graphs"),
    Line("Capture cuda graph end", tag="graphs_captured"),
    Line("CUDA graph begin. backend=", tag="capturing_graphs"),
    Line("CUDA graph end. elapsed=", tag="graphs_captured"),
    Line("The server is fired up and ready to roll", Stage.READY),
    Line("User-specified context_length ({max_model_len})"),
    Line(
        "leave no GPU memory for the KV cache [under --mem-fraction-static={mem_fraction_static}|]",
        cause="no_memory_for_cache",
    ),
    Line("Raise --mem-fraction-static above {least_fraction}", cause="no_memory_for_cache"),
    Line("Not enough memory. Please try to increase --mem-fraction-static", cause="no_memory_for_cache"),
    Line("Not enough GPU memory for hybrid (mamba/linear-attention) state cache", cause="no_memory_for_cache"),
    Line("The memory capacity is unbalanced", cause="device_memory_in_use", fatal=False),
    Line("No accelerator (CUDA...is available", cause="no_visible_device"),
    Line("Capture [prefill|] cuda graph failed", cause="other", tag="capturing_graphs"),
    Line("Scheduler hit an exception", cause="other", tag="engine_died"),
    Line(
        "Input length ({input_tokens} tokens) exceeds the maximum allowed length ({longest_model_len} tokens)",
        Stage.READY,
        tag="requests_refused",
    ),
)


def _figures(events: Sequence[Event]) -> dict[str, Any]:
    """A rank may allocate several pools: one for sliding layers, which can come first, or a draft model's."""
    figures = tightest(events)
    pools = [event.values for event in events if event.line.stage is Stage.BUDGET]
    tokens = figures.get("kv_tokens") or figures.get("full_tokens")
    if tokens is None and pools:
        last_of_rank = {event.rank: event.values for event in events if "pool_tokens" in event.values}
        tokens = min((pool["pool_tokens"] for pool in last_of_rank.values()), default=None)
    main = [pool for pool in pools if pool.get("pool_tokens") == tokens] or pools
    sliding = [pool for pool in pools if pool not in main and pool.get("pool_tokens") == figures.get("sliding_tokens")]
    size_gib = figures.get("both_pools_gib") or round(_largest_gib(main) + _largest_gib(sliding), 4)
    kept = {
        name: value
        for name, value in figures.items()
        if name not in ("pool_tokens", "pool_gib", "keys_gib", "values_gib")
    }
    return kept | {name: value for name, value in (("kv_tokens", tokens), ("kv_available_gib", size_gib)) if value}


def _largest_gib(pools: Sequence[Any]) -> float:
    return max((sum(pool.get(part, 0) for part in ("keys_gib", "values_gib", "pool_gib")) for pool in pools), default=0)


DIALECT = Dialect(
    engine="sglang",
    marks=("sglang",),
    lines=_LINES,
    keys={
        "model_path": "model",
        "context_length": "max_model_len",
        "mem_fraction_static": "mem_fraction_static",
        "tp_size": "tensor_parallel_size",
        "pp_size": "pipeline_parallel_size",
        "page_size": "block_size",
        "max_running_requests": "max_num_seqs",
        "chunked_prefill_size": "max_num_batched_tokens",
        "disable_cuda_graph": "enforce_eager",
    },
    other_flags={
        "host": "127.0.0.1",
        "port": 30000,
        "tool_call_parser": None,
        "reasoning_parser": None,
        "dp_size": 1,
        "ep_size": 1,
        "enable_dp_attention": False,
        "disable_radix_cache": False,
        "speculative_algorithm": None,
        "speculative_draft_model_path": None,
    },
    figures=_figures,
)
