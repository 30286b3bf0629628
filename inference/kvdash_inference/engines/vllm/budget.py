"""What vLLM's profiling would leave for the cache on each pipeline stage."""

from collections.abc import Sequence
from itertools import cycle
from math import ceil
from typing import NamedTuple

from kvdash_inference.capacity.budget import Estimate, Measured
from kvdash_inference.capacity.result import Basis
from kvdash_inference.engines.vllm.calibration import CALIBRATION, Calibration
from kvdash_inference.engines.vllm.config import VllmConfig
from kvdash_inference.engines.vllm.footprint import Footprint, stage_footprints
from kvdash_inference.engines.vllm.profiling import profiling_run
from kvdash_inference.hardware.units import GIB

_NOTHING_MEASURED = (Measured(),)


class StageBudget(NamedTuple):
    """One rank's memory."""

    basis: Basis
    cache: Estimate
    footprint: Footprint
    allowed_bytes: int
    weights_bytes: int
    host_weights_bytes: int
    spare_bytes: int
    """What the device has left once the warm-up is paid for too; negative where it may run out."""
    weights_basis: Basis


def stage_budgets(
    config: VllmConfig, measured: Sequence[Measured] = (), calibration: Calibration = CALIBRATION
) -> list[StageBudget]:
    """`measured` has one entry for each stage, or one for all."""
    by_stage = measured or _NOTHING_MEASURED
    footprints = stage_footprints(profiling_run(config), calibration)
    return [_budget(config, *stage) for stage in zip(footprints, cycle(by_stage))]


def _budget(config: VllmConfig, footprint: Footprint, measured: Measured) -> StageBudget:
    settings, device, activations = config.settings, config.device, footprint.activations
    allowed_bytes = claimed_bytes = ceil(device.memory_bytes * settings.gpu_memory_utilization)
    host_bytes = min(footprint.movable_bytes, int(settings.cpu_offload_gb * GIB))
    if (weights_bytes := measured.weights_bytes) is None:
        weights_bytes = footprint.weights_bytes - host_bytes
    taken_bytes = weights_bytes + activations.first_start_bytes + footprint.overhead_bytes
    basis: Basis
    if given_bytes := settings.kv_cache_memory_bytes:
        basis, cache = "exact", Estimate.exactly(given_bytes)
        claimed_bytes = taken_bytes + given_bytes
    elif measured.kv_available_bytes is not None:
        basis, cache = "measured", Estimate.exactly(max(0, measured.kv_available_bytes))
    else:
        left_bytes, margin_bytes = allowed_bytes - taken_bytes, footprint.margin_bytes
        compile_bytes = activations.first_start_bytes - activations.restart_bytes
        ends = left_bytes - margin_bytes, left_bytes, left_bytes + compile_bytes + margin_bytes
        basis, cache = "estimated", Estimate(*(max(0, size_bytes) for size_bytes in ends))
    outside_bytes = footprint.context_bytes + footprint.warm_up_bytes
    spare_bytes = device.usable_bytes - claimed_bytes - outside_bytes
    weights_basis: Basis = "exact" if measured.weights_bytes is None else "measured"
    return StageBudget(basis, cache, footprint, allowed_bytes, weights_bytes, host_bytes, spare_bytes, weights_basis)
