"""The parts of operations. Matrices come from `Backend.pack`; other tensors are float32."""

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Literal, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")
Activation = Literal["silu", "gelu_tanh", "relu2"]


@dataclass(frozen=True, eq=False)
class Linear:
    """A matrix or a stack, in its back end's layout. With int8, `scales` has one per output."""

    weight: Tensor
    scales: Tensor | None
    bias: Tensor | None
    inputs: int
    outputs: int


@dataclass(frozen=True, eq=False)
class Norm:
    """RMS norm. A family that scales by `1 + weight` adds the one when it loads."""

    weight: Tensor
    eps: float


@dataclass(frozen=True, eq=False)
class Rotary:
    """Rotates the first `2 * len(frequencies)` numbers of a head. `scale` multiplies cos and sin.

    A number's partner is half that span away, or its neighbour when `interleaved`. Layers should
    share one object, because angles are computed once a step for each.
    """

    frequencies: Tensor
    scale: float = 1.0
    interleaved: bool = False


@dataclass(frozen=True, eq=False)
class Feedforward:
    """`down(activation(gate(x)) * up(x))`, or `down(activation(up(x)))` without a gate."""

    up: Linear
    down: Linear
    gate: Linear | None = None
    activation: Activation = "silu"


@dataclass(frozen=True, eq=False)
class Router:
    """Picks `top_k` experts a token by score plus `bias`, and weights them by score alone.

    With `groups`, only the best `top_groups` compete. A group is worth its best expert under
    softmax scoring (DeepSeek V2) and its best two under sigmoid scoring (DeepSeek V3).
    """

    logits: Linear
    top_k: int
    scoring: Literal["softmax", "sigmoid"] = "softmax"
    normalise: bool = False
    scale: float = 1.0
    bias: Tensor | None = None
    groups: int = 1
    top_groups: int = 1


@dataclass(frozen=True, eq=False)
class Convolution:
    """A causal depthwise convolution, then SiLU. `weight` is [taps, channels], newest last."""

    weight: Tensor
    bias: Tensor | None = None


def quantise(weight: Tensor) -> tuple[Tensor, Tensor]:
    """[..., outputs, inputs] as symmetric int8, and a float32 scale for each output."""
    weight = weight.float()
    scales = weight.abs().amax(-1).clamp_min(torch.finfo(torch.float32).tiny) / 127
    return (weight / scales[..., None]).round_().to(torch.int8), scales


def map_matrices(part: T, change: Callable[[Tensor], Tensor]) -> T:
    """An operation with each matrix's weight and scales replaced, say by a staging buffer's."""
    if isinstance(part, Linear):
        weight, scales = change(part.weight), part.scales
        return replace(part, weight=weight, scales=None if scales is None else change(scales))
    if not is_dataclass(part) or isinstance(part, type | Rotary):
        return part
    changed = {each.name: map_matrices(getattr(part, each.name), change) for each in fields(part)}
    return replace(part, **changed)
