"""An allocation that failed: what that means and what helps, by when it struck and by its size."""

from collections.abc import Callable, Iterator, Mapping
from math import inf

from kvdash_inference.advice.diagnosis.fraction import LoggedFraction, smaller_share
from kvdash_inference.advice.diagnosis.memory import fewer_weights, half_precision, has_setting
from kvdash_inference.advice.diagnosis.result import Proposal
from kvdash_inference.advice.remedies import edits
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.engines.logs import format_of
from kvdash_inference.logs.lines import Stage
from kvdash_inference.logs.startup_log import StartupLog

_Kind = Callable[[StartupLog], Iterator[Proposal]]

# No engine's default is lower than these, so a remedy that halves them raises nothing.
_LEAST_DEFAULT_STEP_TOKENS, _LEAST_DEFAULT_SEQUENCES = 2048, 48
_SMALLEST_STEP_TOKENS, _LARGEST_STEP_TOKENS = 256, 4096
_FEW_SEQUENCES = 32
_HELD_BY_OTHERS_GIB = 1.0
# A CUDA context and NCCL's buffers, which PyTorch's own count leaves out, stay under this.
_OUTSIDE_TORCH_GIB, _OUTSIDE_TORCH_SHARE = 3.0, 0.1

STOP_OTHER_PROCESS = Proposal(
    "Stop the other process, which nvidia-smi lists (often an earlier server), and start as before.",
    cost="Whatever else ran on the card.",
)

_BESIDE_CACHE = "The cache had fitted, but it left too little beside it."
_WHEN: Mapping[Stage | None, tuple[str, str]] = {
    "loading": (" while the weights were loaded", "The length and the cache's share play no part in that."),
    "profiling": (" in the trial step that sizes the cache", "The weights and one step do not fit together."),
    "cache": (" while the cache was allocated", "Its share is more than the device has left."),
    "graphs": (" while CUDA graphs were captured", _BESIDE_CACHE),
    "prefill_graphs": (" while the CUDA graphs for prefill were captured", "They grow with the tokens of a step."),
    "warm_up": (" in the warm-up", _BESIDE_CACHE),
    "serving": (" while it served requests", "A step needed more than the cache leaves beside it."),
    None: ("", "The log does not show when: give the traceback and the lines before it."),
}


def stage_of(log: StartupLog) -> Stage | None:
    """Where no line marks the stage, the figures tell how far the start had come."""
    if log.stage:
        return log.stage
    has_cache = {"kv_available_gib", "kv_tokens", "num_blocks"} & log.figures.keys()
    if has_cache or {"warming_sampler", "has_graphs"} & log.tags:
        return "warm_up"
    return "profiling" if "weights_gib" in log.figures else None


def explain(log: StartupLog) -> str:
    when, meaning = _WHEN[stage_of(log)]
    if _is_in_tower(log):
        when, meaning = " in the vision tower", "Its need grows with the number and the size of the images."
    elif "warming_sampler" in log.tags:
        when = " while the sampler warmed up"
    elif log.stage is None and "has_graphs" in log.tags:
        when = " after CUDA graphs had been captured"
    if _is_oversized(log):
        meaning = "That one allocation is more than the card has for it, so a smaller cache cannot help."
        if not _is_in_tower(log):
            meaning += " In a model that takes images, it is most often the vision tower's attention."
    size_gib = log.figures.get("allocation_gib")
    asked = f", asking for {size_gib:,.2f} GiB" if size_gib and size_gib >= 0.01 else ""
    return f"The GPU ran out of memory{when}{asked}. {meaning}"


def propose(log: StartupLog, shape: ModelShape | None) -> Iterator[Proposal]:
    stage, is_oversized = stage_of(log), _is_oversized(log)
    if held_by_others_gib(log) > log.figures.get("allocation_gib", 0):
        yield STOP_OTHER_PROCESS
    yield from half_precision(log)
    may_have_tower = "has_tower" in log.tags or shape is None or shape.tower is not None
    if _is_in_tower(log) or (is_oversized and may_have_tower):
        yield from _less_for_tower(log)
    kinds: list[_Kind]
    if is_oversized:
        kinds = [fewer_sequences] if _is_in_tower(log) else [smaller_step, fewer_sequences, _half_the_length]
    elif _is_in_tower(log):
        kinds = [fewer_sequences] if stage == "profiling" else [smaller_share]
    elif "warming_sampler" in log.tags:
        kinds = [smaller_share, fewer_sequences]
    else:
        kinds = _BY_STAGE[stage]
    for kind in kinds:
        yield from kind(log)
    if stage in ("loading", "profiling", None) and not is_oversized:
        yield from fewer_weights(log, shape)


def less_working_memory(log: StartupLog) -> Iterator[Proposal]:
    """For a start whose trial step left nothing for the cache, unless the weights alone did that."""
    if log.cause != "no_memory_for_cache" or "profiling" not in format_of(log).functions:
        return
    budget_gib = LoggedFraction.of(log).value * log.figures.get("gpu_total_gib", inf)
    if log.figures.get("weights_gib", 0) < budget_gib:
        yield from fewer_sequences(log)
        if "has_tower" in log.tags:
            yield from map(Proposal.of_flag, format_of(log).tower_changes(log))


def held_by_others_gib(log: StartupLog) -> float:
    """0 unless it is plain that other processes held much of the GPU."""
    figures = log.figures
    if not {"gpu_total_gib", "free_at_failure_gib"} <= figures.keys():
        return 0
    total_gib = figures["gpu_total_gib"]
    in_torch_gib = figures.get("torch_gib", total_gib) + figures.get("unallocated_gib", 0)
    own_gib = figures.get("process_gib", in_torch_gib + _OUTSIDE_TORCH_GIB + _OUTSIDE_TORCH_SHARE * total_gib)
    others_gib = total_gib - figures["free_at_failure_gib"] - own_gib
    return others_gib if others_gib > _HELD_BY_OTHERS_GIB else 0


def is_crowded_by_cache(log: StartupLog) -> bool:
    """Whether it is the kind of failure that a check foresees: too little room beside the cache."""
    return stage_of(log) not in ("loading", "profiling", None) and not (_is_in_tower(log) or _is_oversized(log))


def _is_in_tower(log: StartupLog) -> bool:
    return "in_tower" in log.tags and log.stage != "loading"


def _is_oversized(log: StartupLog) -> bool:
    """Whether the allocation would fail even with no cache at all."""
    figures = log.figures
    if stage_of(log) in ("loading", "cache") or "gpu_total_gib" not in figures:
        return False
    # Where the weights take most of the card, they are the trouble themselves.
    beside_weights_gib = max(figures["gpu_total_gib"] - figures.get("weights_gib", 0), figures["gpu_total_gib"] / 2)
    return figures.get("allocation_gib", 0) > beside_weights_gib


def _less_for_tower(log: StartupLog) -> Iterator[Proposal]:
    yield from map(Proposal.of_flag, format_of(log).tower_changes(log))
    if "rocm" in log.tags:
        summary = "Let PyTorch use its memory-efficient attention on this AMD card."
        prefix = "TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL=1 "
        yield Proposal(summary, cost="AMD calls these kernels experimental on Radeon.", shell_prefix=prefix)


def smaller_step(log: StartupLog) -> Iterator[Proposal]:
    present = log.settings.get("max_num_batched_tokens") or log.figures.get("graph_tokens")
    tokens = min(int(present or _LEAST_DEFAULT_STEP_TOKENS) // 2, _LARGEST_STEP_TOKENS)
    # A step must hold a hybrid model's block, and a token of each request.
    least = max(log.figures.get("attention_block_tokens", 0), log.settings.get("max_num_seqs", 0))
    if tokens >= max(least, _SMALLEST_STEP_TOKENS * log.settings.get("attention_data_parallel_size", 1)):
        changes = {"max_num_batched_tokens": tokens}
        if not (present and log.settings.get("enable_chunked_prefill", True)):
            changes["enable_chunked_prefill"] = True
        yield Proposal(f"Lower max_num_batched_tokens to {tokens:,}.", changes, "Long prompts take more steps.")


def fewer_sequences(log: StartupLog) -> Iterator[Proposal]:
    present = log.settings.get("max_num_seqs", 2 * _LEAST_DEFAULT_SEQUENCES)
    count = present // 4 if "warming_sampler" in log.tags else min(present // 2, _FEW_SEQUENCES)
    if count >= log.settings.get("attention_data_parallel_size", 1):
        yield Proposal.of(edits.lower_sequences(count))


def _half_the_length(log: StartupLog) -> Iterator[Proposal]:
    length = log.settings.get("max_model_len")
    if isinstance(length, int) and length >= 2 * _LEAST_DEFAULT_STEP_TOKENS:
        yield Proposal.of(edits.lower_length(length // 2))


def no_graphs(log: StartupLog) -> Iterator[Proposal]:
    if has_setting(log, "enforce_eager") and not log.settings.get("enforce_eager"):
        yield Proposal.of(edits.NO_GRAPHS)


# The cache's share can be the trouble only once the cache is there.
_BY_STAGE: Mapping[Stage | None, list[_Kind]] = {
    "loading": [],
    "profiling": [smaller_step, fewer_sequences, no_graphs],
    "cache": [smaller_share],
    "graphs": [smaller_share, fewer_sequences, no_graphs],
    "prefill_graphs": [smaller_step, smaller_share, no_graphs],
    "warm_up": [smaller_share, smaller_step, fewer_sequences, no_graphs],
    "serving": [smaller_share, smaller_step, fewer_sequences],
    None: [smaller_step, fewer_sequences],
}
