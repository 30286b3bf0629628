"""The check on what the ranks measured, and the refusals that need no model loaded."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from kvdash_inference.capacity.budget import Measured
from kvdash_inference.capacity.engine_settings import EngineSettings
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.engine.failures import StartRefused
from kvdash_inference.engines.kvdash.defaults import resolve
from kvdash_inference.engines.kvdash.fit import fit
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.cpu import cpu_device
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import format_bytes


def at_length(settings: Settings, shape: ModelShape, device: Device, tokens: int) -> EngineSettings:
    return resolve(replace(settings, max_model_len=tokens), shape, device)


def measured_check(
    shape: ModelShape, settings: Settings, device: Device, measure: Callable[[EngineSettings], Sequence[Measured]]
) -> CheckResult:
    """A step's memory may grow with the length, so no more is granted than was measured.

    Measuring starts at the length that is likely to fit: at the asked one it could run out of
    memory, or keep a workspace for a length that is never granted.
    """
    tokens = max(1, _longest_offered(fit(shape, settings, device)))
    while True:
        trial = at_length(settings, shape, device, tokens)
        measured = tightest_of_each_stage(measure(trial), trial.tensor_parallel_size)
        check = fit(shape, settings, device, measured=measured)
        if _longest_offered(check) <= tokens:
            return check
        tokens = _longest_offered(check)


def _longest_offered(check: CheckResult) -> int:
    """As a grant, or as a refusal's way out."""
    return min(check.asked_max_model_len, check.longest_model_len)


def tightest_device(devices: Sequence[Device]) -> Device:
    """A device that has no more of anything than any rank's has."""
    return replace(
        min(devices, key=lambda device: device.memory_bytes),
        free_bytes=min(device.usable_bytes for device in devices),
        capability=min((each.capability for each in devices if each.capability), default=None),
    )


def tightest_of_each_stage(ranks: Sequence[Measured], tensor_parallel_size: int) -> list[Measured]:
    def used_bytes(rank: Measured) -> int:
        return (rank.weights_bytes or 0) + (rank.activation_bytes or 0) + (rank.overhead_bytes or 0)

    firsts = range(0, len(ranks), tensor_parallel_size)
    return [max(ranks[first : first + tensor_parallel_size], key=used_bytes) for first in firsts]


def require_possible(shape: ModelShape, settings: Settings, device: Device) -> None:
    """Refuse at once where measuring could change nothing, and loading might run out of memory."""
    # The check of an unquantised model counts a vision tower, which is never loaded.
    loaded = shape if shape.quantization else replace(shape, tower=None, stored_layers=(), stored_rest=None)
    best = fit(loaded, settings, device, measured=[Measured(activation_bytes=0, overhead_bytes=0)])
    is_over_limit = best.asked_max_model_len > shape.max_model_len
    is_settled = best.basis == "exact" or not best.longest_model_len or is_over_limit
    if best.verdict == "refused" and is_settled:
        raise StartRefused(fit(shape, settings, device))
    _require_host_memory(best, settings.parallelism().ranks, device)


def _require_host_memory(check: CheckResult, ranks: int, device: Device) -> None:
    """Memory is taken when first written, so too large a tier would end the engine hours later."""
    own_bytes = ranks * (check.weights_bytes + check.kv_available_bytes) if device.is_cpu else 0
    free_bytes = cpu_device().usable_bytes - own_bytes
    for setting, rank_bytes in (
        ("cpu_offload_gb", check.host_weights_bytes),
        ("kv_offloading_size", check.host_cache_bytes),
    ):
        if (asked_bytes := ranks * rank_bytes) > max(0, free_bytes):
            raise InputError(
                f"{setting} asks for {format_bytes(asked_bytes)} of host memory, but "
                f"{format_bytes(max(0, free_bytes))} is left. Lower it.",
                field=setting,
            )
        free_bytes -= asked_bytes
