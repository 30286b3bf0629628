"""The ways to spread one replica over cards that a search tries."""

from collections.abc import Iterator

from kvdash_inference.capacity.parallel import NODE_DEVICES, Parallelism, tensor_parallel_obstacle
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.hardware.device import Device

MAX_STAGES, MAX_RANKS = 16, 64

_TENSOR_SIZES = (*range(1, NODE_DEVICES + 1), 2 * NODE_DEVICES)
_EXPERT_RANKS = (2, 4, 8, 16, 32)
_USUAL_STAGES, _USUAL_PCIE_NODES = 8, 2


def stage_splits(shape: ModelShape, given: Settings) -> list[Parallelism]:
    """Of one pipeline stage, each with the sizes that are given."""
    names = Parallelism().to_settings().keys() - {"pipeline_parallel_size"}
    fixed = {name: value for name in names if (value := getattr(given, name)) is not None}
    tensors = [given.tensor_parallel_size] if given.tensor_parallel_size else _TENSOR_SIZES
    splits = (split for tensor in tensors for split in _with_tensor_size(shape, tensor))
    distinct = dict.fromkeys(Parallelism.from_settings(split.to_settings() | fixed) for split in splits)
    return [split for split in distinct if not tensor_parallel_obstacle(shape, split.tensor, split.expert)]


def _with_tensor_size(shape: ModelShape, tensor: int) -> Iterator[Parallelism]:
    """A dense model gets no data parallelism, which for it is the same as replicas."""
    # Ranks beyond the number of KV heads would cache the same tokens.
    copies = max(1, tensor // shape.most_kv_heads)
    for expert in (False, True) if shape.has_experts and tensor > 1 else (False,):
        yield Parallelism(tensor, expert=expert)
        yield Parallelism(tensor, context=copies, expert=expert)
    if shape.has_experts:
        yield Parallelism(tensor, attention_data=copies, expert=copies > 1)
        sizes = (ranks // tensor for ranks in _EXPERT_RANKS if ranks > tensor and ranks % tensor == 0)
        yield from (Parallelism(tensor, data=size, expert=True) for size in sizes)


def depths(shape: ModelShape, stage: Parallelism, given: Settings) -> range:
    """The numbers of stages to try. Data-parallel ranks take the place of a pipeline."""
    if given.pipeline_parallel_size:
        return range(given.pipeline_parallel_size, given.pipeline_parallel_size + 1)
    has_copies = stage.data > 1 and not given.data_parallel_size
    most = 1 if has_copies else min(MAX_STAGES, MAX_RANKS // stage.ranks, len(shape.layers))
    return range(1, max(1, most) + 1)


def widest_tensor(device: Device) -> int:
    """Across a network, an all-reduce in every layer is too slow to propose."""
    return max(device.linked_devices, device.node_devices)


def why_unusual(split: Parallelism, device: Device, given: Settings) -> str | None:
    """Operators use a pipeline to cross a slow link, and keep it short. None for a usual layout."""
    depth = split.pipeline
    if depth == given.pipeline_parallel_size:
        return None
    if depth > _USUAL_STAGES:
        return "its pipeline is deeper than is usually run"
    if device.link in ("pcie", None):
        is_wide = split.ranks > _USUAL_PCIE_NODES * device.node_devices
        return "one replica spans many machines whose cards have no fast link" if is_wide else None
    if depth > 1 and split.expert_ranks < min(device.linked_devices, device.node_devices):
        return "it runs a pipeline on linked cards, where sharing each layer answers faster"
    return None


def complexity(split: Parallelism) -> int:
    """How many kinds of parallelism it has beside tensor and pipeline."""
    return (split.data > 1) + (split.context > 1) + (split.attention_data > 1) + split.expert
