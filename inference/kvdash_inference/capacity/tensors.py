"""The tensors that one tensor-parallel rank holds of a layer."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from kvdash_inference.capacity.layers import (
    Attention,
    DeltaNet,
    Experts,
    LatentAttention,
    Layer,
    Mamba1,
    Mamba2,
    Mlp,
    ShortConv,
)

Role = Literal["attention", "expansion", "state", "mlp", "experts", "shared", "router", "head", "plain"]
"""What a matrix is for, which decides whether it is quantised. A `plain` tensor never is.

`expansion` is the matrix from which latent attention makes keys and values.
"""


class Tensor(NamedTuple):
    role: Role
    rows: int
    columns: int = 1
    copies: int = 1
    float32: bool = False

    @property
    def elements(self) -> int:
        return self.rows * self.columns * self.copies


def layer_tensors(layer: Layer, hidden: int, tp: int) -> Iterator[Tensor]:
    yield Tensor("plain", layer.norm_vectors * hidden)
    if layer.side_width:
        yield Tensor("plain", 2 * layer.side_width + 1, hidden)
    match mixer := layer.mixer:
        case Attention():
            yield from _attention(mixer, hidden, tp)
        case LatentAttention():
            yield from _latent_attention(mixer, hidden, tp)
        case Mamba2():
            yield from _mamba2(mixer, hidden, tp)
        case Mamba1():
            yield from _mamba1(mixer, hidden, tp)
        case DeltaNet():
            yield from _delta_net(mixer, hidden, tp)
        case ShortConv():
            yield from _short_conv(mixer, hidden, tp)
    match part := layer.feed_forward:
        case Mlp():
            yield from _mlp("mlp", part, hidden, tp)
        case Experts():
            yield from _experts(part, hidden, tp)


def _attention(mixer: Attention, hidden: int, tp: int) -> Iterator[Tensor]:
    has_keys = not mixer.borrows_cache
    queries = mixer.heads // tp * mixer.head_dim
    keys = has_keys * mixer.rank_kv_heads(tp) * mixer.head_dim
    projected = queries * (2 if mixer.gated else 1) + keys * (1 if mixer.keys_are_values else 2)
    norms = {"none": 0, "head": (1 + has_keys) * mixer.head_dim, "width": queries + keys}
    yield Tensor("attention", projected, hidden)
    yield Tensor("attention", hidden, queries)
    biases = mixer.qkv_bias * projected + mixer.out_bias * hidden
    yield Tensor("plain", norms[mixer.qk_norm] + biases + mixer.sinks * mixer.heads // tp)


def _latent_attention(mixer: LatentAttention, hidden: int, tp: int) -> Iterator[Tensor]:
    heads = mixer.heads // tp
    yield Tensor("attention", mixer.q_rank + mixer.kv_rank + mixer.rope_dim, hidden)
    yield Tensor("attention", heads * (mixer.nope_dim + mixer.rope_dim), mixer.q_rank or hidden)
    yield Tensor("expansion", heads * (mixer.nope_dim + mixer.value_dim), mixer.kv_rank)
    yield Tensor("attention", hidden, heads * mixer.value_dim)
    yield Tensor("plain", mixer.q_rank + mixer.kv_rank)


def _mamba2(mixer: Mamba2, hidden: int, tp: int) -> Iterator[Tensor]:
    heads, channels = mixer.heads // tp, mixer.conv_channels(tp)
    inner = heads * mixer.head_dim
    yield Tensor("state", inner + channels + heads, hidden)
    yield Tensor("state", hidden, inner)
    yield Tensor("plain", channels * (mixer.conv_kernel + mixer.conv_bias) + inner + 2 * heads)
    yield Tensor("plain", heads, float32=True)


def _mamba1(mixer: Mamba1, hidden: int, tp: int) -> Iterator[Tensor]:
    inner, selection = mixer.width // tp, mixer.step_rank + 2 * mixer.state_dim
    yield Tensor("state", 2 * inner, hidden)
    yield Tensor("state", hidden, inner)
    per_channel = selection + mixer.step_rank + mixer.conv_kernel + mixer.conv_bias + 2
    yield Tensor("plain", inner * per_channel + selection)
    yield Tensor("plain", inner, mixer.state_dim, float32=True)


def _delta_net(mixer: DeltaNet, hidden: int, tp: int) -> Iterator[Tensor]:
    heads, channels = mixer.value_heads // tp, mixer.conv_channels(tp)
    inner = heads * mixer.value_dim
    yield Tensor("state", channels + inner + 2 * heads, hidden)
    yield Tensor("state", hidden, inner)
    yield Tensor("plain", channels * mixer.conv_kernel + heads + mixer.value_dim)
    yield Tensor("plain", heads, float32=True)


def _short_conv(mixer: ShortConv, hidden: int, tp: int) -> Iterator[Tensor]:
    inner = mixer.width // tp
    yield Tensor("state", 3 * inner, hidden)
    yield Tensor("state", hidden, inner)
    yield Tensor("plain", inner * mixer.conv_kernel + mixer.bias * (4 * inner + hidden))


def _mlp(role: Role, part: Mlp, hidden: int, tp: int, copies: int = 1) -> Iterator[Tensor]:
    inner = part.width // tp
    raised = inner * (2 if part.gated else 1)
    yield Tensor(role, raised, hidden, copies)
    yield Tensor(role, hidden, inner, copies)
    yield Tensor("plain", part.bias * (raised + hidden), copies=copies)


def _experts(part: Experts, hidden: int, tp: int) -> Iterator[Tensor]:
    expert = Mlp(part.width, part.gated, part.bias)
    yield from _mlp("experts", expert, part.latent_width or hidden, tp, part.count)
    if part.shared_width:
        yield from _mlp("shared", Mlp(part.shared_width, part.gated), hidden, tp)
    yield Tensor("router", part.count, hidden, float32=part.float32_router)
    yield Tensor("router", int(part.shared_gate), hidden)
    yield Tensor("plain", 2 * part.latent_width * hidden + part.bias * part.count)
    yield Tensor("plain", part.score_bias * part.count, float32=True)
