"""What vLLM logs as weights: the checkpoint's share, with the tables and padding of loading."""

from functools import lru_cache

from kvdash_inference.capacity.dtypes import DTYPE_BYTES
from kvdash_inference.capacity.layers import Attention, Experts, Layer
from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.quantization import effective_quantization
from kvdash_inference.capacity.rounding import round_up
from kvdash_inference.capacity.shape import ModelShape, Quantization
from kvdash_inference.capacity.tensors import Tensor, layer_tensors
from kvdash_inference.capacity.weights import for_each_layer, rotary_bytes, stage_weights
from kvdash_inference.hardware.units import MIB

# MXFP4 kernels work on whole tiles. A weight is 4 bits, and 32 of them share a scale of 8.
_MXFP4_HIDDEN_TILE, _MXFP4_WIDTH_TILE = 256, 128
_MXFP4_BYTES_PER_WEIGHT = (4 + 8 / 32) / 8
# torch gives a large tensor a segment of its own,
# and counts the segment's rest too unless that is worth splitting off.
_LARGE_TENSOR_BYTES, _SEGMENT_STEP_BYTES, _UNSPLIT_REST_BYTES = 10 * MIB, 2 * MIB, MIB
# Choosing a kernel for latent attention imports FlashInfer's, which allocates this on import.
_LATENT_KERNEL_BYTES = 128 * MIB


@lru_cache(maxsize=4096)
def loaded_weights(
    shape: ModelShape, parallelism: Parallelism, dtype: str, quantization: str | None
) -> tuple[tuple[int, int], ...]:
    """For a rank of each stage: its bytes, and those among them that `cpu_offload_gb` can move."""
    added = _added_by_layer(shape, parallelism.tensor, dtype, quantization)
    fixed_bytes = rotary_bytes(shape, dtype) + shape.has_latent * _LATENT_KERNEL_BYTES
    stages = []
    for stage in stage_weights(shape, parallelism, dtype, quantization):
        layer_bytes = sum(stage.layer_bytes) + sum(added[stage.layers.start : stage.layers.stop])
        stages.append((layer_bytes + stage.other_bytes + fixed_bytes, layer_bytes))
    return tuple(stages)


def stores_mxfp4(shape: ModelShape) -> bool:
    return shape.quantization is not None and shape.quantization.method == "mxfp4"


@lru_cache(maxsize=1024)
def _added_by_layer(shape: ModelShape, tp: int, dtype: str, quantization: str | None) -> list[int]:
    scheme = effective_quantization(shape, quantization)

    bits = scheme.bits if scheme and "attention" not in scheme.skipped else 8 * DTYPE_BYTES[dtype]

    def added_bytes(layer: Layer) -> int:
        tensors = layer_tensors(layer, shape.hidden_size, tp)
        padding_bytes = _tile_padding_bytes(shape, layer, tp) + sum(
            _added_bytes(each, dtype, scheme) for each in tensors
        )
        return padding_bytes + _copied_key_elements(layer, shape.hidden_size, tp) * bits // 8

    return for_each_layer(shape, added_bytes)


def _added_bytes(tensor: Tensor, dtype: str, scheme: Quantization | None) -> int:
    whole_bytes = tensor.elements * DTYPE_BYTES[dtype]
    if scheme is None or tensor.role == "plain" or tensor.role in scheme.skipped:
        return _segment_rest_bytes(whole_bytes)
    # Latent attention multiplies by its expansion in 16 bits, so it keeps an unquantised copy.
    copy_bytes = whole_bytes if tensor.role == "expansion" else 0
    return _segment_rest_bytes(tensor.elements * scheme.bits // 8) + copy_bytes


def _copied_key_elements(layer: Layer, hidden_size: int, tp: int) -> int:
    """Where keys are values, vLLM loads their matrix twice."""
    if isinstance(mixer := layer.caching_mixer, Attention) and mixer.keys_are_values:
        return mixer.rank_kv_heads(tp) * mixer.head_dim * hidden_size
    return 0


def _segment_rest_bytes(size_bytes: int) -> int:
    rest_bytes = -size_bytes % _SEGMENT_STEP_BYTES
    is_counted = size_bytes >= _LARGE_TENSOR_BYTES and rest_bytes <= _UNSPLIT_REST_BYTES
    return rest_bytes if is_counted else 0


def _tile_padding_bytes(shape: ModelShape, layer: Layer, tp: int) -> int:
    experts = layer.feed_forward
    if not (stores_mxfp4(shape) and isinstance(experts, Experts)):
        return 0
    width = experts.width // tp
    padded = round_up(shape.hidden_size, _MXFP4_HIDDEN_TILE) * round_up(width, _MXFP4_WIDTH_TILE)
    matrices = experts.count * (2 + experts.gated)
    return int(matrices * (padded - shape.hidden_size * width) * _MXFP4_BYTES_PER_WEIGHT)
