"""The bytes of weights on each rank: from the checkpoint's headers if read, else from the shape."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from kvdash_inference.capacity.dtypes import DTYPE_BYTES
from kvdash_inference.capacity.layers import Attention, Layer
from kvdash_inference.capacity.parallel import Parallelism, split_layers
from kvdash_inference.capacity.quantization import effective_quantization
from kvdash_inference.capacity.rounding import ceil_div, round_up
from kvdash_inference.capacity.shape import ModelShape, Quantization, Stored
from kvdash_inference.capacity.tensors import ExpertSplit, Tensor, layer_tensors

# Engines pad the vocabulary so that it divides among ranks.
VOCABULARY_STEP = 64
# M-RoPE's tables leave room for the positions of a video.
_MULTIMODAL_POSITIONS = 4


class Loading(NamedTuple):
    """What an engine can choose about the weights, beside the parallel sizes."""

    tower: Literal["split", "copied", "none"] = "split"
    """Whether tensor parallelism divides a vision tower, every rank has it whole, or none has it."""
    tower_on_every_stage: bool = True
    redundant_experts: int = 0
    copies_shared_experts: bool = False

    def experts(self, parallelism: Parallelism) -> ExpertSplit:
        redundant, copies_shared = self.redundant_experts, self.copies_shared_experts
        return ExpertSplit(parallelism.expert_ranks, parallelism.expert, redundant, copies_shared)


AS_USUAL = Loading()


@dataclass(frozen=True)
class StageWeights:
    """On each rank of one pipeline stage."""

    layers: range
    layer_bytes: tuple[int, ...]
    movable_bytes: tuple[int, ...]
    """Of each layer, the matrices: norms and biases stay on the device under weight offload."""
    other_bytes: int
    """The embedding, the output layer and a tower, which weight offload never moves."""

    @cached_property
    def total_bytes(self) -> int:
        return sum(self.layer_bytes) + self.other_bytes


@lru_cache(maxsize=2048)
def stage_weights(
    shape: ModelShape,
    parallelism: Parallelism,
    dtype: str,
    quantization: str | None = None,
    loading: Loading = AS_USUAL,
) -> tuple[StageWeights, ...]:
    tp, pp, experts = parallelism.tensor, parallelism.pipeline, loading.experts(parallelism)
    scheme = effective_quantization(shape, quantization)
    layer_bytes = _layer_bytes(shape, tp, dtype, scheme, experts)
    others = (_other_tensors(shape, tp, stage, pp, scheme, loading) for stage in range(pp))
    other_bytes = [tensor_bytes(tensors, dtype, scheme) for tensors in others]
    if shape.stored_rest and scheme is shape.quantization:
        # The headers say how much there is, and the shape what share of it a rank holds.
        whole = _layer_bytes(shape, 1, dtype, scheme)
        layer_bytes = [
            _stored_bytes(stored, dtype) * share // size
            for stored, share, size in zip(shape.stored_layers, layer_bytes, whole, strict=True)
        ]
        rest = tensor_bytes(_other_tensors(shape, 1, 0, 1, scheme), dtype, scheme)
        stored_bytes = _stored_bytes(shape.stored_rest, dtype)
        other_bytes = [stored_bytes * share // rest for share in other_bytes]
    matrix_bytes = _layer_bytes(shape, tp, dtype, scheme, experts, only_matrices=True)
    movable_bytes = list(map(min, layer_bytes, matrix_bytes))
    return tuple(
        StageWeights(span, tuple(layer_bytes[n] for n in span), tuple(movable_bytes[n] for n in span), other)
        for span, other in zip(split_layers(len(shape.layers), pp), other_bytes, strict=True)
    )


def parameter_count(shape: ModelShape) -> int:
    """As the checkpoint has them, with no padding."""
    tensors = [each for layer in shape.layers for each in layer_tensors(layer, shape.hidden_size, 1)]
    tensors += _other_tensors(shape, 1, 0, 1, None, vocabulary_step=1)
    return sum(tensor.elements for tensor in tensors)


def rotary_bytes(shape: ModelShape, dtype: str) -> int:
    """Cosines and sines for every position, for an engine that keeps such a table."""
    if not (rope := shape.rope):
        return 0
    positions = shape.max_positions
    if rope.kind == "yarn":
        positions = int((rope.original_positions or positions) * rope.factor)
    elif rope.kind in ("linear", "dynamic"):
        positions = int(positions * rope.factor)
    positions *= _MULTIMODAL_POSITIONS if rope.multimodal else 1
    head_dims = (mixer.head_dim for mixer in shape.mixers if isinstance(mixer, Attention))
    local_elements = (rope.tables - 1) * shape.max_positions * next(head_dims, rope.dim)
    return (positions * rope.dim + local_elements) * DTYPE_BYTES[dtype]


def for_each_layer(shape: ModelShape, measure: Callable[[Layer], int]) -> list[int]:
    sizes = [measure(layer) for layer in shape.distinct_layers]
    return [sizes[place] for place in shape.layer_order]


def _layer_bytes(
    shape: ModelShape,
    tp: int,
    dtype: str,
    scheme: Quantization | None,
    experts: ExpertSplit | None = None,
    *,
    only_matrices: bool = False,
) -> list[int]:
    def measure(layer: Layer, also_skipped: Collection[str] = ()) -> int:
        tensors = layer_tensors(layer, shape.hidden_size, tp, experts)
        counted = (tensor for tensor in tensors if tensor.role != "plain" or not only_matrices)
        return tensor_bytes(counted, dtype, scheme, also_skipped)

    sizes = for_each_layer(shape, measure)
    skipped: dict[int, list[str]] = {}
    for index, role in scheme.skipped_in_layers if scheme else ():
        skipped.setdefault(index, []).append(role)
    for index in skipped.keys() & range(len(sizes)):
        sizes[index] = measure(shape.layers[index], skipped[index])
    return sizes


def _other_tensors(
    shape: ModelShape,
    tp: int,
    stage: int,
    pp: int,
    scheme: Quantization | None,
    loading: Loading = AS_USUAL,
    vocabulary_step: int = VOCABULARY_STEP,
) -> Iterator[Tensor]:
    vocabulary = ceil_div(round_up(shape.vocab_size, vocabulary_step), tp)
    hidden = shape.hidden_size
    first, last = stage == 0, stage == pp - 1
    if first:
        # Our int8 packs the embedding as it does the output layer. Checkpoints leave it alone.
        yield Tensor("head" if scheme and scheme.method == "int8" else "plain", vocabulary, hidden)
        yield Tensor("plain", shape.learned_positions * shape.max_positions, hidden)
        if side_width := shape.layers[0].side_width:
            yield Tensor("plain", len(shape.layers) * side_width, (shape.side_vocab_size + hidden) // tp)
            yield Tensor("plain", side_width)
    if last:
        yield Tensor("plain", shape.final_norm_vectors * hidden + shape.head_bias * vocabulary)
        if not (shape.tied_embeddings and first):
            yield Tensor("head", vocabulary, hidden)
    if shape.tower and loading.tower != "none" and (first or loading.tower_on_every_stage):
        ranks = tp if loading.tower == "split" else 1
        yield Tensor("plain", shape.tower.split_elements // ranks + shape.tower.copied_elements)


def tensor_bytes(
    tensors: Iterable[Tensor], dtype: str, scheme: Quantization | None, also_skipped: Collection[str] = ()
) -> int:
    total_bytes = 0
    unquantised = {"plain", *also_skipped, *(scheme.skipped if scheme else ())}
    for tensor in tensors:
        if scheme and tensor.role not in unquantised:
            total_bytes += _quantised_bytes(tensor, scheme)
        else:
            total_bytes += tensor.elements * DTYPE_BYTES["float32" if tensor.float32 else dtype]
    return total_bytes


def _quantised_bytes(matrix: Tensor, scheme: Quantization) -> int:
    if matrix.role in scheme.in_eight_bits:
        return matrix.elements
    rows, columns = matrix.rows, matrix.columns
    group_rows, group_columns = scheme.group_rows or rows, scheme.group_columns or columns
    scales = ceil_div(rows, group_rows or 1) * ceil_div(columns, group_columns or 1)
    bits = rows * columns * scheme.bits + scales * scheme.scale_bits
    return matrix.copies * (ceil_div(bits, 8) + columns * scheme.index_bytes)


def _stored_bytes(stored: Stored, dtype: str) -> int:
    return stored.float_elements * DTYPE_BYTES[dtype] + stored.packed_bytes
