"""The operations that a model is a list of.

They work on two [tokens, hidden] tensors. `Embed` fills `hidden`. A sublayer (attention, MLP,
experts, a recurrent step) reads `norm(hidden)` and writes `update`, which `Add` folds back. Head
counts are those of this rank.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from kvdash_kernels.paging import Pool, Region
from kvdash_kernels.weights import Concatenated, Convolution, Feedforward, Linear, Norm, Rotary, Router


@dataclass(frozen=True, eq=False)
class Embed:
    """Row `token - first_token` of the table, or zeros where another rank holds it."""

    table: Linear
    scale: float = 1.0
    first_token: int = 0


@dataclass(frozen=True, eq=False)
class PagedAttention:
    """Causal attention over the last `window_tokens` (itself included), or over all.

    `qkv` gives [q | k | v], followed when `gated` by a sigmoid gate as wide as q. Norms come before
    the rotation. The cache takes `entry_numbers` for each token and KV head.
    """

    norm: Norm
    qkv: Linear | Concatenated
    out: Linear
    cache: Region
    heads: int
    kv_heads: int
    head_dim: int
    scale: float
    rotary: Rotary | None = None
    q_norm: Norm | None = None
    k_norm: Norm | None = None
    window_tokens: int | None = None
    soft_cap: float | None = None
    gated: bool = False

    @property
    def entry_numbers(self) -> int:
        return 2 * self.head_dim


@dataclass(frozen=True, eq=False)
class MlaAttention:
    """MLA on the cached latent, which is one KV head of `entry_numbers`.

    `down` gives [q | latent | rope key]. That q is [heads, nope + rope], or becomes so through
    `q_norm` and `q_up`. `key_up` is a stack [heads, rank, nope] and `value_up` a stack [heads,
    value, rank].
    """

    norm: Norm
    down: Linear | Concatenated
    latent_norm: Norm
    key_up: Linear
    value_up: Linear
    out: Linear
    cache: Region
    heads: int
    scale: float
    rotary: Rotary
    q_norm: Norm | None = None
    q_up: Linear | None = None
    kv_heads: ClassVar[int] = 1
    window_tokens: ClassVar[None] = None
    soft_cap: ClassVar[None] = None

    @property
    def rope_dim(self) -> int:
        return 2 * len(self.rotary.frequencies)

    @property
    def entry_numbers(self) -> int:
        return self.key_up.outputs + self.rope_dim


@dataclass(frozen=True, eq=False)
class FusedMlp:
    norm: Norm
    feedforward: Feedforward


@dataclass(frozen=True, eq=False)
class FusedMoe:
    """`experts` has stacks with no biases. `shared` is added, times `sigmoid(shared_gate(x))`."""

    norm: Norm
    router: Router
    experts: Feedforward
    shared: Feedforward | None = None
    shared_gate: Linear | None = None


@dataclass(frozen=True, eq=False)
class Mamba2Mixer:
    """`into` gives [z | x | B | C | dt], and x, B and C are convolved.

    `out_norm` acts on each group of `y * silu(z)`. `decay` is `-exp(A_log)` and `skip` is D, one a
    head. The states take `(taps - 1) * channels` and `heads * head_dim * state_dim` numbers. Where
    ranks share a group, `average_ranks` replaces the norm's float32 [tokens, groups] mean squares
    by their mean over those ranks, in place.
    """

    norm: Norm
    into: Linear
    convolution: Convolution
    decay: Tensor
    dt_bias: Tensor
    skip: Tensor
    out_norm: Norm
    out: Linear
    convolution_state: Region
    scan_state: Region
    heads: int
    head_dim: int
    groups: int
    state_dim: int
    dt_limits: tuple[float, float] = (0.0, math.inf)
    average_ranks: Callable[[Tensor], object] | None = None


@dataclass(frozen=True, eq=False)
class GatedDeltaNet:
    """The gated delta rule. `into` gives [z | q | k | v | b | a], and q, k and v are convolved.

    `decay` is `-exp(A_log)`, one a value head. `out_norm` acts on each head, before the gate
    `silu(z)`. The states take `(taps - 1) * channels` and `heads * key_dim * head_dim` numbers.
    """

    norm: Norm
    into: Linear | Concatenated
    convolution: Convolution
    decay: Tensor
    dt_bias: Tensor
    out_norm: Norm
    out: Linear
    convolution_state: Region
    scan_state: Region
    heads: int
    head_dim: int
    key_heads: int
    key_dim: int


@dataclass(frozen=True, eq=False)
class Add:
    """`hidden += scale * norm(update)`."""

    norm: Norm | None = None
    scale: float = 1.0


@dataclass(frozen=True, eq=False)
class Logits:
    """`scale * head(norm(hidden))` for the `logit_rows`, then the soft cap. It ends a program."""

    norm: Norm
    head: Linear
    scale: float = 1.0
    soft_cap: float | None = None


@dataclass(frozen=True, eq=False)
class Callback:
    """Runs `function(hidden, update)`, which may change both: an all-reduce, a send, a weight copy.

    Both are contiguous, in a dtype of the back end's choice. `update` has a meaning only between a
    sublayer and its `Add`. A program is recorded as a CUDA graph only if all its calls are
    `capturable`.
    """

    function: Callable[[Tensor, Tensor], object]
    capturable: bool = False


AnyAttention = PagedAttention | MlaAttention
Recurrent = Mamba2Mixer | GatedDeltaNet
Sublayer = AnyAttention | Recurrent | FusedMlp | FusedMoe
Op = Embed | Sublayer | Add | Logits | Callback


def state_blocks(model: Sequence[Op], pool: Pool) -> int:
    """How many of a request's blocks it takes to reach the end of the last recurrent state."""
    ends_bytes = [0]
    for op in model:
        if isinstance(op, Recurrent):
            key_dim = op.state_dim if isinstance(op, Mamba2Mixer) else op.key_dim
            sizes = op.convolution.weight[1:].numel(), op.out.inputs * key_dim
            for region, size in zip((op.convolution_state, op.scan_state), sizes, strict=True):
                ends_bytes.append(region.offset_bytes + size * region.dtype.itemsize)
    return -(-max(ends_bytes) // pool.blocks.shape[1])
