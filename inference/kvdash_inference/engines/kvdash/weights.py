"""The bytes of weights that each rank of our engine holds, and which matrices it keeps quantised."""

from collections.abc import Collection, Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from kvdash_inference.capacity import layers
from kvdash_inference.capacity.dtypes import DTYPE_BYTES
from kvdash_inference.capacity.engine_settings import EngineSettings
from kvdash_inference.capacity.parallel import Parallelism, split_layers
from kvdash_inference.capacity.rounding import ceil_div
from kvdash_inference.capacity.shape import ModelShape, Quantization, Stored
from kvdash_inference.capacity.tensors import Role, layer_tensors
from kvdash_inference.capacity.weights import StageWeights, stage_weights
from kvdash_inference.engines.kvdash.runnable import why_not_runnable
from kvdash_inference.engines.kvdash.weight_formats import has_zero_points, held_columns

_FLOAT_BYTES = _INDEX_BYTES = 4
# Each of these is joined to the matrix before it, and shares its order of inputs.
_JOINED = ("k_proj", "v_proj", "kv_a_proj_with_mqa", "in_proj_ba")
# Routers are small, and the key's half of MLA's expansion is used transposed, across its groups.
_NEVER_QUANTISED = ("router", "expansion")


class HeldMatrix(NamedTuple):
    """One rank's share of a module. The loader reads it with `inputs` whole."""

    kind: str
    role: Role
    outputs: int
    inputs: int
    input_ranks: int = 1
    copies: int = 1


def held_weights(shape: ModelShape, settings: EngineSettings) -> tuple[StageWeights, ...]:
    if shape.quantization and not why_not_runnable(shape):
        return _quantised_stages(shape, settings.parallelism, settings.dtype, settings.quantization == "int8")
    return stage_weights(shape, settings.parallelism, settings.dtype, settings.quantization)


def kept_quantised(shape: ModelShape, index: int | None) -> frozenset[str]:
    """The kinds of module that stay quantised in a layer, or outside the layers."""
    if (scheme := shape.quantization) is None:
        return frozenset()
    stored: Stored | None = shape.stored_rest
    if index is None:
        matrices = [] if shape.tied_embeddings else [_table(shape, 1)]
    else:
        matrices = list(_matrices(shape.layers[index], shape.hidden_size, 1))
        stored = shape.stored_layers[index] if stored else None
    if stored and stored.quantised_kinds is not None:
        return frozenset(stored.quantised_kinds).intersection(matrix.kind for matrix in matrices)
    skipped = {*scheme.skipped, *(role for layer, role in scheme.skipped_in_layers if layer == index)}
    return frozenset(matrix.kind for matrix in matrices if matrix.role not in skipped)


@lru_cache(maxsize=512)
def _quantised_stages(shape: ModelShape, parallelism: Parallelism, dtype: str, int8: bool) -> tuple[StageWeights, ...]:
    scheme, tp, hidden = shape.quantization, parallelism.tensor, shape.hidden_size
    assert scheme is not None

    def matrix_bytes(matrix: HeldMatrix, quantised: Collection[str]) -> int:
        if matrix.kind in quantised:
            return matrix.copies * _quantised_bytes(matrix, scheme, tp, dtype)
        inputs = matrix.inputs // matrix.input_ranks
        return matrix.copies * matrix.outputs * (inputs + _FLOAT_BYTES if int8 else inputs * DTYPE_BYTES[dtype])

    @cache
    def layer_bytes(layer: layers.Layer, quantised: frozenset[str]) -> tuple[int, int]:
        """All of it, and its matrices. Norms, biases and other vectors are float32."""
        movable = sum(matrix_bytes(matrix, quantised) for matrix in _matrices(layer, hidden, tp))
        vectors = 0
        for tensor in layer_tensors(layer, hidden, tp):
            if tensor.role in _NEVER_QUANTISED:
                movable += tensor.elements * DTYPE_BYTES["float32" if tensor.float32 else dtype]
            elif tensor.role == "plain":
                vectors += tensor.elements * _FLOAT_BYTES
        return movable + vectors, movable

    embedding, head = (matrix_bytes(_table(shape, tp), kinds) for kinds in ((), kept_quantised(shape, None)))
    stages = []
    for span in split_layers(len(shape.layers), parallelism.pipeline):
        is_first, is_last = span.start == 0, span.stop == len(shape.layers)
        other_bytes = embedding if is_first else 0
        if is_last:
            other_bytes += hidden * _FLOAT_BYTES + (0 if is_first and shape.tied_embeddings else head)
        sizes = (layer_bytes(shape.layers[index], kept_quantised(shape, index)) for index in span)
        whole, movable = zip(*sizes, strict=True)
        stages.append(StageWeights(span, whole, movable, other_bytes))
    return tuple(stages)


def _quantised_bytes(matrix: HeldMatrix, scheme: Quantization, tp: int, dtype: str) -> int:
    columns = held_columns(scheme, matrix.kind, matrix.inputs, tp)
    code_bytes = ceil_div(matrix.outputs * scheme.bits, 8) * columns.width
    group_bytes = (DTYPE_BYTES[dtype] if columns.groups > 1 else _FLOAT_BYTES) + has_zero_points(scheme)
    order_bytes = columns.width * _INDEX_BYTES if columns.has_order and matrix.kind not in _JOINED else 0
    return code_bytes + matrix.outputs * columns.groups * group_bytes + order_bytes


def _table(shape: ModelShape, tp: int) -> HeldMatrix:
    return HeldMatrix("lm_head", "head", ceil_div(shape.vocab_size, tp), shape.hidden_size)


def _matrices(layer: layers.Layer, hidden: int, tp: int) -> Iterator[HeldMatrix]:
    """Those that may stay quantised."""
    match mixer := layer.mixer:
        case layers.Attention():
            width = mixer.heads * mixer.head_dim
            yield HeldMatrix("q_proj", "attention", width // tp * (1 + mixer.gated), hidden)
            for kind in ("k_proj", "v_proj"):
                yield HeldMatrix(kind, "attention", mixer.rank_kv_heads(tp) * mixer.head_dim, hidden)
            yield HeldMatrix("o_proj", "attention", hidden, width, tp)
        case layers.LatentAttention():
            queries = mixer.heads // tp * (mixer.nope_dim + mixer.rope_dim)
            if mixer.q_rank:
                yield HeldMatrix("q_a_proj", "attention", mixer.q_rank, hidden)
            yield HeldMatrix("q_b_proj" if mixer.q_rank else "q_proj", "attention", queries, mixer.q_rank or hidden)
            yield HeldMatrix("kv_a_proj_with_mqa", "attention", mixer.kv_rank + mixer.rope_dim, hidden)
            yield HeldMatrix("o_proj", "attention", hidden, mixer.heads * mixer.value_dim, tp)
        case layers.Mamba2():
            width = mixer.heads * mixer.head_dim
            yield HeldMatrix("in_proj", "state", (width + mixer.heads) // tp + mixer.conv_channels(tp), hidden)
            yield HeldMatrix("out_proj", "state", hidden, width, tp)
        case layers.DeltaNet():
            width = mixer.value_heads * mixer.value_dim
            yield HeldMatrix("in_proj_qkvz", "state", width // tp + mixer.conv_channels(tp), hidden)
            yield HeldMatrix("in_proj_ba", "state", 2 * mixer.value_heads // tp, hidden)
            yield HeldMatrix("out_proj", "state", hidden, width, tp)

    def mlp(role: Role, width: int, gated: bool, prefix: str = "", copies: int = 1) -> Iterator[HeldMatrix]:
        yield HeldMatrix(f"{prefix}up_proj", role, width // tp, hidden, copies=copies * (1 + gated))
        yield HeldMatrix(f"{prefix}down_proj", role, hidden, width, tp, copies)

    match part := layer.feed_forward:
        case layers.Mlp():
            yield from mlp("mlp", part.width, part.gated)
        case layers.Experts():
            yield from mlp("experts", part.width, part.gated, "experts.", part.count)
            if part.shared_width:
                yield from mlp("shared", part.shared_width, part.gated)
