"""What vLLM holds outside torch: the CUDA context, kernels and communication buffers."""

from kvdash_inference.capacity.layers import Experts
from kvdash_inference.capacity.parallel import NODE_DEVICES
from kvdash_inference.engines.vllm.backends import BLACKWELL, HOPPER
from kvdash_inference.engines.vllm.calibration import Calibration
from kvdash_inference.engines.vllm.profiling import ProfilingRun
from kvdash_inference.engines.vllm.weights import stores_mxfp4
from kvdash_inference.hardware.units import GIB, MIB

_AMPERE_DATA_CENTRE = (8, 0)
# The driver reserves by the card's multiprocessors, which its size stands in for. The H100's
# figures are measured; the shares for other cards, and for ranks that talk over PCIe, follow public
# logs.
_H100_BYTES = 79 * GIB
_CONTEXT_BYTES, _CONTEXT_SHARE = 522 * MIB, 0.01
_NCCL_START_BYTES = 1000 * MIB
_PCIE_SHARE, _OLD_NVLINK_SHARE = 0.12, 0.4
_ALLOCATOR_SLACK_BYTES = 50 * MIB
_DEEPEP_BYTES = GIB
# Three public starts on a GB10 had 1.3 to 2.4 GiB less cache than its other parts explain.
_HOST_GROWTH_BYTES = 2 * GIB

# MXFP4 weights are repacked after loading, which leaves torch with holes that no large tensor fits
# in. The figure is from the one log that shows it: gpt-oss-20b ran out of memory with 1.78 GiB
# reserved but unallocated.
_REPACKING_HOLES_BYTES, _REPACKING_HOLES_SHARE = 1800 * MIB, 0.13


def context_bytes(run: ProfilingRun) -> int:
    """Taken before vLLM starts to count, so it must fit outside the budget."""
    size_bytes = min(_CONTEXT_BYTES, int(run.device.memory_bytes * _CONTEXT_SHARE))
    if run.parallelism.ranks > 1:
        size_bytes += int(_NCCL_START_BYTES * _link_share(run))
    return size_bytes


def library_bytes(run: ProfilingRun, calibration: Calibration) -> int:
    in_pipeline = run.parallelism.pipeline > 1 and run.parallelism.expert_ranks == 1
    size_gib = calibration.kernels_in_pipeline_gib if in_pipeline else calibration.kernels_gib
    size_bytes = int(size_gib * GIB * min(1, run.device.memory_bytes / _H100_BYTES))
    return size_bytes + run.release.counts_allocator_slack * _ALLOCATOR_SLACK_BYTES


def host_growth_bytes(run: ProfilingRun) -> int:
    """On unified memory vLLM goes by what the host has free, so its processes' own growth counts."""
    return run.device.has_unified_memory * _HOST_GROWTH_BYTES


def communication_bytes(run: ProfilingRun, calibration: Calibration) -> int:
    if (ranks := run.parallelism.expert_ranks) == 1:
        return 0
    further_ranks = min(ranks, 8) - 2
    size_gib = calibration.nvlink_buffers_gib + further_ranks * calibration.nvlink_buffers_per_rank_gib
    return int(size_gib * GIB * _link_share(run)) + _all_to_all_bytes(run)


def _all_to_all_bytes(run: ProfilingRun) -> int:
    """DeepEP's own buffers, through which tokens reach their experts."""
    if not (run.parallelism.expert and run.parallelism.data > 1 and run.options.all_to_all.startswith("deepep")):
        return 0
    if not run.options.batches_experts(run.parallelism):
        return _DEEPEP_BYTES
    parts = (layer.feed_forward for layer in run.shape.distinct_layers)
    experts = max(part.count for part in parts if isinstance(part, Experts))
    # Room for a step of every expert, to send and to receive, each twice over.
    return _DEEPEP_BYTES + 4 * experts * run.step_tokens * run.shape.hidden_size * run.element_bytes


def hole_bytes(run: ProfilingRun, weights_bytes: int) -> int:
    """Reserved by torch, of no use to it, and not counted against the budget."""
    if run.release.counts_allocator_slack or not stores_mxfp4(run.shape):
        return 0
    return min(_REPACKING_HOLES_BYTES, int(weights_bytes * _REPACKING_HOLES_SHARE))


def _link_share(run: ProfilingRun) -> float:
    """Buffers against those of H100s on an NVLink switch."""
    device = run.device
    if device.link in ("pcie", "network"):
        return _PCIE_SHARE
    is_switched = device.linked_devices >= NODE_DEVICES
    if device.is_rocm or run.generation in (HOPPER, BLACKWELL):
        return 1 if is_switched else _OLD_NVLINK_SHARE
    return _OLD_NVLINK_SHARE if device.capability == _AMPERE_DATA_CENTRE else _PCIE_SHARE
