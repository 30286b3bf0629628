"""The parts of operations. Matrices come from `Backend.pack`; other tensors are float32."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Literal, TypeVar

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
class QuantisedLinear(Linear):
    """Each weight is `scale * (code - zero)`, with a scale and a zero point for `group_size` columns.

    `Backend.repack` takes the codes as int8 or E4M3 [..., outputs, columns], and the scales and the
    int8 zero points as [..., outputs, groups]. Column `c` multiplies input `order[..., c]`, or input
    `c` where there is no order.
    """

    scales: Tensor
    zeros: Tensor | None
    order: Tensor | None
    bits: int
    group_size: int
    """A multiple of 16, which divides `columns`."""
    columns: int

    @property
    def is_fp8(self) -> bool:
        return self.weight.is_floating_point()

    @property
    def midpoint(self) -> int:
        return 1 << self.bits - 1

    def unsigned_codes(self) -> Tensor:
        return self.weight.view(torch.uint8) + self.midpoint


@dataclass(frozen=True, eq=False)
class Concatenated:
    """Matrices whose outputs follow one another, but which are stored too differently to be one."""

    parts: tuple[Linear, ...]

    @property
    def outputs(self) -> int:
        return sum(part.outputs for part in self.parts)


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


def matrix_tensors(linear: Linear) -> dict[str, Tensor]:
    """By field, all but the bias."""
    return {name: held for name, held in vars(linear).items() if isinstance(held, Tensor) and name != "bias"}


def stack_matrices(matrices: Sequence[Linear]) -> Linear:
    """Matrices of one format and without biases, which no back end has laid out yet."""
    names = matrix_tensors(matrices[0])
    stacks: dict[str, Any] = {name: torch.stack([getattr(each, name) for each in matrices]) for name in names}
    return replace(matrices[0], **stacks)


def map_matrices(part: T, change: Callable[[Tensor], Tensor]) -> T:
    """An operation with each matrix's tensors replaced, say by a staging buffer's."""
    if isinstance(part, Linear):
        moved: dict[str, Any] = {name: change(held) for name, held in matrix_tensors(part).items()}
        return replace(part, **moved)
    if isinstance(part, Concatenated):
        return replace(part, parts=tuple(map_matrices(each, change) for each in part.parts))
    if not is_dataclass(part) or isinstance(part, type | Rotary):
        return part
    changed = {each.name: map_matrices(getattr(part, each.name), change) for each in fields(part)}
    return replace(part, **changed)
