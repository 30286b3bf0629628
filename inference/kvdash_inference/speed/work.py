"""What a step asks of one rank, in bytes, operations and kernels. It is arithmetic on the shape.

The figures are summed over all pipeline stages, since a token passes through each in turn.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from math import inf
from typing import Literal, NamedTuple

from kvdash_inference.capacity.dtypes import DTYPE_BYTES
from kvdash_inference.capacity.layers import (
    Attention,
    CompressedAttention,
    Experts,
    LatentAttention,
    Layer,
    Mlp,
    StateMixer,
    TokenMixer,
)
from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.quantization import effective_quantization
from kvdash_inference.capacity.rounding import ceil_div
from kvdash_inference.capacity.shape import ModelShape, Quantization
from kvdash_inference.capacity.tensors import ExpertSplit, Tensor, layer_tensors
from kvdash_inference.capacity.weights import tensor_bytes

Format = Literal["plain", "float32", "fp8", "block_fp8", "mxfp4", "nvfp4", "packed"]
"""How a matrix is stored. A `packed` one is always unpacked to 16 bits to be multiplied."""

ACTIVATION_BYTES = 2
_STATE_BYTES = 4
_EIGHT_BIT_ACTIVATIONS = ("fp8", "fbgemm_fp8", "modelopt", "compressed-tensors")
# A norm reads a token and the residual, and writes both.
_NORM_PASSES = 4
# A token's copy for an expert is written and read on its way in, and again on its way out.
_ROUTING_PASSES = 4


class Matrices(NamedTuple):
    format: Format
    size_bytes: float
    operations: float
    """For one token that goes through all of them."""
    kernels: int


class AttentionSpan(NamedTuple):
    """Layers whose queries read the same tokens. Its figures are for one query and one token."""

    reach_tokens: float
    size_bytes: float
    decode_operations: float
    prefill_operations: float
    is_latent: bool = False


@dataclass
class StepWork:
    dense: list[Matrices] = field(default_factory=list)
    experts: list[Matrices] = field(default_factory=list)
    """All routed experts that the rank holds."""
    head: list[Matrices] = field(default_factory=list)
    spans: list[AttentionSpan] = field(default_factory=list)
    routing: Experts | None = None
    expert_shape: tuple[int, int] = (1, 1)
    """What the rank has of one expert: its width, and the size of its input."""
    activation_bytes: float = 0
    routed_bytes: float = 0
    """What a token moves between kernels: in the dense parts, and to and from its experts."""
    state_bytes: int = 0
    small_exchanges: int = 0
    """Further all-reduces of a few numbers, for norms over a width that the ranks divide."""
    kernels: Counter[str] = field(default_factory=Counter)
    """By the part of a layer that launches them."""
    side_kernels: int = 0
    """Of shared experts. The host launches them, and they run beside the routed ones."""
    parts: Counter[str] = field(default_factory=Counter)
    """How many of each part there are. Tensor-parallel ranks add up their results after each."""


# The kernels of each part beside its matrix products: norms, rotation, cache writes, routing.
_SMALL_KERNELS = {"attention": 5, "latent": 11, "state": 8, "mlp": 2, "experts": 6}
_SHARED_EXPERT_KERNELS = 5


@lru_cache(maxsize=2048)
def step_work(
    shape: ModelShape, parallelism: Parallelism, dtype: str, cache_dtype: str, quantization: str | None
) -> StepWork:
    """Callers share the result, and must not change it."""
    scheme, work = effective_quantization(shape, quantization), StepWork()
    skipped: dict[int, frozenset[str]] = {}
    for index, role in scheme.skipped_in_layers if scheme else ():
        skipped[index] = skipped.get(index, frozenset()) | {role}
    alike = Counter((place, skipped.get(index, frozenset())) for index, place in enumerate(shape.layer_order))
    split = ExpertSplit(parallelism.expert_ranks, parallelism.expert)
    for (place, roles), count in alike.items():
        layer = shape.distinct_layers[place]
        for tensor in layer_tensors(layer, shape.hidden_size, parallelism.tensor, split):
            if tensor.role != "plain" and tensor.elements:
                _add_matrix(work, tensor, count, dtype, None if tensor.role in roles else scheme)
        _add_parts(work, layer, count, shape.hidden_size, parallelism)
        if isinstance(layer.mixer, TokenMixer):
            work.spans += _spans(layer.mixer, count, parallelism, _cache_element_bytes(cache_dtype))
    head = Tensor("head", ceil_div(shape.vocab_size, parallelism.tensor), shape.hidden_size)
    _add_matrix(work, head, 1, dtype, scheme)
    return work


def _cache_element_bytes(cache_dtype: str) -> float:
    """The formats that are no plain type have eight bits, or about four with their scales."""
    return DTYPE_BYTES.get(cache_dtype) or (1 if "8" in cache_dtype else 0.55)


def _add_matrix(work: StepWork, tensor: Tensor, count: int, dtype: str, scheme: Quantization | None) -> None:
    size_bytes = count * tensor_bytes([tensor], dtype, scheme)
    kernels = 0 if tensor.role == "shared" else count
    matrices = Matrices(_format(tensor, dtype, scheme), size_bytes, 2 * count * tensor.elements, kernels)
    {"experts": work.experts, "head": work.head}.get(tensor.role, work.dense).append(matrices)


def _format(tensor: Tensor, dtype: str, scheme: Quantization | None) -> Format:
    if scheme is None or tensor.role in scheme.skipped:
        return "float32" if tensor.float32 or dtype == "float32" else "plain"
    if tensor.role in scheme.in_eight_bits:
        return "fp8"
    if scheme.bits == 8 and scheme.method in _EIGHT_BIT_ACTIVATIONS:
        return "block_fp8" if scheme.group_columns else "fp8"
    if (scheme.bits, scheme.scale_bits) == (4, 8) and scheme.method != "bitsandbytes":
        return "nvfp4" if scheme.group_columns == 16 else "mxfp4"
    return "packed"


def _add_parts(work: StepWork, layer: Layer, count: int, hidden: int, parallelism: Parallelism) -> None:
    tp, mixer, part = parallelism.tensor, layer.mixer, layer.feed_forward
    names, elements = [], 0
    if isinstance(mixer, StateMixer):
        names.append("state")
        work.state_bytes += count * _STATE_BYTES * (mixer.conv_elements(tp) + mixer.recurrent_elements(tp))
    elif mixer:
        names.append("attention" if isinstance(mixer, Attention) else "latent")
    if isinstance(mixer, Attention) and mixer.qk_norm != "none":
        elements += 2 * (mixer.heads // tp + mixer.rank_kv_heads(tp)) * mixer.head_dim
        work.kernels["attention"] += 2 * count
        work.small_exchanges += count * (mixer.qk_norm == "width")
    work.kernels["mlp"] += count * max(0, layer.norm_vectors - 2)
    if isinstance(part, Mlp):
        names.append("mlp")
        elements += 2 * (2 + part.gated) * part.width // tp
    elif part:
        names.append("experts")
        elements += 2 * (2 + part.gated) * part.shared_width // tp
        work.routing = part
        work.side_kernels += count * _SHARED_EXPERT_KERNELS * bool(part.shared_width)
        width = ExpertSplit(parallelism.expert_ranks, parallelism.expert).width(part)
        work.expert_shape = max(1, width), part.latent_width or hidden
        copies = part.active / (parallelism.expert_ranks if parallelism.expert else 1)
        inner = (2 + part.gated) * part.active * part.width / parallelism.expert_ranks
        routed = _ROUTING_PASSES * copies * (part.latent_width or hidden) + 2 * inner
        work.routed_bytes += count * ACTIVATION_BYTES * routed
    work.activation_bytes += count * ACTIVATION_BYTES * (elements + len(names) * _NORM_PASSES * hidden)
    for name in names:
        work.parts[name] += count
        work.kernels[name] += count * _SMALL_KERNELS[name]


def _spans(mixer: TokenMixer, count: int, parallelism: Parallelism, element_bytes: float) -> Iterator[AttentionSpan]:
    heads = count * mixer.heads // parallelism.tensor
    size_bytes = count * mixer.token_elements(parallelism.tensor) * element_bytes / parallelism.context
    ratio = 1
    match mixer:
        case Attention():
            operations = 2 * heads * (mixer.head_dim + (mixer.value_dim or mixer.head_dim))
            # A query of a chunked layer is on average in the middle of its chunk.
            window = mixer.window_tokens / (2 if mixer.kind == "chunked" else 1)
            yield AttentionSpan(window or mixer.top_tokens or inf, size_bytes, operations, operations)
        case LatentAttention():
            # Decoding attends to the latent itself. So does a prefill, if it is sparse.
            absorbed = 2 * heads * (2 * mixer.kv_rank + mixer.rope_dim)
            expanded = 2 * heads * (mixer.nope_dim + mixer.rope_dim + mixer.value_dim)
            yield AttentionSpan(
                mixer.top_tokens or inf, size_bytes, absorbed, absorbed if mixer.top_tokens else expanded, True
            )
        case CompressedAttention():
            operations = 4 * heads * mixer.head_dim
            yield AttentionSpan(mixer.window_tokens, size_bytes, operations, operations)
            if ratio := mixer.ratio:
                yield AttentionSpan(
                    ratio * mixer.top_tokens or inf, size_bytes / ratio, operations / ratio, operations / ratio
                )
    if indexer := mixer.indexer:
        # Its keys have eight bits, which multiply twice as fast, and every rank scores all of them.
        key_bytes = count * indexer.head_dim / ratio
        yield AttentionSpan(inf, key_bytes, indexer.heads * key_bytes, indexer.heads * key_bytes)
