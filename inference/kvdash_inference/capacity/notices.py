"""The words that go with a check: why it was refused or clamped, and what else to know.

The public functions read only a result and plain figures, so that checks for any engine are worded
alike.
"""

from collections.abc import Iterator

from kvdash_inference.capacity.engine_settings import EngineSettings
from kvdash_inference.capacity.result import CLAMP_CODE, CheckResult, Notice
from kvdash_inference.capacity.settings import given_cache
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.hardware.device import HOST_LINK_GB_S, Device
from kvdash_inference.hardware.units import format_bytes


def shortfall(
    result: CheckResult, *, limit_tokens: int, allowed_bytes: int, excess_bytes: int = 0, freed_bytes: int = 0
) -> Notice:
    """Why a result is refused or clamped.

    `limit_tokens` is the model's own limit, `allowed_bytes` what the engine may take of the device,
    `excess_bytes` by how much a given cache overflows it, and `freed_bytes` what weight offload
    freed.
    """
    code, cause, way_out = _cause(result, limit_tokens, allowed_bytes, excess_bytes)
    longest = result.longest_model_len
    shares = (
        f"The device contributes {format_bytes(result.kv_available_bytes - excess_bytes)} of "
        "cache and the host 0 B, because attention reads active context from device memory "
        f"only.{_host_uses(result, freed_bytes)}"
    )
    if result.verdict == "clamped":
        asked = result.asked_max_model_len
        change = f"max_model_len was clamped from {asked:,} to {longest:,} tokens"
        return Notice(CLAMP_CODE, f"{change}, the longest that fits. {cause} {shares}")
    limit = f"The longest length that fits is {longest:,} tokens." if longest else "No length fits."
    message = f"{cause} {shares} {limit} {way_out}"
    return Notice(code, message, "error", _headline(result, code, limit_tokens))


def uncertainty(result: CheckResult, hopeful_len: int) -> Iterator[Notice]:
    """Warns if the verdict turns within the range. `hopeful_len` is the longest at its high end."""
    if result.assured_model_len < result.asked_max_model_len <= hopeful_len:
        low, high = map(format_bytes, result.kv_available_range_bytes)
        tokens = result.assured_model_len
        assured = f"{tokens:,} tokens fit even at the low end" if tokens else "Nothing starts at the low end"
        yield Notice(
            "verdict_uncertain",
            f"The cache budget is an estimate, from {low} to {high}, and the verdict turns within "
            f"that range. {assured}; a real start settles it.",
        )


def shape_notices(shape: ModelShape) -> Iterator[Notice]:
    if shape.assumed:
        yield Notice(
            "dimensions_assumed",
            f"The config leaves out {' and '.join(shape.assumed)}, so the default of the family "
            f"{shape.family} was taken. Make sure that the config is whole.",
        )


def offload_speed(host_bytes: int) -> str:
    tokens_per_s = HOST_LINK_GB_S * 1e9 / host_bytes
    link = f"PCIe 4.0 ({HOST_LINK_GB_S} GB/s)"
    return f"one stream gets at most {tokens_per_s:,.1f} tokens a second over {link}"


def offload_unused(device: Device) -> Notice:
    message = f"cpu_offload_gb frees nothing on {device.name}, whose memory is the host's. Leave it out."
    return Notice("weight_offload_unused", message)


def offload_limit(settings: EngineSettings, longest_len: int, limit_tokens: int) -> str:
    """Why the context did not grow with what weight offload freed; empty where it did."""
    if setting := given_cache(vars(settings)):
        cause = f"{setting} fixes the cache"
        return f" The context does not grow, because {cause}: raise it, or leave it out."
    if settings.max_model_len < longest_len:
        room = f"up to {longest_len:,} tokens fit"
        return f" The context stays at max_model_len until you raise it; {room}."
    if longest_len == limit_tokens:
        return f" The context cannot grow past the model's own limit of {limit_tokens:,} tokens."
    return ""


def _cause(result: CheckResult, limit_tokens: int, allowed_bytes: int, excess_bytes: int) -> tuple[str, str, str]:
    """A code, the cause with its figures, and the way out."""
    asked, available = result.asked_max_model_len, format_bytes(result.kv_available_bytes)
    more = "more or larger devices, smaller weights or weight offload."
    blocks = result.settings.get("num_gpu_blocks_override")
    if excess_bytes:
        room_bytes = result.kv_available_bytes - excess_bytes
        room = format_bytes(room_bytes)
        cause = f"{given_cache(result.settings)} asks for {available}, but the device-only limit is {room}"
        most = f"{room_bytes * blocks // result.kv_available_bytes:,} blocks" if blocks else f"{room_bytes:,} bytes"
        way_out = f"Lower it to {most}, or use {more}" if room_bytes else f"Use {more}"
        return "cache_exceeds_device", f"{cause}: {_taken(result, allowed_bytes)}.", way_out
    if not result.kv_available_bytes:
        taken = _taken(result, allowed_bytes)
        cause = f"No memory is left for the cache, so the device-only limit is 0 B: {taken}."
        return "no_memory_for_cache", cause, f"Use {more}"
    is_one_block_short = result.kv_needed_bytes <= result.kv_available_bytes
    null_block = ", of which one block is never handed out" if is_one_block_short else ""
    need = (
        f"One request of {asked:,} tokens needs {format_bytes(result.kv_needed_bytes)} of cache, "
        f"but the device-only limit is {available}{null_block}."
    )
    if asked > limit_tokens:
        cause = f"{asked:,} tokens are more than the model's own limit of {limit_tokens:,}."
        also = f" {need}" if result.longest_model_len < limit_tokens else ""
        return "length_over_model_limit", cause + also, "Lower max_model_len, or set it to auto."
    if blocks:
        way_out = f"num_gpu_blocks_override fixes the cache at {blocks:,} blocks: raise it, or leave it out."
        return "kv_cache_too_small", need, way_out
    way_out = "Lower max_model_len, give the cache more device memory, use an fp8 cache, or use more or larger devices."
    return "kv_cache_too_small", need, way_out


def _headline(result: CheckResult, code: str, limit_tokens: int) -> str:
    asked, longest = result.asked_max_model_len, result.longest_model_len
    cache, weights = (
        format_bytes(result.kv_available_bytes),
        f"{format_bytes(result.weights_bytes)} of {_loaded(result)}",
    )
    if code == "cache_exceeds_device":
        return f"a cache of {cache} does not fit beside {weights}."
    if code == "no_memory_for_cache":
        device = format_bytes(result.memory.device_bytes)
        return f"{weights} leave no room for a cache on a device of {device}."
    if code == "length_over_model_limit":
        return f"{asked:,} tokens were asked for, and the model takes at most {limit_tokens:,}."
    fitting = f"at most {longest:,} fit" if longest else "no length fits"
    return f"{asked:,} tokens were asked for, and {fitting}."


def _loaded(result: CheckResult) -> str:
    """What `weights_bytes` holds."""
    return "weights and LoRA slots" if result.settings.get("enable_lora") else "weights"


def _taken(result: CheckResult, allowed_bytes: int) -> str:
    others_bytes = result.memory.activation_bytes + result.memory.overhead_bytes
    return (
        f"of the {format_bytes(allowed_bytes)} that the engine may use, {_loaded(result)} take "
        f"{format_bytes(result.weights_bytes)}, and activations and overhead "
        f"{format_bytes(others_bytes)}"
    )


def _host_uses(result: CheckResult, freed_bytes: int) -> str:
    uses = ""
    if result.settings.get("cpu_offload_gb"):
        freed = format_bytes(freed_bytes)
        uses += f" cpu_offload_gb moves weights, not cache: it freed {freed} on the device."
    if result.settings.get("kv_offloading_size"):
        uses += " kv_offloading_size keeps evicted blocks for reuse, and adds no context."
    return uses
