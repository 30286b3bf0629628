"""What vLLM logs as the model's weights: the checkpoint's share, with the tables and padding that loading adds."""

from functools import lru_cache

from kvdash_inference.capacity.layers import Experts, Layer
from kvdash_inference.capacity.rounding import round_up
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.capacity.weights import rotary_bytes, stage_weights

# MXFP4 kernels work on whole tiles. A weight is 4 bits, and 32 of them share a scale of 8.
_MXFP4_HIDDEN_TILE, _MXFP4_WIDTH_TILE = 256, 128
_MXFP4_BYTES_PER_WEIGHT = (4 + 8 / 32) / 8


@lru_cache(maxsize=4096)
def loaded_weights(
    shape: ModelShape, tp: int, pp: int, dtype: str, quantization: str | None
) -> tuple[tuple[int, int], ...]:
    """For a rank of each stage: its bytes, and those among them that `cpu_offload_gb` can move."""
    table_bytes = rotary_bytes(shape, dtype)
    stages = []
    for stage in stage_weights(shape, tp, pp, dtype, quantization):
        padding_bytes = sum(_padding_bytes(shape, shape.layers[index], tp) for index in stage.layers)
        stages.append((stage.total_bytes + padding_bytes + table_bytes, sum(stage.layer_bytes) + padding_bytes))
    return tuple(stages)


def stores_mxfp4(shape: ModelShape) -> bool:
    return shape.quantization is not None and shape.quantization.method == "mxfp4"


def _padding_bytes(shape: ModelShape, layer: Layer, tp: int) -> int:
    experts = layer.feed_forward
    if not (stores_mxfp4(shape) and isinstance(experts, Experts)):
        return 0
    width = experts.width // tp
    padded = round_up(shape.hidden_size, _MXFP4_HIDDEN_TILE) * round_up(width, _MXFP4_WIDTH_TILE)
    matrices = experts.count * (2 + experts.gated)
    return int(matrices * (padded - shape.hidden_size * width) * _MXFP4_BYTES_PER_WEIGHT)
