"""How far a flag that a check does not count could move a device's memory.

The bounds are allowances, meant to be wider than any real start would show.
"""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.hardware.units import GIB

# Kernels pad a quantised matrix to their tiles. The worst known is gpt-oss: 2,880 to 3,072 on both sides.
_PADDING_SHARE = 0.15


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
    """Working memory, and the padding of quantised weights."""
    takes_bytes, frees_bytes, _ = working_memory(shape, result)
    return Bounds(takes_bytes + padding_bytes(shape, result), frees_bytes)


def padding_bytes(shape: ModelShape, result: CheckResult) -> int:
    is_quantised = shape.quantization or result.settings.get("quantization")
    return int(_PADDING_SHARE * result.weights_bytes) if is_quantised else 0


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


def _working_bytes(result: CheckResult) -> int:
    return result.memory.activation_bytes + result.memory.overhead_bytes
