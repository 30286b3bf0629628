"""How far a flag that a check does not count could move a device's memory.

The bounds are allowances, meant to be wider than any real start would show.
"""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

from kvdash_inference.capacity.layers import Experts
from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.quantization import effective_quantization
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.capacity.rounding import ceil_div, round_up
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.hardware.units import GIB

_REPACKED_SCALES_SHARE = 0.03


class Bounds(NamedTuple):
    """As in `Uncounted`."""

    takes_bytes: float
    frees_bytes: float
    changes_need: bool = False


Bound = Callable[[ModelShape, CheckResult], Bounds]


class Effect(NamedTuple):
    purpose: str
    bound: Bound
    applies: Callable[[ModelShape, CheckResult], object] = lambda shape, result: True
    """A flag for experts, for example, does nothing to a dense model."""


def has_experts(shape: ModelShape, result: CheckResult) -> bool:
    return shape.has_experts


def has_state(shape: ModelShape, result: CheckResult) -> bool:
    return shape.has_state


def has_windows(shape: ModelShape, result: CheckResult) -> bool:
    return bool(shape.window_tokens)


def is_multimodal(shape: ModelShape, result: CheckResult) -> bool:
    return bool(shape.tower)


def on_several_devices(shape: ModelShape, result: CheckResult) -> bool:
    return result.parallelism.ranks > 1


def buffers(shape: ModelShape, result: CheckResult) -> Bounds:
    """It adds buffers: at most as much as the activations and overhead, or 1 GiB."""
    return Bounds(max(_working_bytes(result), GIB), 0)


def working_memory(shape: ModelShape, result: CheckResult) -> Bounds:
    """It may double the activations and overhead, or do away with them."""
    return buffers(shape, result)._replace(frees_bytes=_working_bytes(result))


def kernels(shape: ModelShape, result: CheckResult) -> Bounds:
    """Working memory, and quantised weights that are repacked and padded."""
    takes_bytes, frees_bytes, _ = working_memory(shape, result)
    return Bounds(takes_bytes + padding_bytes(shape, result), frees_bytes)


def padding_bytes(shape: ModelShape, result: CheckResult) -> int:
    if (scheme := effective_quantization(shape, result.settings.get("quantization"))) is None:
        return 0
    share = _REPACKED_SCALES_SHARE + _padding_share(shape, result.parallelism, scheme.bits)
    return int(share * result.weights_bytes)


def less_memory(shape: ModelShape, result: CheckResult) -> Bounds:
    """It may free all the weights, for the price of buffers."""
    return buffers(shape, result)._replace(frees_bytes=inf)


def more_memory(shape: ModelShape, result: CheckResult) -> Bounds:
    return Bounds(inf, 0)


def any_memory(shape: ModelShape, result: CheckResult) -> Bounds:
    return Bounds(inf, inf)


def anything(shape: ModelShape, result: CheckResult) -> Bounds:
    return Bounds(inf, inf, changes_need=True)


UNCLASSED = Effect("a flag that it does not know", anything)


def _padding_share(shape: ModelShape, parallelism: Parallelism, bits: int) -> float:
    """Kernels pad both sides of a rank's part of an expert to their tiles, which hold 128 bytes."""
    tile = 128 * 8 // bits
    ranks = 1 if parallelism.expert else parallelism.expert_ranks
    parts = (layer.feed_forward for layer in shape.distinct_layers)
    widths = [ceil_div(part.width, ranks) for part in parts if isinstance(part, Experts)]
    padded = max((round_up(width, tile) / width for width in widths), default=1)
    return padded * round_up(shape.hidden_size, tile) / shape.hidden_size - 1


def _working_bytes(result: CheckResult) -> int:
    return result.memory.activation_bytes + result.memory.overhead_bytes
