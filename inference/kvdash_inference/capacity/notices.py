"""The words that go with our engine's check: why it was refused or clamped, and what else to know."""

from collections.abc import Iterator

from kvdash_inference.capacity.budget import Budget
from kvdash_inference.capacity.defaults import EngineSettings
from kvdash_inference.capacity.offload import HOST_LINK_GB_S, STAGING_BUFFERS
from kvdash_inference.capacity.result import CLAMP_CODE, CheckResult, Notice
from kvdash_inference.capacity.runnable import why_not_runnable
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import format_bytes


def explain(
    result: CheckResult, shape: ModelShape, settings: EngineSettings, device: Device, budget: Budget, hopeful_len: int
) -> Iterator[Notice]:
    """`hopeful_len` is the longest length at the high end of the budget's range."""
    if result.verdict != "fits":
        yield _shortfall(result, shape, settings, budget)
    if result.assured_model_len < result.asked_max_model_len <= hopeful_len:
        low, high = map(format_bytes, result.kv_available_range_bytes)
        yield Notice(
            "verdict_uncertain",
            f"The cache budget is an estimate, from {low} to {high}, and the verdict turns within that range. "
            f"{result.assured_model_len:,} tokens fit even at the low end; a real start settles it.",
        )
    if not device.is_cpu and device.usable_bytes == budget.allowed_bytes < int(
        device.memory_bytes * settings.gpu_memory_utilization
    ):
        yield Notice(
            "device_memory_in_use",
            f"Others hold {format_bytes(device.memory_bytes - device.usable_bytes)} of this device, "
            f"so the engine can take only {format_bytes(budget.allowed_bytes)}.",
        )
    if settings.cpu_offload_gb:
        yield _offload(settings, device, budget)
    if obstacle := why_not_runnable(shape, settings.quantization):
        yield Notice("engine_cannot_run", obstacle)
    yield from shape_notices(shape)


def shape_notices(shape: ModelShape) -> Iterator[Notice]:
    """What holds for any engine."""
    if shape.assumed:
        yield Notice(
            "dimensions_assumed",
            f"The config leaves out {' and '.join(shape.assumed)}, so the default of the family {shape.family} "
            "was taken. Make sure that the config is whole.",
        )


def _shortfall(result: CheckResult, shape: ModelShape, settings: EngineSettings, budget: Budget) -> Notice:
    code, cause, way_out = _cause(result, shape, budget)
    longest = result.longest_model_len
    shares = (
        f"The device contributes {format_bytes(0 if budget.excess_bytes else result.kv_available_bytes)} of cache and the host 0 B, "
        f"because attention reads active context from device memory only{_host_uses(settings, budget)}."
    )
    if result.verdict == "clamped":
        change = f"max_model_len was clamped from {result.asked_max_model_len:,} to {longest:,} tokens"
        return Notice(CLAMP_CODE, f"{change}, the longest that fits. {cause} {shares}")
    limit = f"The longest length that fits is {longest:,} tokens." if longest else "No length fits."
    return Notice(code, f"{cause} {shares} {limit} {way_out}")


def _cause(result: CheckResult, shape: ModelShape, budget: Budget) -> tuple[str, str, str]:
    """A code, the cause with its figures, and the way out."""
    asked, available = result.asked_max_model_len, format_bytes(result.kv_available_bytes)
    if budget.excess_bytes:
        room_bytes = result.kv_available_bytes - budget.excess_bytes
        lower = f"Lower it to {room_bytes:,} bytes, or use" if room_bytes else "Use"
        cause = f"kv_cache_memory_bytes asks for {available}, but the device has room for {format_bytes(room_bytes)}: {_taken(budget)}."
        return "cache_exceeds_device", cause, f"{lower} more or larger devices, smaller weights or weight offload."
    if not result.kv_available_bytes:
        cause = f"No memory is left for the cache: {_taken(budget)}."
        return "no_memory_for_cache", cause, "Use more or larger devices, smaller weights or weight offload."
    need = (
        f"One request of {asked:,} tokens needs {format_bytes(result.kv_needed_bytes)} of cache, "
        f"but the device-only limit is {available}, less one null block."
    )
    if asked > shape.max_model_len:
        cause = f"{asked:,} tokens are more than the model's own limit of {shape.max_model_len:,}."
        also = f" {need}" if result.longest_model_len < shape.max_model_len else ""
        return "length_over_model_limit", cause + also, "Lower max_model_len, or set it to auto."
    way_out = "Lower max_model_len, give the cache more device memory, use an fp8 cache, or use more or larger devices."
    return "kv_cache_too_small", need, way_out


def _taken(budget: Budget) -> str:
    return (
        f"of the {format_bytes(budget.allowed_bytes)} that the engine may use, weights take {format_bytes(budget.weights_bytes)}, "
        f"and activations and overhead {format_bytes(budget.activation_bytes + budget.overhead_bytes)}"
    )


def _host_uses(settings: EngineSettings, budget: Budget) -> str:
    uses = []
    if settings.cpu_offload_gb:
        uses.append(
            f"cpu_offload_gb moves weights, not cache, and freed {format_bytes(budget.offload.freed_bytes)} on the device"
        )
    if settings.kv_offloading_size:
        uses.append("kv_offloading_size keeps evicted blocks for reuse, and adds no context")
    return ": " + "; ".join(uses) if uses else ""


def _offload(settings: EngineSettings, device: Device, budget: Budget) -> Notice:
    offload = budget.offload
    if not offload.layers:
        return Notice(
            "weight_offload_unused",
            f"cpu_offload_gb {settings.cpu_offload_gb:g} moves nothing: whole layers move, and that frees memory "
            f"only when they outweigh their {STAGING_BUFFERS} staging buffers.",
        )
    moved = (
        f"Weight offload keeps {len(offload.layers)} layers ({format_bytes(offload.host_bytes)}) on the host, which frees "
        f"{format_bytes(offload.freed_bytes)} on the device after {format_bytes(offload.staging_bytes)} of staging buffers."
    )
    if device.is_cpu:
        return Notice("weight_offload_cost", f"{moved} Every step copies them, and on a CPU both are the same memory.")
    cost = f"Every step copies them, so a stream gets at most {1 / offload.step_floor_s:,.1f} tokens a second over a {HOST_LINK_GB_S} GB/s link (PCIe 4.0)."
    return Notice("weight_offload_cost", f"{moved} {cost}")
