"""SGLang's start-up lines. Its "GB" is GiB, and its static share holds weights and cache."""

from collections.abc import Collection, Sequence
from typing import Any

from kvdash_inference.engines.sglang import listing, log_remedies
from kvdash_inference.engines.sglang.syntax import find_syntax
from kvdash_inference.logs.lines import Line, Phase, Stage
from kvdash_inference.logs.log_format import LineMatch, LogFormat, MemoryFraction, tightest

_CLASS_OF_ARGUMENTS = Line("server_args=ServerArgs", Phase.LAUNCH, lists="all")
_DICT_OF_ARGUMENTS = Line("server_args=('model_path': '{model}", Phase.LAUNCH, lists="all")
_ONE_KIND_OF_GRAPH = (
    Line("Capture cuda graph begin", stage="graphs"),
    Line("sglang/srt/model_executor/cuda_graph_runner.py"),
)
_LAST_WITH_ONE_KIND_OF_GRAPH = "0.5.13"
_LINES = (
    _CLASS_OF_ARGUMENTS,
    _DICT_OF_ARGUMENTS,
    Line("Load weight begin. avail mem={free_before_weights_gib}", stage="loading"),
    Line(
        "Load weight end. ...avail mem={free_after_weights_gib}[, mem usage={weights_gib}|]",
        Phase.WEIGHTS,
        stage="cache",
    ),
    Line(
        "KV Cache is allocated. [...|]#tokens: {pool_tokens}"
        "[, K size: {keys_gib}, V size: {values_gib}|, KV size: {pool_gib}|]",
        Phase.BUDGET,
    ),
    Line("KV Cache is allocated. [K size: {keys_gib}, V size: {values_gib}|KV size: {pool_gib}]", Phase.BUDGET),
    Line("full_layer_tokens={full_tokens}, swa_layer_tokens={sliding_tokens}"),
    Line("SWAKVPool mem usage: {both_pools_gib}[, swa size: {sliding_tokens}, full size: {full_tokens}|]"),
    Line("Mamba Cache is allocated. max_mamba_cache_size: {state_slots}"),
    Line("conv_state size: {conv_state_gib}, ssm_state size: {recurrent_state_gib}", is_searched=False),
    Line("Memory pool end. avail mem={free_after_pool_gib}", stage="warm_up"),
    Line("max_total_num_tokens={kv_tokens}", Phase.POOL),
    Line("max_running_requests={_requests}, context_len={max_model_len}"),
    *_ONE_KIND_OF_GRAPH,
    Line("CUDA graph begin. backend=", stage="graphs"),
    Line("Capturing batches (", stage="graphs"),
    Line("[prefill|piecewise] CUDA graph begin[. backend=|]", stage="prefill_graphs", is_searched=False),
    Line("Capturing prefill shape (num_tokens={graph_tokens}", stage="prefill_graphs"),
    Line("Capturing num tokens (num_tokens={graph_tokens}", stage="prefill_graphs"),
    Line("Capture cuda graph end", stage="warm_up"),
    Line("CUDA graph end. elapsed=", stage="warm_up"),
    Line("[Prefill|Decode] batch...#running-req:", stage="serving", is_searched=False),
    Line("The server is fired up and ready to roll", Phase.READY),
    Line("SIGTERM received", tag="asked_to_stop", is_searched=False),
    Line("User-specified context_length ({max_model_len})"),
    Line(
        "leave no GPU memory for the KV cache [under --mem-fraction-static={mem_fraction_static}|]",
        cause="no_memory_for_cache",
    ),
    Line("Raise --mem-fraction-static above {least_fraction}", cause="no_memory_for_cache"),
    Line("Not enough memory. Please try to increase --mem-fraction-static", cause="no_memory_for_cache"),
    Line("Current value: self.server_args.mem_fraction_static={mem_fraction_static}"),
    Line("Not enough GPU memory for hybrid (mamba/linear-attention) state cache", cause="no_memory_for_cache"),
    *(
        Line(template, cause="kv_cache_too_small", tag="pool_exhausted")
        for template in (
            "out of memory. Try to lower your batch size",
            "alloc_req_slots runs out of memory",
            "Can not alloc mamba cache",
        )
    ),
    Line("Not enough host memory available. Requesting", cause="host_out_of_memory", tag="host_cache_too_large"),
    Line("The memory capacity is unbalanced", cause="device_memory_in_use", fatal=False),
    Line("No accelerator (CUDA...is available", cause="no_visible_device"),
    Line(
        "with rank {lora_rank} is incompatible with the current LoRA memory pool",
        cause="lora_rank_too_large",
        tag="lora_modules_may_differ",
    ),
    Line("Capture cuda graph failed", cause="other", stage="graphs"),
    Line("Capture prefill cuda graph failed", cause="other", stage="prefill_graphs"),
    Line("Received sigquit from a child", cause="other", tag="child_failed"),
    Line("Initialization failed. warmup error", cause="other", tag="own_request_failed"),
    Line("SIGQUIT received. signum=", cause="other", tag="child_failed"),
    Line("watchdog timeout (self.watchdog_timeout={watchdog_s}", cause="other", tag="hung"),
    Line("watchdog timeout (self.watchdog_timeout={_seconds}[.0|], self.soft=True"),
    Line("TpModelWorkerClient hit an exception", cause="other", tag="engine_died", stage="serving"),
    Line("Scheduler hit an exception", cause="other", tag="engine_died"),
    Line(
        "Input length ({input_tokens} tokens) exceeds the maximum allowed length ({longest_model_len} tokens)",
        Phase.READY,
        tag="requests_refused",
    ),
)

_FUNCTIONS: dict[Stage, str] = {
    "loading": "load_model initialize_model create_weights process_weights_after_loading",
    "prefill_graphs": "capture_prefill_graph init_prefill_cuda_graph init_piecewise_cuda_graphs",
    "graphs": "capture_decode_graph init_decode_cuda_graph init_cuda_graphs init_device_graphs capture_one_batch",
    "cache": "alloc_memory_pool init_memory_pool create_buffers",
    "serving": "event_loop run_batch forward_thread_func",
}


def _likely_version(lines: Collection[Line], names: Collection[str]) -> str | None:
    newest = _LAST_WITH_ONE_KIND_OF_GRAPH if any(line in lines for line in _ONE_KIND_OF_GRAPH) else None
    # The dict's line is found inside the class's too.
    if _CLASS_OF_ARGUMENTS in lines or newest:
        return listing.likely_version(names, is_dict=False, newest=newest)
    return listing.likely_version(names, is_dict=True) if _DICT_OF_ARGUMENTS in lines else None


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
    likely_version=_likely_version,
    fraction=MemoryFraction("mem_fraction_static", lambda log: 0.88, whole="free_before_weights_gib"),
    pool_limit_flag="max_total_tokens",
    functions=_FUNCTIONS,
    tower_functions="get_image_feature get_video_feature get_audio_feature",
    own_changes=log_remedies.own_changes,
    figures=_figures,
)
