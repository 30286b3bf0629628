"""Settings that an operator could change. Each kind offers its candidates, mildest first."""

from collections.abc import Iterator
from math import ceil

from kvdash_inference.advice.remedies import edits
from kvdash_inference.advice.remedies.edits import Edit
from kvdash_inference.advice.remedies.situation import Change, Situation
from kvdash_inference.capacity.rounding import ceil_div, round_up
from kvdash_inference.capacity.setting_values import FLOAT_DTYPES
from kvdash_inference.capacity.settings import CACHE_SIZES
from kvdash_inference.hardware.device import HOST_LINK_GB_S
from kvdash_inference.hardware.units import GIB, MIB, format_bytes

_LOWEST_UTILIZATION_PERCENT = 30
_SLOWEST_OFFLOAD_MS = 500
"""A token's wait for offloaded weights. At two tokens a second, a reader already waits."""
_SHORTEST_USEFUL_TOKENS = 512
_SMALL_BATCHES = ((64, 2048), (16, 1024))


def larger_budget(now: Situation) -> Iterator[Change]:
    result = now.result
    if now.missing_bytes < -now.needed_bytes:
        return
    if now.request.settings.num_gpu_blocks_override:
        yield _without_given_cache(now, edits.LESS_HEADROOM)
    elif now.has_given_cache or now.checker.device.is_cpu:
        # A request's need leaves out the null block, and a block is at most that need.
        for spare_bytes in (result.block_bytes, result.kv_needed_bytes):
            size_bytes = round_up(now.needed_bytes + spare_bytes, MIB)
            summary = f"Set kv_cache_memory_bytes to {size_bytes} ({format_bytes(size_bytes)})"
            changed = now.request.with_settings(kv_cache_memory_bytes=size_bytes)
            yield Change(summary, edits.LESS_HEADROOM, changed)
    else:
        missing_percent = 100 * max(1, now.missing_bytes) / result.memory.device_bytes
        lowest = ceil(now.utilization_percent + missing_percent)
        for percent in range(lowest, round(100 * edits.HIGHEST_UTILIZATION) + 1):
            yield now.change(edits.raise_utilization(percent / 100))
        if now.request.settings.gpu_memory_utilization:
            # An engine that sizes its cache after the warm-up can take all of the card by default.
            summary = "Leave out gpu_memory_utilization, so that the engine takes what is free"
            yield now.change(Edit(summary, edits.LESS_HEADROOM, {"gpu_memory_utilization": None}))


def smaller_budget(now: Situation) -> Iterator[Change]:
    """For a budget that the device cannot hold, or that leaves too little beside it."""
    if now.has_given_cache:
        yield _without_given_cache(now, edits.SMALLER_CACHE)
        return
    highest = min(ceil(now.utilization_percent) - 3, 92)
    for percent in range(highest, _LOWEST_UTILIZATION_PERCENT, -3):
        yield now.change(edits.lower_utilization(percent / 100))


def _without_given_cache(now: Situation, cost: str) -> Change:
    given = [name for name in CACHE_SIZES if getattr(now.request.settings, name)]
    summary = f"Leave out {' and '.join(given)}, so that the cache takes what is left"
    return now.change(Edit(summary, cost, dict.fromkeys(given)))


def fp8_cache(now: Situation) -> Iterator[Change]:
    if now.result.settings["kv_cache_dtype"] in FLOAT_DTYPES:
        yield now.change(edits.FP8_CACHE)


def shorter_length(now: Situation) -> Iterator[Change]:
    assured, asked = now.result.assured_model_len, now.result.asked_max_model_len
    # A scrap that the weights happen to leave is no use. A small cache that was asked for may be.
    least = 0 if now.has_given_cache else min(_SHORTEST_USEFUL_TOKENS, asked // 8)
    if least < assured < asked:
        yield now.change(edits.lower_length(assured))


def attention_window(now: Situation) -> Iterator[Change]:
    tokens = now.checker.shape.window_tokens
    if _SHORTEST_USEFUL_TOKENS <= tokens < now.result.asked_max_model_len and tokens != now.result.assured_model_len:
        yield now.change(edits.lower_length(tokens, "the model's attention window"))


def fewer_sequences(now: Situation) -> Iterator[Change]:
    """For an engine that needs a block of recurrent state for each."""
    sequences = 1 << max(0, now.result.num_blocks.bit_length() - 1)
    for count in filter(None, (sequences, sequences // 2)):
        yield now.change(edits.lower_sequences(count))


def smaller_batches(now: Situation) -> Iterator[Change]:
    settings = now.result.settings
    present = sequences, tokens = settings["max_num_seqs"], settings["max_num_batched_tokens"]
    for most_sequences, most_tokens in _SMALL_BATCHES:
        sequences = min(sequences, most_sequences)
        if settings["enable_chunked_prefill"]:
            tokens = min(tokens, most_tokens)
        if (sequences, tokens) != present:
            yield Change(
                f"Set max_num_seqs to {sequences:,} and max_num_batched_tokens to {tokens:,}",
                f"At most {sequences:,} requests run at once, and long prompts take more steps.",
                now.request.with_settings(max_num_seqs=sequences, max_num_batched_tokens=tokens),
            )


def no_graphs(now: Situation) -> Iterator[Change]:
    if not now.request.settings.enforce_eager:
        yield now.change(edits.NO_GRAPHS)


def smaller_weights(now: Situation) -> Iterator[Change]:
    if now.request.settings.dtype == "float32":
        cost = "Results differ from float32's in the last digits."
        yield now.change(Edit("Run in 16 bits: set dtype to auto", cost, {"dtype": None}))
    if not now.is_quantised:
        yield now.change(edits.quantise(now.request.sized_engine.eight_bit_weights))


def weight_offload(now: Situation) -> Iterator[Change]:
    if now.checker.device.is_cpu or not 0 < now.missing_bytes < now.result.weights_bytes:
        return
    least_gib = now.result.host_weights_bytes // GIB + ceil_div(now.missing_bytes, GIB)
    for size_gib in dict.fromkeys((least_gib, least_gib + 1, least_gib * 5 // 4 + 4)):
        if (delay_ms := size_gib * GIB / HOST_LINK_GB_S / 1e6) > _SLOWEST_OFFLOAD_MS:
            return
        delay = f"about {delay_ms:,.0f} ms a token on PCIe 4.0"
        cost = f"Every step reads those weights over the host link: {delay}."
        summary = f"Move weights to the host: set cpu_offload_gb to {size_gib}"
        yield now.change(Edit(summary, cost, {"cpu_offload_gb": size_gib}))


def raised_limits(now: Situation) -> Change | None:
    """For settings that forbid what the goal asks for, however much memory there is."""
    raised = {}
    if now.goal.context > now.result.asked_max_model_len:
        raised["max_model_len"] = now.goal.context
    sequences = ceil_div(now.goal.users, now.result.caches)
    if sequences > now.result.settings["max_num_seqs"]:
        raised["max_num_seqs"] = sequences
    if not raised:
        return None
    summary = " and ".join(f"{name} to {value:,}" for name, value in raised.items())
    return Change(f"Set {summary}", "", now.request.with_settings(**raised))


def model_limit(now: Situation) -> Change | None:
    asked = now.result.asked_max_model_len
    if asked <= now.result.longest_model_len or now.request.settings.max_model_len != asked:
        return None
    limit = now.checker.model_limit(now.request)
    return now.change(edits.lower_length(limit, "the model's limit")) if asked > limit else None


def default_budget(now: Situation) -> Change | None:
    """For settings that stand in the way of every other change."""
    names = ("gpu_memory_utilization", *CACHE_SIZES, "enable_chunked_prefill")
    given = [name for name in names if getattr(now.request.settings, name) is not None]
    summary, cost = f"Leave out {' and '.join(given)}", "The engine's defaults apply."
    return now.change(Edit(summary, cost, dict.fromkeys(given))) if given else None
