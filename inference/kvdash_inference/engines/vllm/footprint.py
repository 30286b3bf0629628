"""What each pipeline stage holds beside its cache, and how far that estimate may be off."""

from dataclasses import dataclass
from functools import lru_cache
from math import hypot

from kvdash_inference.engines.vllm import overheads
from kvdash_inference.engines.vllm.activations import Activations, stage_activations
from kvdash_inference.engines.vllm.calibration import Calibration
from kvdash_inference.engines.vllm.graphs import deducted_graph_bytes, graph_bytes
from kvdash_inference.engines.vllm.profiling import ProfilingRun
from kvdash_inference.engines.vllm.sampler import penalty_bytes, profiled_sampler_bytes, warm_sampler_bytes
from kvdash_inference.engines.vllm.weights import loaded_weights, table_bytes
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
    graph_bytes: int
    """Of that, the CUDA graphs."""
    context_bytes: int
    """Outside the budget, from the start."""
    warm_up_bytes: int
    """Outside the budget, once the cache is allocated."""
    margin_bytes: int
    """Half the width of the cache's range."""


@lru_cache(maxsize=4096)
def stage_footprints(run: ProfilingRun, calibration: Calibration) -> tuple[Footprint, ...]:
    captured_bytes = graph_bytes(run, calibration)
    deducted_bytes = deducted_graph_bytes(run, captured_bytes)
    communication_bytes = overheads.communication_bytes(run, calibration)
    common_bytes = overheads.library_bytes(run, calibration) + communication_bytes + deducted_bytes
    common_bytes += overheads.host_growth_bytes(run)
    if not run.release.tables_are_weights:
        common_bytes += table_bytes(run)
    footprints = []
    stages = zip(loaded_weights(run), stage_activations(run, calibration), strict=True)
    for stage, ((weights_bytes, movable_bytes), activations) in enumerate(stages, start=1):
        inside_bytes, outside_bytes = _sampling_bytes(run) if stage == run.parallelism.pipeline else (0, 0)
        outside_bytes += captured_bytes - deducted_bytes + overheads.hole_bytes(run, weights_bytes)
        peak_bytes = activations.first_start_bytes
        footprint = Footprint(
            weights_bytes=weights_bytes,
            movable_bytes=movable_bytes,
            activations=activations,
            overhead_bytes=common_bytes + inside_bytes,
            graph_bytes=deducted_bytes,
            context_bytes=overheads.context_bytes(run),
            warm_up_bytes=outside_bytes,
            margin_bytes=_margin_bytes(run, weights_bytes, peak_bytes, communication_bytes, deducted_bytes),
        )
        footprints.append(footprint)
    return tuple(footprints)


def _sampling_bytes(run: ProfilingRun) -> tuple[int, int]:
    """What the last stage holds beside its profiled peak: inside the budget, and outside it."""
    unprofiled_bytes = 0 if run.is_extensible else max(0, warm_sampler_bytes(run) - profiled_sampler_bytes(run))
    if run.release.counts_allocator_slack:
        return penalty_bytes(run), unprofiled_bytes
    return 0, unprofiled_bytes + penalty_bytes(run)


def _margin_bytes(
    run: ProfilingRun, weights_bytes: int, activation_bytes: int, communication_bytes: int, graphs_bytes: int
) -> int:
    """Each term is a judged error of one part. They are independent, so they add in quadrature."""
    shape, release = run.shape, run.release
    is_unusual = run.has_tower or shape.has_state or run.parallelism.data > 1
    errors = [
        250 * MIB,
        weights_bytes * (0.02 if shape.quantization or run.quantization else 0.005),
        activation_bytes * (0.5 if is_unusual else 0.1),
        communication_bytes * 0.1,
        graphs_bytes * 0.6,
        overheads.host_growth_bytes(run) * 0.6,
    ]
    if run.device.capability != _MEASURED_CAPABILITY:
        errors += [200 * MIB, communication_bytes * 0.7]
    if run.device.is_rocm:
        # No start was measured. RCCL and AITER bring buffers of their own, and kernels pad weights.
        errors += [2 * GIB, weights_bytes * 0.02, communication_bytes]
    if shape.is_sparse:
        errors += [GIB]
    if not release.is_measured:
        errors += [250 * MIB, activation_bytes * 0.4, communication_bytes * 0.4]
    if run.parallelism.data > 1:
        errors += [communication_bytes * 0.7]
    if run.is_extensible:
        # It measures what torch reserves and what kernels allocate on their first use.
        errors += [500 * MIB]
    if not release.is_known:
        errors += [GIB]
    return int(hypot(*errors))
