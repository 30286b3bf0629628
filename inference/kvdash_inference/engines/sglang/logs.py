"""SGLang's start-up lines. Its "GB" is GiB, and its static share holds weights and cache."""

from collections.abc import Sequence
from typing import Any

from kvdash_inference.engines.sglang import listing
from kvdash_inference.engines.sglang.syntax import find_syntax
from kvdash_inference.logs.lines import Line, Phase
from kvdash_inference.logs.log_format import LineMatch, LogFormat, MemoryFraction, tightest

_DICT_OF_ARGUMENTS = Line("server_args=('model_path': '{model}", Phase.LAUNCH, lists="all")
_LINES = (
    Line("server_args=ServerArgs", Phase.LAUNCH, lists="all"),
    _DICT_OF_ARGUMENTS,
    Line("Load weight begin. avail mem={free_before_weights_gib}"),
    Line("Load weight end. ...avail mem={free_after_weights_gib}[, mem usage={weights_gib}|]", Phase.WEIGHTS),
    Line(
        "KV Cache is allocated. [...|]#tokens: {pool_tokens}"
        "[, K size: {keys_gib}, V size: {values_gib}|, KV size: {pool_gib}|]",
        Phase.BUDGET,
    ),
    Line("KV Cache is allocated. [K size: {keys_gib}, V size: {values_gib}|KV size: {pool_gib}]", Phase.BUDGET),
    Line("full_layer_tokens={full_tokens}, swa_layer_tokens={sliding_tokens}"),
    Line("SWAKVPool mem usage: {both_pools_gib}[, swa size: {sliding_tokens}, full size: {full_tokens}|]"),
    Line("Mamba Cache is allocated. max_mamba_cache_size: {state_slots}"),
    Line("conv_state size: {conv_state_gib}, ssm_state size: {recurrent_state_gib}"),
    Line("Memory pool end. avail mem={free_after_pool_gib}"),
    Line("max_total_num_tokens={kv_tokens}", Phase.POOL),
    Line("max_running_requests={_requests}, context_len={max_model_len}"),
    Line("Capture cuda graph begin", tag="capturing_graphs"),
    Line("Capture cuda graph end", tag="graphs_captured"),
    Line("CUDA graph begin. backend=", tag="capturing_graphs"),
    Line("CUDA graph end. elapsed=", tag="graphs_captured"),
    Line("The server is fired up and ready to roll", Phase.READY),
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
        Phase.READY,
        tag="requests_refused",
    ),
)


def _figures(matches: Sequence[LineMatch]) -> dict[str, Any]:
    """A rank may allocate further pools: for sliding layers (perhaps first), or a draft model."""
    figures = tightest(matches)
    pools = [match.values for match in matches if match.line.phase is Phase.BUDGET]
    tokens = figures.get("kv_tokens") or figures.get("full_tokens")
    if tokens is None and pools:
        last_of_rank = {match.rank: match.values for match in matches if "pool_tokens" in match.values}
        tokens = min((pool["pool_tokens"] for pool in last_of_rank.values()), default=None)
    main = [pool for pool in pools if pool.get("pool_tokens") == tokens] or pools
    others = (pool for pool in pools if pool not in main)
    sliding = [pool for pool in others if pool.get("pool_tokens") == figures.get("sliding_tokens")]
    size_gib = figures.get("both_pools_gib") or round(_largest_gib(main) + _largest_gib(sliding), 4)
    kept = {
        name: value
        for name, value in figures.items()
        if name not in ("pool_tokens", "pool_gib", "keys_gib", "values_gib")
    }
    totals = {"kv_tokens": tokens, "kv_available_gib": size_gib}
    return kept | {name: value for name, value in totals.items() if value}


def _largest_gib(pools: Sequence[Any]) -> float:
    parts = ("keys_gib", "values_gib", "pool_gib")
    return max((sum(pool.get(part, 0) for part in parts) for pool in pools), default=0)


LOG_FORMAT = LogFormat(
    marks=("sglang",),
    lines=_LINES,
    syntax=find_syntax,
    other_names={"mem_fraction_static": "mem_fraction_static"},
    default_flags={
        "host": "127.0.0.1",
        "port": 30000,
        "tool_call_parser": None,
        "reasoning_parser": None,
        **listing.DEFAULTS,
    },
    as_typed=listing.as_typed,
    likely_version=lambda line, names: listing.likely_version(names, is_dict=line is _DICT_OF_ARGUMENTS),
    fraction=MemoryFraction("mem_fraction_static", 0.88, whole="free_before_weights_gib"),
    figures=_figures,
)
