"""The tensors that one tensor-parallel rank holds of a layer."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from kvdash_inference.capacity.layers import (
    Attention,
    CompressedAttention,
    DeltaNet,
    Experts,
    Indexer,
    LatentAttention,
    Layer,
    Mamba1,
    Mamba2,
    Mlp,
    ShortConv,
)
from kvdash_inference.capacity.rounding import ceil_div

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
    module: str = ""
    """A projection's usual name in a model, by which LoRA adapters pick it."""

    @property
    def elements(self) -> int:
        return self.rows * self.columns * self.copies


class ExpertSplit(NamedTuple):
    """How a layer's routed experts are divided."""

    ranks: int
    is_whole: bool = False
    """Whether each rank gets some of the experts, instead of a slice of every one."""
    redundant: int = 0
    """Further copies of the busiest experts."""
    copies_shared: bool = False
    """Whether every rank holds the whole shared expert."""

    def count(self, part: Experts) -> int:
        """On the rank that has the most."""
        return ceil_div(part.count + self.redundant, self.ranks) if self.is_whole else part.count

    def width(self, part: Experts) -> int:
        return part.width if self.is_whole else part.width // self.ranks


def layer_tensors(layer: Layer, hidden: int, tp: int, experts: ExpertSplit | None = None) -> Iterator[Tensor]:
    """By default the experts are cut as any other matrix is."""
    yield Tensor("plain", layer.norm_vectors * hidden)
    yield Tensor("plain", layer.other_float32, float32=True)
    if layer.starts_mtp_head:
        # The projection, a norm for each of its two inputs, and the head's final norm.
        yield Tensor("plain", 2 * hidden + 3, hidden)
    if layer.side_width:
        yield Tensor("plain", 2 * layer.side_width + 1, hidden)
    match mixer := layer.mixer:
        case Attention():
            yield from _attention(mixer, hidden, tp)
        case LatentAttention():
            yield from _latent_attention(mixer, hidden, tp)
        case CompressedAttention():
            yield from _compressed_attention(mixer, hidden, tp)
        case DeltaNet() if mixer.decay_rank:
            yield from _kimi_delta_attention(mixer, hidden, tp)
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
            yield from _experts(part, hidden, tp, experts or ExpertSplit(tp))


def _attention(mixer: Attention, hidden: int, tp: int) -> Iterator[Tensor]:
    has_keys = not mixer.borrows_cache
    queries = mixer.heads // tp * mixer.head_dim
    keys = has_keys * mixer.rank_kv_heads(tp) * mixer.head_dim
    value_dim = mixer.value_dim or mixer.head_dim
    values = 0 if mixer.keys_are_values else has_keys * mixer.rank_kv_heads(tp) * value_dim
    projected = queries * (2 if mixer.gated else 1) + keys + values
    norms = {"none": 0, "head": (1 + has_keys) * mixer.head_dim, "width": queries + keys}
    yield Tensor("attention", projected, hidden, module="qkv_proj")
    yield Tensor("attention", hidden, mixer.heads // tp * value_dim, module="o_proj")
    if indexer := mixer.indexer:
        yield Tensor("attention", (max(1, indexer.heads // tp) + 1) * indexer.head_dim, hidden)
        yield Tensor("plain", 2 * indexer.head_dim)
    biases = mixer.qkv_bias * projected + mixer.out_bias * hidden
    yield Tensor("plain", norms[mixer.qk_norm] + biases + mixer.sinks * mixer.heads // tp)


def _latent_attention(mixer: LatentAttention, hidden: int, tp: int) -> Iterator[Tensor]:
    heads = mixer.heads // tp
    yield Tensor("attention", mixer.q_rank + mixer.kv_rank + mixer.rope_dim, hidden, module="fused_qkv_a_proj")
    queries = heads * (mixer.nope_dim + mixer.rope_dim)
    yield Tensor("attention", queries, mixer.q_rank or hidden, module="q_b_proj" if mixer.q_rank else "q_proj")
    yield Tensor("expansion", heads * (mixer.nope_dim + mixer.value_dim), mixer.kv_rank, module="kv_b_proj")
    yield Tensor("attention", hidden, heads * mixer.value_dim, module="o_proj")
    yield Tensor("plain", mixer.q_rank + mixer.kv_rank)
    if mixer.gated:
        yield Tensor("attention", heads * mixer.value_dim, hidden)
    if indexer := mixer.indexer:
        yield from _index_queries(indexer, mixer.q_rank or hidden, hidden)
        yield Tensor("attention", indexer.head_dim, hidden)
        yield Tensor("plain", 2 * indexer.head_dim, float32=True)


def _compressed_attention(mixer: CompressedAttention, hidden: int, tp: int) -> Iterator[Tensor]:
    outputs = mixer.out_groups * mixer.out_rank // tp
    yield Tensor("attention", mixer.q_rank + mixer.head_dim, hidden, module="fused_wqa_wkv")
    yield Tensor("attention", mixer.heads // tp * mixer.head_dim, mixer.q_rank, module="wq_b")
    yield Tensor("attention", outputs, mixer.heads * mixer.head_dim // mixer.out_groups, module="wo_a")
    yield Tensor("attention", hidden, outputs, module="wo_b")
    yield Tensor("plain", mixer.q_rank + mixer.head_dim + mixer.heads)
    for dim in mixer.compressed_dims:
        # A compressor projects to entries and their weights, and has a bias for each position.
        yield Tensor("plain", 2 * mixer.overlap * dim * hidden + dim)
        yield Tensor("plain", mixer.ratio, mixer.overlap * dim, float32=True)
    if mixer.indexer:
        yield from _index_queries(mixer.indexer, mixer.q_rank, hidden)


def _index_queries(indexer: Indexer, q_rank: int, hidden: int) -> Iterator[Tensor]:
    """DeepSeek's indexer is whole on every rank, since all of them must pick the same tokens."""
    yield Tensor("attention", indexer.heads * indexer.head_dim, q_rank)
    yield Tensor("plain", indexer.heads, hidden)


def _mamba2(mixer: Mamba2, hidden: int, tp: int) -> Iterator[Tensor]:
    heads, channels = mixer.heads // tp, mixer.conv_channels(tp)
    inner = heads * mixer.head_dim
    yield Tensor("state", inner + channels + heads, hidden, module="in_proj")
    yield Tensor("state", hidden, inner, module="out_proj")
    yield Tensor("plain", channels * (mixer.conv_kernel + mixer.conv_bias) + inner + 2 * heads)
    yield Tensor("plain", heads, float32=True)


def _mamba1(mixer: Mamba1, hidden: int, tp: int) -> Iterator[Tensor]:
    inner, selection = mixer.width // tp, mixer.step_rank + 2 * mixer.state_dim
    yield Tensor("state", 2 * inner, hidden, module="in_proj")
    yield Tensor("state", hidden, inner, module="out_proj")
    per_channel = selection + mixer.step_rank + mixer.conv_kernel + mixer.conv_bias + 2
    yield Tensor("plain", inner * per_channel + selection)
    yield Tensor("plain", inner, mixer.state_dim, float32=True)


def _delta_net(mixer: DeltaNet, hidden: int, tp: int) -> Iterator[Tensor]:
    heads, channels = mixer.value_heads // tp, mixer.conv_channels(tp)
    inner = heads * mixer.value_dim
    yield Tensor("state", channels + inner + 2 * heads, hidden, module="in_proj_qkvz")
    yield Tensor("state", hidden, inner, module="out_proj")
    yield Tensor("plain", channels * mixer.conv_kernel + heads + mixer.value_dim)
    yield Tensor("plain", heads, float32=True)


def _kimi_delta_attention(mixer: DeltaNet, hidden: int, tp: int) -> Iterator[Tensor]:
    """Checkpoints call it `self_attn`, and quantise it as they do attention."""
    heads, channels = mixer.value_heads // tp, mixer.conv_channels(tp)
    inner = heads * mixer.value_dim
    projected = channels + heads + mixer.decay_rank + (mixer.gate_rank or inner)
    yield Tensor("attention", projected, hidden, module="in_proj_qkvgfab")
    yield Tensor("attention", inner, mixer.decay_rank + mixer.gate_rank, module="f_b_proj")
    yield Tensor("attention", hidden, inner, module="o_proj")
    yield Tensor("plain", mixer.value_dim)
    yield Tensor("plain", channels * mixer.conv_kernel + inner + heads, float32=True)


def _short_conv(mixer: ShortConv, hidden: int, tp: int) -> Iterator[Tensor]:
    inner = mixer.width // tp
    yield Tensor("state", 3 * inner, hidden, module="in_proj")
    yield Tensor("state", hidden, inner, module="out_proj")
    yield Tensor("plain", inner * mixer.conv_kernel + mixer.bias * (4 * inner + hidden))


def _mlp(role: Role, part: Mlp, hidden: int, tp: int, copies: int = 1) -> Iterator[Tensor]:
    inner = part.width // tp
    raised = inner * (2 if part.gated else 1)
    yield Tensor(role, raised, hidden, copies, module="gate_up_proj" if part.gated else "up_proj")
    yield Tensor(role, hidden, inner, copies, module="down_proj")
    yield Tensor("plain", part.bias * (raised + hidden), copies=copies)


def _experts(part: Experts, hidden: int, tp: int, split: ExpertSplit) -> Iterator[Tensor]:
    expert = Mlp(split.width(part), part.gated, part.bias)
    yield from _mlp("experts", expert, part.latent_width or hidden, 1, split.count(part))
    if part.shared_width:
        yield from _mlp("shared", Mlp(part.shared_width, part.gated), hidden, 1 if split.copies_shared else tp)
    yield Tensor("router", part.count, hidden, float32=part.float32_router, module="gate")
    yield Tensor("router", int(part.shared_gate), hidden)
    yield Tensor("plain", 2 * part.latent_width * hidden + part.bias * part.count)
    yield Tensor("plain", part.score_bias * part.count, float32=True)
