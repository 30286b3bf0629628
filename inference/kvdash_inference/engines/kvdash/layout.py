"""The one pool: what a block holds, and how many blocks a request needs.

The check sizes the pool with `PoolLayout.blocks_for_request` and the scheduler admits with it, so
they cannot differ. Block ids are the same on every rank. A rank's pool is `num_blocks` rows of its
stage's `block_bytes`.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from math import gcd
from typing import Literal

from kvdash_inference.capacity.dtypes import DTYPE_BYTES, STATE_DTYPE
from kvdash_inference.capacity.engine_settings import EngineSettings
from kvdash_inference.capacity.layers import CompressedAttention, Mixer, StateMixer, TokenMixer
from kvdash_inference.capacity.parallel import Parallelism, split_layers
from kvdash_inference.capacity.rounding import ceil_div, round_up
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.hardware.units import GIB, KIB

NULL_BLOCK = 0

GroupKind = Literal["full", "latent", "sliding", "chunked"]

_STATE_ALIGNMENT_BYTES = 64
_PAGE_BYTES_WITHOUT_ATTENTION = 64 * KIB


@dataclass(frozen=True)
class Group:
    """Attention layers of one kind that share their blocks, and so a block table."""

    kind: GroupKind
    window_tokens: int = 0
    layers: tuple[tuple[int, ...], ...] = ()
    """The model's layers that it holds on each stage."""
    stretch: int = 1
    """How many times `block_size` tokens fit a page, where the layers cache less than others do.

    It is 1 in every family that the engine runs.
    """

    def first_needed_token(self, position: int) -> int:
        """The earliest token that the query at `position` reads."""
        if self.kind == "sliding":
            return max(0, position - self.window_tokens + 1)
        return position - position % self.window_tokens if self.kind == "chunked" else 0

    def peak_blocks(self, tokens: int, block_size: int) -> int:
        """Enough for a step to the end of any block, to which the scheduler can shrink a chunk."""
        block_size *= self.stretch
        whole = ceil_div(tokens, block_size)
        if not self.window_tokens:
            return whole
        if self.kind == "chunked" and self.window_tokens % block_size == 0:
            return min(whole, self.window_tokens // block_size)
        return min(whole, ceil_div(self.window_tokens - 1, block_size) + 1)


@dataclass(frozen=True)
class LayerPage:
    """An attention layer's place: the `slot`-th page of each block in the table of `group`."""

    group: int
    slot: int


@dataclass(frozen=True)
class State:
    """A recurrent layer's place in a request's state blocks, read as one run of float32."""

    conv_offset_bytes: int
    conv_elements: int
    recurrent_offset_bytes: int
    recurrent_elements: int


@dataclass(frozen=True)
class Stage:
    """What a block is on each rank of one pipeline stage."""

    layers: range
    page_bytes: int
    block_bytes: int
    pages: Mapping[int, LayerPage] = field(hash=False)
    states: Mapping[int, State] = field(hash=False)


@dataclass(frozen=True)
class PoolLayout:
    block_size: int
    groups: tuple[Group, ...]
    stages: tuple[Stage, ...] = ()
    state_blocks: int = 0
    chunked_prefill: bool = True
    tensor_parallel_size: int = 1

    @property
    def block_bytes(self) -> int:
        """On the stage where a block is largest."""
        return max(stage.block_bytes for stage in self.stages)

    def blocks_for_request(self, tokens: int) -> int:
        """The blocks with which a request of this many tokens in all is sure to complete."""
        if self._grows_evenly:
            return self.state_blocks + len(self.groups) * ceil_div(tokens, self.block_size)
        return self.state_blocks + sum(
            count * group.peak_blocks(tokens, self.block_size) for group, count in self._kinds
        )

    def table_entries(self, tokens: int) -> int:
        """A request's block tables have a place for every block, those that a window has left too."""
        entries = self.state_blocks
        for group, count in self._kinds:
            entries += count * ceil_div(tokens, self.block_size * group.stretch)
        return entries

    def longest_request(self, usable_blocks: int, limit_tokens: int) -> int:
        """The longest request, up to the limit, that these blocks hold; 0 if none."""
        if self.blocks_for_request(limit_tokens) <= usable_blocks:
            return limit_tokens
        if self.groups and self._grows_evenly:
            return self.block_size * max(0, (usable_blocks - self.state_blocks) // len(self.groups))
        whole_blocks = range(self.block_size, limit_tokens, self.block_size)
        fitting = bisect_right(whole_blocks, usable_blocks, key=self.blocks_for_request)
        return self.block_size * fitting

    def host_blocks(self, kv_offloading_size: float) -> int:
        """The blocks in a host tier of this many GiB, which holds every rank's part of each."""
        return int(kv_offloading_size * GIB) // self.block_bytes_on_all_ranks

    @property
    def block_bytes_on_all_ranks(self) -> int:
        return self.tensor_parallel_size * sum(stage.block_bytes for stage in self.stages)

    @cached_property
    def _grows_evenly(self) -> bool:
        return all(not group.window_tokens and group.stretch == 1 for group, _ in self._kinds)

    @cached_property
    def _kinds(self) -> tuple[tuple[Group, int], ...]:
        """A prompt that goes through in one step needs all its tokens, in a window too."""
        kinds = (
            Group(group.kind, self.chunked_prefill * group.window_tokens, stretch=group.stretch)
            for group in self.groups
        )
        return tuple(Counter(kinds).items())


def plan_layout(shape: ModelShape, settings: EngineSettings) -> PoolLayout:
    chunked = settings.enable_chunked_prefill
    return _plan(shape, settings.parallelism, settings.block_size, settings.kv_cache_dtype, chunked)


@lru_cache(maxsize=1024)
def _plan(shape: ModelShape, parallelism: Parallelism, block_size: int, cache_dtype: str, chunked: bool) -> PoolLayout:
    tp, pp = parallelism.tensor, parallelism.pipeline
    spans = split_layers(len(shape.layers), pp)
    sizes = (mixer.token_elements(tp) for mixer in shape.mixers if isinstance(mixer, TokenMixer))
    token_elements = max(sizes, default=0)
    groups = _group_layers(shape, spans, tp, token_elements)
    token_bytes = token_elements * DTYPE_BYTES[cache_dtype]
    # Whole float32 elements, so that state can be laid over any block.
    page_bytes = round_up(block_size * token_bytes, 4) or _PAGE_BYTES_WITHOUT_ATTENTION
    widths = [max([1, *(len(group.layers[stage]) for group in groups)]) for stage in range(pp)]
    placed = [_place_states(shape, span, tp) for span in spans]
    state_blocks = ceil_div(max(size_bytes for _, size_bytes in placed), max(widths) * page_bytes)
    stages = []
    for stage, (span, (states, state_bytes)) in enumerate(zip(spans, placed, strict=True)):
        # A stage with little attention and much state widens its own blocks, and no others.
        width = max(widths[stage], ceil_div(state_bytes, max(1, state_blocks) * page_bytes))
        pages = {
            layer: LayerPage(index, slot)
            for index, group in enumerate(groups)
            for slot, layer in enumerate(group.layers[stage])
        }
        stages.append(Stage(span, page_bytes, width * page_bytes, pages, states))
    return PoolLayout(block_size, groups, tuple(stages), state_blocks, chunked, tp)


def _group_layers(shape: ModelShape, spans: tuple[range, ...], tp: int, token_elements: int) -> tuple[Group, ...]:
    """The fewest groups of one width that leave no page empty on each kind's fullest stage."""
    caches = [tuple(_caches(layer.caching_mixer, tp, token_elements)) for layer in shape.distinct_layers]
    kinds: dict[Group, list[list[int]]] = {kind: [[] for _ in spans] for each in caches for kind in each}
    for stage, span in enumerate(spans):
        for index in span:
            for kind in caches[shape.layer_order[index]]:
                kinds[kind][stage].append(index)
    fullest = {kind: max(map(len, by_stage)) for kind, by_stage in kinds.items()}
    width = gcd(*fullest.values())
    groups: list[Group] = []
    for kind in sorted(kinds, key=lambda kind: kind.window_tokens):
        count = fullest[kind] // width
        for first in range(count):
            groups.append(replace(kind, layers=tuple(tuple(each[first::count]) for each in kinds[kind])))
    return tuple(groups)


def _caches(mixer: Mixer | None, tp: int, token_elements: int) -> Iterator[Group]:
    """The kind of group for each cache of the layer, where a token's room is `token_elements`."""
    if not isinstance(mixer, TokenMixer):
        return
    stretch = token_elements // mixer.token_elements(tp)
    if isinstance(mixer, CompressedAttention):
        yield Group("sliding", mixer.window_tokens, stretch=stretch)
        yield from (Group("latent", stretch=mixer.ratio * token_elements // dim) for dim in mixer.compressed_dims)
        return
    yield Group(mixer.kind, mixer.window_tokens, stretch=stretch)
    if mixer.indexer:
        yield Group("latent", stretch=max(1, token_elements // mixer.indexer.head_dim))


def _place_states(shape: ModelShape, span: range, tp: int) -> tuple[dict[int, State], int]:
    states, offset_bytes = {}, 0
    for index in span:
        if isinstance(mixer := shape.layers[index].mixer, StateMixer | CompressedAttention):
            conv, recurrent = mixer.conv_elements(tp), mixer.recurrent_elements(tp)
            states[index] = State(offset_bytes, conv, offset_bytes + _state_bytes(conv), recurrent)
            offset_bytes += _state_bytes(conv) + _state_bytes(recurrent)
    return states, offset_bytes


def _state_bytes(elements: int) -> int:
    return round_up(elements * DTYPE_BYTES[STATE_DTYPE], _STATE_ALIGNMENT_BYTES)
