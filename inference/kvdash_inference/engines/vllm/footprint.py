"""What each pipeline stage holds beside its cache, and how far that estimate may be off."""

from dataclasses import dataclass
from functools import lru_cache
from math import hypot

from kvdash_inference.engines.vllm import overheads
from kvdash_inference.engines.vllm.activations import Activations, sampler_bytes, stage_activations
from kvdash_inference.engines.vllm.calibration import Calibration
from kvdash_inference.engines.vllm.profiling import ProfilingRun
from kvdash_inference.engines.vllm.weights import loaded_weights
from kvdash_inference.hardware.units import GIB, MIB

_MEASURED_CAPABILITY = (9, 0)


@dataclass(frozen=True)
class Footprint:
    weights_bytes: int
    movable_bytes: int
    """The weights that `cpu_offload_gb` can move."""
    activations: Activations
    overhead_bytes: int
    """Inside the budget."""
    context_bytes: int
    """Outside the budget, from the start."""
    warm_up_bytes: int
    """Outside the budget, once the cache is allocated."""
    margin_bytes: int
    """Half the width of the cache's range."""


@lru_cache(maxsize=4096)
def stage_footprints(run: ProfilingRun, calibration: Calibration) -> tuple[Footprint, ...]:
    graph_bytes = overheads.graph_bytes(run, calibration)
    is_deducted = run.release.deducts_graphs(second_runner=run.second_runner)
    deducted_bytes = graph_bytes if is_deducted else 0
    communication_bytes = overheads.communication_bytes(run, calibration)
    overhead_bytes = overheads.library_bytes(run, calibration) + communication_bytes + deducted_bytes
    context_bytes = overheads.context_bytes(run)
    unprofiled_bytes = sampler_bytes(run, profiled=False) - sampler_bytes(run, profiled=True)
    weights = loaded_weights(run.shape, run.parallelism, run.dtype, run.quantization)
    footprints = []
    for stage, activations in enumerate(stage_activations(run, calibration)):
        weights_bytes, movable_bytes = weights[stage]
        warm_up_bytes = graph_bytes - deducted_bytes + overheads.hole_bytes(run, weights_bytes)
        warm_up_bytes += unprofiled_bytes if stage == run.parallelism.pipeline - 1 else 0
        margin_bytes = _margin_bytes(
            run, weights_bytes, activations.first_start_bytes, communication_bytes, deducted_bytes
        )
        footprints.append(
            Footprint(
                weights_bytes, movable_bytes, activations, overhead_bytes, context_bytes, warm_up_bytes, margin_bytes
            )
        )
    return tuple(footprints)


def _margin_bytes(
    run: ProfilingRun, weights_bytes: int, activation_bytes: int, communication_bytes: int, graph_bytes: int
) -> int:
    """Each term is a judged error of one part. They are independent, so they add in quadrature."""
    shape, release = run.shape, run.release
    errors = [
        250 * MIB,
        weights_bytes * (0.02 if shape.quantization or run.quantization else 0.005),
        activation_bytes * (0.5 if shape.tower or shape.has_state else 0.1),
        communication_bytes * 0.1,
        graph_bytes * 0.6,
    ]
    if run.device.capability != _MEASURED_CAPABILITY:
        errors += [200 * MIB, communication_bytes * 0.7]
    if not release.is_measured:
        errors += [250 * MIB, activation_bytes * 0.4, communication_bytes * 0.4]
    if not release.is_known:
        errors += [GIB]
    return int(hypot(*errors))
