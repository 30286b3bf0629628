"""What vLLM holds outside torch: the CUDA context, kernels, communication buffers and graphs."""

from kvdash_inference.capacity.layers import Attention, LatentAttention
from kvdash_inference.engines.vllm.activations import forward_bytes
from kvdash_inference.engines.vllm.calibration import Calibration
from kvdash_inference.engines.vllm.config import BLACKWELL, HOPPER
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
_ALLOCATOR_SLACK_BYTES = 200 * MIB

# A graph holds its kernels' arguments. Experts launch about twice a dense layer's kernels.
_GRAPH_BYTES_PER_LAYER = MIB // 6
_GRAPH_POOL_BYTES = 64 * MIB
_ATTENTION_SPLITS = 32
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
    in_pipeline = run.parallelism.pipeline > 1 and run.parallelism.tensor == 1
    size_gib = calibration.kernels_in_pipeline_gib if in_pipeline else calibration.kernels_gib
    size_bytes = int(size_gib * GIB * min(1, run.device.memory_bytes / _H100_BYTES))
    return size_bytes + run.release.counts_allocator_slack * _ALLOCATOR_SLACK_BYTES


def communication_bytes(run: ProfilingRun, calibration: Calibration) -> int:
    if run.parallelism.tensor == 1:
        return 0
    further_ranks = min(run.parallelism.tensor, 8) - 2
    size_gib = calibration.nvlink_buffers_gib + further_ranks * calibration.nvlink_buffers_per_rank_gib
    return int(size_gib * GIB * _link_share(run))


def graph_bytes(run: ProfilingRun, calibration: Calibration) -> int:
    """For one stage. Each batch size is captured piecewise, and whole if decoding reaches it."""
    shape = run.shape
    if run.eager:
        return 0
    # vLLM raises the limit for gpt-oss, the one family that ships in MXFP4.
    is_blackwell = run.generation == BLACKWELL and run.release.has_blackwell_defaults
    large = stores_mxfp4(shape) or is_blackwell
    largest = min(2 * run.sequences, 1024 if large else 512, run.step_tokens)
    decoding = min(largest, run.sequences)
    layers = (1 + shape.has_experts) * len(shape.layers) // run.parallelism.pipeline
    graphs = _graph_count(largest) + _graph_count(decoding)
    pool_bytes = forward_bytes(run, largest, calibration) + decoding * _split_bytes(run)
    return graphs * layers * _GRAPH_BYTES_PER_LAYER + _GRAPH_POOL_BYTES + pool_bytes


def hole_bytes(run: ProfilingRun, weights_bytes: int) -> int:
    """Reserved by torch, of no use to it, and not counted against the budget."""
    if run.release.counts_allocator_slack or not stores_mxfp4(run.shape):
        return 0
    return min(_REPACKING_HOLES_BYTES, int(weights_bytes * _REPACKING_HOLES_SHARE))


def _graph_count(largest: int) -> int:
    """The sizes are 1, 2 and 4, then steps of 8 up to 256, then steps of 16."""
    return min(3, largest.bit_length()) + min(largest, 256) // 8 + max(0, largest - 256) // 16


def _split_bytes(run: ProfilingRun) -> int:
    """On Hopper, FlashAttention 3 keeps a float32 output for each split of each sequence."""
    if run.generation == HOPPER:
        for mixer in run.shape.mixers:
            if isinstance(mixer, Attention | LatentAttention):
                width = mixer.heads * (mixer.head_dim if isinstance(mixer, Attention) else mixer.kv_rank)
                return width // run.parallelism.tensor * _ATTENTION_SPLITS * 4
    return 0


def _link_share(run: ProfilingRun) -> float:
    """Buffers against those of H100s on an NVLink switch."""
    name = run.device.name.lower()
    if "pcie" in name:
        return _PCIE_SHARE
    if run.generation in (HOPPER, BLACKWELL):
        return _OLD_NVLINK_SHARE if "nvl" in name else 1
    return _OLD_NVLINK_SHARE if run.device.capability == _AMPERE_DATA_CENTRE else _PCIE_SHARE
