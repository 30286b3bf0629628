"""How a model is divided among ranks."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from kvdash_inference.capacity.layers import (
    Attention,
    CompressedAttention,
    DeltaNet,
    Experts,
    LatentAttention,
    Layer,
    Mamba1,
    Mamba2,
    Mlp,
    ShortConv,
)
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.errors import InputError

NODE_DEVICES = 8

_SIZES = {
    "tensor_parallel_size": "TP",
    "pipeline_parallel_size": "PP",
    "data_parallel_size": "DP",
    "decode_context_parallel_size": "DCP",
    "attention_data_parallel_size": "attention DP",
}
"""The setting behind each size of `Parallelism`, in their order, and its usual abbreviation."""


class Parallelism(NamedTuple):
    """How one replica spreads over its devices. Read its fields by name, since more may come."""

    tensor: int = 1
    pipeline: int = 1
    data: int = 1
    """Copies of the model, each with its own cache and scheduler. They share routed experts."""
    context: int = 1
    """Tensor-parallel ranks that share out a request's cached tokens. It takes no more devices."""
    attention_data: int = 1
    """Groups of the tensor-parallel ranks, each with its own attention weights and cache."""
    expert: bool = False
    """Whether routed experts are dealt out whole, instead of each being cut."""

    @property
    def ranks(self) -> int:
        """One for each device."""
        return self.tensor * self.pipeline * self.data

    @property
    def expert_ranks(self) -> int:
        """The ranks that share a layer's routed experts, with expert parallelism or without."""
        return self.tensor * self.data

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "Parallelism":
        tensor, pipeline, data, context, groups = map(settings.get, _SIZES)
        expert = bool(settings.get("enable_expert_parallel"))
        return cls(tensor or 1, pipeline or 1, data or 1, context or 1, groups or 1, expert)

    def to_settings(self) -> dict[str, Any]:
        """With the two sizes that every engine has, and None for any other kind that is off."""
        sizes = {"tensor_parallel_size": self.tensor, "pipeline_parallel_size": self.pipeline}
        return self.fewest_settings() | sizes

    def fewest_settings(self) -> dict[str, Any]:
        """With None for all that a command need not give."""
        sizes = {name: size if size > 1 else None for name, size in zip(_SIZES, self, strict=False)}
        return sizes | {"enable_expert_parallel": self.expert or None}

    def __str__(self) -> str:
        sizes = [f"{name} {size}" for name, size in zip(_SIZES.values(), self, strict=False) if size > 1]
        return ", ".join(sizes + ["EP"] * self.expert) or "1 card"


def split_layers(layer_count: int, pp: int) -> tuple[range, ...]:
    """Each stage's layers. The last also holds the output layer, so others take the remainder."""
    each, remainder = divmod(layer_count, pp)
    counts = [each + (pp - 1 - remainder <= stage < pp - 1) for stage in range(pp)]
    return tuple(range(start, stop) for start, stop in pairwise(accumulate(counts, initial=0)))


def widest_split(shape: ModelShape, count: int) -> Parallelism:
    """`count` devices, with as many sharing a layer as the model and one node allow."""
    sizes = (size for size in range(min(count, NODE_DEVICES), 0, -1) if count % size == 0)
    tensor = next(size for size in sizes if not tensor_parallel_obstacle(shape, size))
    return Parallelism(tensor, count // tensor)


def require_divisible(shape: ModelShape, parallelism: Parallelism) -> None:
    tp, pp = parallelism.tensor, parallelism.pipeline
    if pp > len(shape.layers):
        raise InputError(
            f"pipeline_parallel_size {pp} is more than the model's {len(shape.layers)} layers.",
            field="pipeline_parallel_size",
        )
    if obstacle := tensor_parallel_obstacle(shape, tp, parallelism.expert):
        sizes = ", ".join(str(n) for n in range(1, 17) if not tensor_parallel_obstacle(shape, n))
        raise InputError(
            f"tensor_parallel_size {tp} does not divide the model's {obstacle}. "
            f"Use one of {sizes}, or spread the layers with pipeline_parallel_size.",
            field="tensor_parallel_size",
        )
    if parallelism.expert or parallelism.data > 1:
        _require_experts_divisible(shape, parallelism)


def _require_experts_divisible(shape: ModelShape, parallelism: Parallelism) -> None:
    if parallelism.expert and not shape.has_experts:
        message = "enable_expert_parallel needs a model with experts, and this one has none."
        raise InputError(f"{message} Leave it out.", field="enable_expert_parallel")
    ranks = parallelism.expert_ranks
    for layer in shape.distinct_layers:
        if isinstance(part := layer.feed_forward, Experts) and not parallelism.expert and part.width % ranks:
            raise InputError(
                f"The {ranks} data- and tensor-parallel ranks do not divide the model's "
                f"{part.width:,} channels of an expert. Turn on enable_expert_parallel.",
                field="data_parallel_size",
            )


@lru_cache(maxsize=1024)
def tensor_parallel_obstacle(shape: ModelShape, tp: int, whole_experts: bool = False) -> str | None:
    """What `tp` ranks cannot share evenly, in words; None if they can share everything."""
    if tp == 1:
        return None
    for layer in shape.distinct_layers:
        for count, noun, can_be_copied in _divided(layer, whole_experts):
            if count % tp and not (can_be_copied and tp % count == 0):
                return f"{count:,} {noun}"
    return None


def _divided(layer: Layer, whole_experts: bool) -> Iterator[tuple[int, str, bool]]:
    match mixer := layer.mixer:
        case Attention():
            yield mixer.heads, "attention heads", False
            yield mixer.kv_heads, "KV heads", True
        case LatentAttention():
            yield mixer.heads, "attention heads", False
        case CompressedAttention():
            yield mixer.heads, "attention heads", False
            yield mixer.out_groups, "output groups", False
        case Mamba2():
            yield mixer.heads, "Mamba heads", False
            yield mixer.groups, "Mamba groups", mixer.groups == 1
        case DeltaNet():
            yield mixer.key_heads, "linear-attention key heads", False
            yield mixer.value_heads, "linear-attention value heads", False
        case Mamba1() | ShortConv():
            yield mixer.width, "convolution channels", False
    if isinstance(part := layer.feed_forward, Mlp):
        yield part.width, "MLP channels", False
    elif part and not whole_experts:
        yield part.width, "channels of an expert", False
