"""What vLLM's profiling would leave for the cache on each pipeline stage."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, hypot

from kvdash_inference.capacity.budget import Measured
from kvdash_inference.capacity.result import Basis
from kvdash_inference.capacity.workspace import Estimate
from kvdash_inference.foreign.vllm import overheads
from kvdash_inference.foreign.vllm.activations import sampler_bytes, stage_activations
from kvdash_inference.foreign.vllm.calibration import CALIBRATION, Calibration
from kvdash_inference.foreign.vllm.launch import Launch
from kvdash_inference.foreign.vllm.weights import loaded_weights
from kvdash_inference.hardware.units import GIB, MIB

_MEASURED_CAPABILITY = (9, 0)
_ESTIMATED = Measured()


@dataclass(frozen=True)
class StageBudget:
    """One rank's memory."""

    basis: Basis
    cache: Estimate
    allowed_bytes: int
    weights_bytes: int
    host_weights_bytes: int
    activation_bytes: int
    overhead_bytes: int
    """Inside the budget."""
    warm_up_bytes: int
    """What comes on top of the budget once the cache is allocated."""
    outside_bytes: int
    """What the device has for that."""


def stage_budgets(
    launch: Launch, measured: Sequence[Measured] = (), calibration: Calibration = CALIBRATION
) -> list[StageBudget]:
    """`measured` has one entry for each stage, or one for all."""
    shape, settings, device = launch.shape, launch.settings, launch.device
    pp = settings.pipeline_parallel_size
    allowed_bytes = ceil(device.memory_bytes * settings.gpu_memory_utilization)
    graph_bytes = overheads.graph_bytes(launch, calibration)
    deducted_bytes = graph_bytes if launch.release.deducts_graphs(second_runner=launch.second_runner) else 0
    communication_bytes = overheads.communication_bytes(launch, calibration)
    overhead_bytes = overheads.library_bytes(launch, calibration) + communication_bytes + deducted_bytes
    free_bytes = device.usable_bytes - overheads.context_bytes(launch)
    unprofiled_bytes = sampler_bytes(launch, profiled=False) - sampler_bytes(launch, profiled=True)
    stages = loaded_weights(shape, settings.tensor_parallel_size, pp, settings.dtype, settings.quantization)
    budgets = []
    for stage, (loaded_bytes, movable_bytes) in enumerate(stages):
        found = measured[stage % len(measured)] if measured else _ESTIMATED
        host_bytes = min(movable_bytes, int(settings.cpu_offload_gb * GIB))
        weights_bytes = loaded_bytes - host_bytes if found.weights_bytes is None else found.weights_bytes
        activations = stage_activations(launch, stage, calibration)
        taken_bytes = weights_bytes + activations.first_start_bytes + overhead_bytes
        basis: Basis
        if settings.kv_cache_memory_bytes:
            basis, cache = "exact", Estimate.exactly(settings.kv_cache_memory_bytes)
        elif found.kv_available_bytes is not None:
            basis, cache = "measured", Estimate.exactly(max(0, found.kv_available_bytes))
        else:
            margin_bytes = _margin_bytes(
                launch, loaded_bytes, activations.first_start_bytes, communication_bytes, deducted_bytes
            )
            left_bytes = allowed_bytes - taken_bytes
            restart_bytes = left_bytes + activations.first_start_bytes - activations.restart_bytes
            ends = (left_bytes - margin_bytes, left_bytes, restart_bytes + margin_bytes)
            basis, cache = "estimated", Estimate(*(max(0, end) for end in ends))
        warm_up_bytes = graph_bytes - deducted_bytes + overheads.hole_bytes(launch, weights_bytes)
        budgets.append(
            StageBudget(
                basis=basis,
                cache=cache,
                allowed_bytes=allowed_bytes,
                weights_bytes=weights_bytes,
                host_weights_bytes=host_bytes,
                activation_bytes=activations.first_start_bytes,
                overhead_bytes=overhead_bytes,
                warm_up_bytes=warm_up_bytes + (unprofiled_bytes if stage == pp - 1 else 0),
                outside_bytes=free_bytes - (taken_bytes + cache.likely_bytes if basis == "exact" else allowed_bytes),
            )
        )
    return budgets


def _margin_bytes(
    launch: Launch, weights_bytes: int, activation_bytes: int, communication_bytes: int, graph_bytes: int
) -> int:
    """Half the range's width. Each doubt is a judgement of how far its term can be off; they add as independent."""
    shape, release = launch.shape, launch.release
    doubts = [
        250 * MIB,
        weights_bytes * (0.02 if shape.quantization or launch.settings.quantization else 0.005),
        activation_bytes * (0.5 if shape.tower or shape.has_state else 0.1),
        communication_bytes * 0.1,
        graph_bytes * 0.6,
    ]
    if launch.device.capability != _MEASURED_CAPABILITY:
        doubts += [200 * MIB, communication_bytes * 0.7]
    if not release.is_measured:
        doubts += [250 * MIB, activation_bytes * 0.4, communication_bytes * 0.4]
    if not release.is_known:
        doubts += [GIB]
    return int(hypot(*doubts))
