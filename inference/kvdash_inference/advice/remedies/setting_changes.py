"""Settings that an operator could change. Each kind offers its candidates, mildest first."""

from collections.abc import Iterator
from math import ceil

from kvdash_inference.advice.remedies.situation import Change, Situation
from kvdash_inference.capacity.rounding import ceil_div, round_up
from kvdash_inference.hardware.device import HOST_LINK_GB_S
from kvdash_inference.hardware.units import GIB, MIB, format_bytes

_HIGHEST_UTILIZATION_PERCENT = 96
_LOWEST_UTILIZATION_PERCENT = 30
_SMALL_BATCHES = ((64, 2048), (16, 1024))


def larger_budget(now: Situation) -> Iterator[Change]:
    cost = "Less of the device is left for other processes and for spikes."
    if now.missing_bytes < -now.needed_bytes:
        return
    if now.has_given_cache or now.checker.device.is_cpu:
        # A request's need leaves out the null block, and a block is at most that need.
        block_bytes = now.result.kv_available_bytes // max(1, now.result.num_blocks)
        for spare_bytes in (block_bytes, now.result.kv_needed_bytes):
            size_bytes = round_up(now.needed_bytes + spare_bytes, MIB)
            changed = now.request.with_settings(kv_cache_memory_bytes=size_bytes)
            yield Change(f"Set kv_cache_memory_bytes to {size_bytes} ({format_bytes(size_bytes)})", cost, changed)
    else:
        lowest = ceil(now.utilization_percent + 100 * max(1, now.missing_bytes) / now.result.memory.device_bytes)
        for percent in range(lowest, _HIGHEST_UTILIZATION_PERCENT + 1):
            changed = now.request.with_settings(gpu_memory_utilization=percent / 100)
            yield Change(f"Raise gpu_memory_utilization to {percent / 100}", cost, changed)


def smaller_budget(now: Situation) -> Iterator[Change]:
    """For a budget that the device cannot hold, or that leaves too little beside it."""
    cost = "A smaller cache, so fewer requests at once."
    if now.has_given_cache:
        changed = now.request.with_settings(kv_cache_memory_bytes=None)
        yield Change("Leave out kv_cache_memory_bytes, so that the cache takes what is left", cost, changed)
        return
    for percent in range(min(ceil(now.utilization_percent) - 3, 92), _LOWEST_UTILIZATION_PERCENT, -3):
        changed = now.request.with_settings(gpu_memory_utilization=percent / 100)
        yield Change(f"Lower gpu_memory_utilization to {percent / 100}", cost, changed)


def fp8_cache(now: Situation) -> Iterator[Change]:
    if now.result.settings["kv_cache_dtype"] != "fp8":
        cost = "Keys and values are rounded to 8 bits, which can cost a little accuracy on long prompts."
        yield Change("Keep the cache in fp8", cost, now.request.with_settings(kv_cache_dtype="fp8"))


def shorter_length(now: Situation) -> Iterator[Change]:
    if 0 < (tokens := now.result.assured_model_len) < now.result.asked_max_model_len:
        changed = now.request.with_settings(max_model_len=tokens)
        yield Change(f"Lower max_model_len to {tokens:,}", f"Requests over {tokens:,} tokens are refused.", changed)


def attention_window(now: Situation) -> Iterator[Change]:
    tokens = now.checker.shape.window_tokens
    if 0 < tokens < now.result.asked_max_model_len and tokens != now.result.assured_model_len:
        summary = f"Lower max_model_len to the model's attention window, {tokens:,}"
        cost = f"Requests over {tokens:,} tokens are refused."
        yield Change(summary, cost, now.request.with_settings(max_model_len=tokens))


def smaller_batches(now: Situation) -> Iterator[Change]:
    settings = now.result.settings
    for most_sequences, most_tokens in _SMALL_BATCHES:
        sequences, step_tokens = min(settings["max_num_seqs"], most_sequences), settings["max_num_batched_tokens"]
        if settings["enable_chunked_prefill"]:
            step_tokens = min(step_tokens, most_tokens)
        if (sequences, step_tokens) != (settings["max_num_seqs"], settings["max_num_batched_tokens"]):
            yield Change(
                f"Set max_num_seqs to {sequences:,} and max_num_batched_tokens to {step_tokens:,}",
                f"At most {sequences:,} requests run at once, and long prompts take more steps.",
                now.request.with_settings(max_num_seqs=sequences, max_num_batched_tokens=step_tokens),
            )


def no_graphs(now: Situation) -> Iterator[Change]:
    if not now.request.settings.enforce_eager:
        cost = "Without CUDA graphs each token comes more slowly, most of all for a small model."
        yield Change("Turn on enforce_eager", cost, now.request.with_settings(enforce_eager=True))


def smaller_weights(now: Situation) -> Iterator[Change]:
    if now.request.settings.dtype == "float32":
        cost = "Results differ from float32's in the last digits."
        yield Change("Run in 16 bits: set dtype to auto", cost, now.request.with_settings(dtype=None))
    if not (now.checker.shape.quantization or now.request.settings.quantization):
        method = now.request.sized_engine.eight_bit_weights
        cost = "Weights are rounded to 8 bits at load, which costs a little accuracy."
        yield Change(f"Quantise the weights to {method}", cost, now.request.with_settings(quantization=method))


def weight_offload(now: Situation) -> Iterator[Change]:
    if now.checker.device.is_cpu or not 0 < now.missing_bytes < now.result.weights_bytes:
        return
    least_gib = now.result.host_weights_bytes // GIB + ceil_div(now.missing_bytes, GIB)
    for size_gib in dict.fromkeys((least_gib, least_gib + 1, least_gib * 5 // 4 + 4)):
        step_ms = size_gib * GIB / HOST_LINK_GB_S / 1e6
        cost = f"Every step reads those weights over the host link: about {step_ms:,.0f} ms a token on PCIe 4.0."
        changed = now.request.with_settings(cpu_offload_gb=size_gib)
        yield Change(f"Move weights to the host: set cpu_offload_gb to {size_gib}", cost, changed)


def raised_limits(now: Situation) -> Change | None:
    """For settings that forbid what the goal asks for, however much memory there is."""
    raised = {}
    if now.goal.context > now.result.asked_max_model_len:
        raised["max_model_len"] = now.goal.context
    if (sequences := ceil_div(now.goal.users, now.request.replicas)) > now.result.settings["max_num_seqs"]:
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
    changed = now.request.with_settings(max_model_len=limit)
    summary = f"Lower max_model_len to the model's limit, {limit:,}"
    return Change(summary, f"Requests over {limit:,} tokens are refused.", changed) if asked > limit else None


def default_budget(now: Situation) -> Change | None:
    """For settings that stand in the way of every other change."""
    names = ("gpu_memory_utilization", "kv_cache_memory_bytes", "enable_chunked_prefill")
    given = [name for name in names if getattr(now.request.settings, name) is not None]
    changed = now.request.with_settings(**dict.fromkeys(given))
    return Change(f"Leave out {' and '.join(given)}", "The engine's defaults apply.", changed) if given else None
