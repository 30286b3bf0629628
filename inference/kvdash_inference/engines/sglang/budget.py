"""What SGLang leaves for its pools on each pipeline stage, and what it leaves outside them.

Its static share is a fraction of the memory that is free just before the weights load. The weights
and the pools come out of that share. Activations and graphs must fit in the rest.
"""

from collections.abc import Sequence
from itertools import cycle
from math import hypot
from typing import NamedTuple

from kvdash_inference.capacity.budget import Estimate, Measured
from kvdash_inference.capacity.result import Basis
from kvdash_inference.engines.sglang.backends import HOPPER, generation
from kvdash_inference.engines.sglang.config import SglangConfig
from kvdash_inference.engines.sglang.fraction import takes_images
from kvdash_inference.engines.sglang.weights import RankWeights, loaded_weights
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import GIB, MIB

# These follow "Load weight begin. avail mem" in public logs. The driver reserves by the card's
# multiprocessors, which its size stands in for.
_CONTEXT_BYTES, _LARGE_CONTEXT_BYTES, _CONTEXT_SHARE = 520 * MIB, 750 * MIB, 0.008
_LARGE_CARD_BYTES = 160 * GIB
# All-reduce buffers: for two ranks, and for each further one of a node.
_BUFFER_BYTES = {"nvlink": (750 * MIB, 130 * MIB), "xgmi": (GIB, 450 * MIB)}
_PCIE_BUFFER_BYTES = (200 * MIB, 30 * MIB)
# RCCL's grow with its channels and groups. A start on four MI300X had this much less free.
_RCCL_ERROR_BYTES = 6.6 * GIB
_IMAGE_CACHE_BYTES, _IMAGE_TRANSPORT_BYTES = 100 * MIB, GIB


class SglangBudget(NamedTuple):
    """One rank's memory."""

    layers: range
    basis: Basis
    cache: Estimate
    weights_bytes: int
    weights_basis: Basis
    host_weights_bytes: int
    overhead_bytes: int
    """What the fraction of the whole card promises, and neither weights nor pools get."""
    outside_bytes: int
    """What is free once the pools are allocated."""


def stage_budgets(config: SglangConfig, measured: Sequence[Measured] = ()) -> list[SglangBudget]:
    """`measured` has one entry for each stage, or one for all."""
    stages = zip(loaded_weights(config), cycle(measured or (Measured(),)))
    return [_budget(config, weights, known) for weights, known in stages]


def cache_bytes(config: SglangConfig, free_bytes: int, weights_bytes: int) -> int:
    """SGLang's own sum. It is negative where the weights overflow the static share."""
    return int(free_bytes * config.static_share) - weights_bytes - _image_bytes(config)


def _budget(config: SglangConfig, weights: RankWeights, measured: Measured) -> SglangBudget:
    settings, device = config.settings, config.device
    host_bytes = 0 if device.has_unified_memory else min(weights.movable_bytes, int(settings.cpu_offload_gb * GIB))
    if (weights_bytes := measured.weights_bytes) is None:
        weights_bytes = weights.total_bytes - host_bytes
    free_bytes = device.usable_bytes - _context_bytes(device) - _buffer_bytes(config)
    left_bytes = cache_bytes(config, free_bytes, weights_bytes)
    overhead_bytes = int(device.memory_bytes * settings.gpu_memory_utilization) - weights_bytes - left_bytes
    basis: Basis
    if settings.kv_cache_memory_bytes:
        basis, cache = "exact", Estimate.exactly(settings.kv_cache_memory_bytes)
    elif measured.kv_available_bytes is not None:
        basis, cache = "measured", Estimate.exactly(max(0, measured.kv_available_bytes))
    else:
        margin_bytes = _margin_bytes(config, weights_bytes)
        ends = left_bytes - margin_bytes, left_bytes, left_bytes + margin_bytes
        basis, cache = "estimated", Estimate(*(max(0, size_bytes) for size_bytes in ends))
    weights_basis: Basis = "exact" if measured.weights_bytes is None else "measured"
    pools_bytes = cache.likely_bytes if basis == "exact" else left_bytes
    outside_bytes = free_bytes - weights_bytes - pools_bytes
    return SglangBudget(
        weights.layers, basis, cache, weights_bytes, weights_basis, host_bytes, overhead_bytes, outside_bytes
    )


def _context_bytes(device: Device) -> int:
    """On unified memory, it is a part of what the host holds, which the device leaves out."""
    if device.has_unified_memory:
        return 0
    if device.memory_bytes > _LARGE_CARD_BYTES:
        return _LARGE_CONTEXT_BYTES
    return min(_CONTEXT_BYTES, int(device.memory_bytes * _CONTEXT_SHARE))


def _buffer_bytes(config: SglangConfig) -> int:
    device, ranks = config.device, config.parallelism.tensor * config.parallelism.pipeline
    if ranks == 1:
        return 0
    pair_bytes, rank_bytes = _BUFFER_BYTES.get(device.link or "", _PCIE_BUFFER_BYTES)
    return pair_bytes + (min(ranks, device.linked_devices, device.node_devices) - 2) * rank_bytes


def _image_bytes(config: SglangConfig) -> int:
    """Set aside for images' embeddings. For Qwen3-VL on Hopper, a pool that carries them instead."""
    if not (config.release.reserves_for_images and takes_images(config.shape, config.settings, config.options)):
        return 0
    is_tuned = config.shape.family.startswith("qwen3_vl") and generation(config.device) == HOPPER
    return _IMAGE_TRANSPORT_BYTES if is_tuned and config.release.tunes_qwen_vl else _IMAGE_CACHE_BYTES


def _margin_bytes(config: SglangConfig, weights_bytes: int) -> int:
    """Each term is a judged error of one part. They are independent, so they add in quadrature."""
    shape, device = config.shape, config.device
    errors = [
        250 * MIB,
        _context_bytes(device) * 0.6,
        device.memory_bytes * 0.03 * device.has_unified_memory,
        _RCCL_ERROR_BYTES if device.link == "xgmi" and _buffer_bytes(config) else _buffer_bytes(config) * 0.6,
        weights_bytes * (0.025 if shape.quantization or config.settings.quantization else 0.005),
    ]
    if takes_images(shape, config.settings, config.options):
        errors.append(_CONTEXT_BYTES)  # the process that prepares images may start CUDA too
    if not (config.is_share_given or config.release.is_first_major):
        errors.append(0.005 * device.memory_bytes)  # which models had prefill graphs changed often
    if not config.release.is_known:
        errors.append(0.03 * device.memory_bytes)
    return int(hypot(*errors))
