"""How a model is divided among ranks."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, pairwise

from kvdash_inference.capacity.layers import Attention, DeltaNet, LatentAttention, Layer, Mamba1, Mamba2, Mlp, ShortConv
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.errors import InputError


def split_layers(layer_count: int, pp: int) -> tuple[range, ...]:
    """Each stage's layers. The last stage also holds the output layer, so the remainder goes to those before it."""
    each, remainder = divmod(layer_count, pp)
    counts = [each + (pp - 1 - remainder <= stage < pp - 1) for stage in range(pp)]
    return tuple(range(start, stop) for start, stop in pairwise(accumulate(counts, initial=0)))


def require_divisible(shape: ModelShape, tp: int, pp: int) -> None:
    if pp > len(shape.layers):
        raise InputError(
            f"pipeline_parallel_size {pp} is more than the model's {len(shape.layers)} layers.",
            field="pipeline_parallel_size",
        )
    if obstacle := tensor_parallel_obstacle(shape, tp):
        sizes = ", ".join(str(size) for size in range(1, 17) if not tensor_parallel_obstacle(shape, size))
        raise InputError(
            f"tensor_parallel_size {tp} does not divide the model's {obstacle}. "
            f"Use one of {sizes}, or spread the layers with pipeline_parallel_size.",
            field="tensor_parallel_size",
        )


@lru_cache(maxsize=1024)
def tensor_parallel_obstacle(shape: ModelShape, tp: int) -> str | None:
    """What `tp` ranks cannot share evenly, in words; None if they can share everything."""
    if tp == 1:
        return None
    for layer in shape.distinct_layers:
        for count, noun, can_be_copied in _divided(layer):
            if count % tp and not (can_be_copied and tp % count == 0):
                return f"{count:,} {noun}"
    return None


def _divided(layer: Layer) -> Iterator[tuple[int, str, bool]]:
    match mixer := layer.mixer:
        case Attention():
            yield mixer.heads, "attention heads", False
            yield mixer.kv_heads, "KV heads", True
        case LatentAttention():
            yield mixer.heads, "attention heads", False
        case Mamba2():
            yield mixer.heads, "Mamba heads", False
            yield mixer.groups, "Mamba groups", mixer.groups == 1
        case DeltaNet():
            yield mixer.key_heads, "linear-attention key heads", False
            yield mixer.value_heads, "linear-attention value heads", False
        case Mamba1() | ShortConv():
            yield mixer.width, "convolution channels", False
    if part := layer.feed_forward:
        yield part.width, "MLP channels" if isinstance(part, Mlp) else "channels of an expert", False
