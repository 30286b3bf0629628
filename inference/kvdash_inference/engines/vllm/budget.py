"""What vLLM's profiling would leave for the cache on each pipeline stage."""

from collections.abc import Sequence
from itertools import cycle
from math import ceil
from typing import NamedTuple

from kvdash_inference.capacity.budget import Estimate, Measured
from kvdash_inference.capacity.result import Basis
from kvdash_inference.engines.vllm.activations import Activations
from kvdash_inference.engines.vllm.calibration import CALIBRATION, Calibration
from kvdash_inference.engines.vllm.config import VllmConfig
from kvdash_inference.engines.vllm.footprint import Footprint, stage_footprints
from kvdash_inference.engines.vllm.pool import PoolPlan
from kvdash_inference.engines.vllm.profiling import profiling_run
from kvdash_inference.hardware.units import GIB

_NOTHING_MEASURED = (Measured(),)
# The extensible cache leaves this much of the device free, or this share of a step's peak if more.
_LEAST_FREE_BYTES, _FREE_SHARE_OF_PEAK = GIB, 0.75


class StageBudget(NamedTuple):
    """One rank's memory."""

    basis: Basis
    cache: Estimate
    footprint: Footprint
    allowed_bytes: int
    weights_bytes: int
    host_weights_bytes: int
    overhead_bytes: int
    """Inside the budget, with what the extensible cache cannot take of that."""
    beyond_cache_bytes: int
    """By how much the extensible cache's first size, an upper bound, exceeds its last."""
    spare_bytes: int
    """What the device has left once the warm-up is paid for too; negative where it may run out."""
    weights_basis: Basis


def stage_budgets(
    config: VllmConfig, pool: PoolPlan, measured: Sequence[Measured] = (), calibration: Calibration = CALIBRATION
) -> list[StageBudget]:
    """`measured` has one entry for each stage, or one for all."""
    footprints = stage_footprints(profiling_run(config), calibration)
    stages = zip(footprints, pool.stage_block_bytes, cycle(measured or _NOTHING_MEASURED))
    return [_budget(config, *stage) for stage in stages]


def _budget(config: VllmConfig, footprint: Footprint, block_bytes: int, measured: Measured) -> StageBudget:
    settings, device, activations = config.settings, config.device, footprint.activations
    allowed_bytes = claimed_bytes = ceil(device.memory_bytes * settings.gpu_memory_utilization)
    movable_bytes = 0 if device.has_unified_memory else footprint.movable_bytes
    host_bytes = min(movable_bytes, int(settings.cpu_offload_gb * GIB))
    if (weights_bytes := measured.weights_bytes) is None:
        weights_bytes = footprint.weights_bytes - host_bytes
    free_bytes = device.bytes_beside_host_cache(settings.kv_offloading_size) - footprint.context_bytes
    if config.is_extensible:
        claimed_bytes = min(allowed_bytes, max(0, free_bytes - _kept_free_bytes(config, activations)))
    overhead_bytes = footprint.overhead_bytes + allowed_bytes - claimed_bytes
    beyond_bytes = allowed_bytes - claimed_bytes + footprint.graph_bytes if config.is_extensible else 0
    taken_bytes = weights_bytes + activations.first_start_bytes + overhead_bytes
    given_bytes = settings.kv_cache_memory_bytes
    if settings.num_gpu_blocks_override:
        given_bytes = settings.num_gpu_blocks_override * block_bytes
    basis: Basis
    if given_bytes is not None:
        basis, cache = "exact", Estimate.exactly(given_bytes)
        claimed_bytes = taken_bytes + given_bytes
    elif measured.kv_available_bytes is not None:
        basis, cache = "measured", Estimate.exactly(max(0, measured.kv_available_bytes))
    elif (bound_bytes := measured.kv_bound_bytes) is not None:
        left_bytes, margin_bytes = bound_bytes - beyond_bytes, beyond_bytes // 3
        ends = left_bytes - margin_bytes, left_bytes, left_bytes + margin_bytes
        basis, cache = "estimated", Estimate(*(max(0, size_bytes) for size_bytes in ends))
    else:
        left_bytes, margin_bytes = allowed_bytes - taken_bytes, footprint.margin_bytes
        compile_bytes = activations.first_start_bytes - activations.restart_bytes
        ends = left_bytes - margin_bytes, left_bytes, left_bytes + compile_bytes + margin_bytes
        basis, cache = "estimated", Estimate(*(max(0, size_bytes) for size_bytes in ends))
    return StageBudget(
        basis=basis,
        cache=cache,
        footprint=footprint,
        allowed_bytes=allowed_bytes,
        weights_bytes=weights_bytes,
        host_weights_bytes=host_bytes,
        overhead_bytes=overhead_bytes,
        beyond_cache_bytes=beyond_bytes,
        spare_bytes=free_bytes - claimed_bytes - footprint.warm_up_bytes,
        weights_basis="exact" if measured.weights_bytes is None else "measured",
    )


def _kept_free_bytes(config: VllmConfig, activations: Activations) -> int:
    transient_bytes = activations.first_start_bytes - activations.workspace_bytes
    least_bytes = config.release.rocm_margin_gib * GIB if config.device.is_rocm else _LEAST_FREE_BYTES
    return max(least_bytes, int(transient_bytes * _FREE_SHARE_OF_PEAK))
