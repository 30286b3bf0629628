"""How vLLM puts layers into groups, each of which has one table of blocks for a request.

Layers that all need the same tokens form one group, whatever their pages. Otherwise all layers get
pages of one size, and are put into groups of one width. A block holds one page for each layer of a
group, so a short group, or a state smaller than its page, is padded. A layer with less to cache
for a token takes more tokens to a page.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from kvdash_inference.capacity.drafting import Drafter
from kvdash_inference.capacity.layers import Mixer, TokenMixer
from kvdash_inference.capacity.parallel import Parallelism, split_layers
from kvdash_inference.capacity.rounding import ceil_div
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.engines.vllm import cache_formats

_WIDEST_PADDING = 1.5


class Paging(NamedTuple):
    """All that the groups depend on."""

    shape: ModelShape
    drafter: Drafter | None
    parallelism: Parallelism
    dtype: str
    cache_dtype: str
    block_size: int
    keeps_windows: bool
    """Without the hybrid manager, window layers beside full ones keep every token."""


class Group(NamedTuple):
    """Stands for `number` groups of one kind of layer."""

    mixer: Mixer
    number: int
    block_tokens: int
    window_tokens: int


class Grouping(NamedTuple):
    groups: tuple[Group, ...]
    stage_block_bytes: tuple[int, ...]
    """For each stage, what the group with the most there takes of a block."""


class _Page(NamedTuple):
    """One layer's share of a block."""

    mixer: Mixer
    stage: int
    block_tokens: int
    size_bytes: int
    """0 for a state, until it is padded."""
    window_tokens: int
    is_draft: bool

    @property
    def kind(self) -> tuple[str, int, int]:
        holds_all = isinstance(self.mixer, TokenMixer) and not self.window_tokens
        return "full" if holds_all else self.mixer.kind, self.window_tokens, self.block_tokens


@lru_cache(maxsize=4096)
def group_layers(paging: Paging) -> Grouping:
    pages = list(_pages(paging))
    if not paging.keeps_windows and any(page.kind[0] == "full" for page in pages):
        pages = [page._replace(window_tokens=0) for page in pages]
    if len({page.kind for page in pages}) > 1:
        pages = _of_one_size(pages)
    kinds: dict[object, list[_Page]] = {}
    for page in pages:
        kinds.setdefault(page.kind, []).append(page)
    width = _group_width(list(kinds.values()))
    groups, stage_bytes = [], Counter[int]()
    for layers in kinds.values():
        number, first = ceil_div(len(layers), width), layers[0]
        groups.append(Group(first.mixer, number, first.block_tokens, first.window_tokens))
        for group in range(number):
            stage_bytes |= _bytes_by_stage(layers[group::number])
    return Grouping(tuple(groups), tuple(stage_bytes[stage] for stage in range(paging.parallelism.pipeline)))


def _pages(paging: Paging) -> Iterator[_Page]:
    layers, stages = paging.shape.layers, paging.parallelism.pipeline
    ends = cache_formats.unpacked_end_layers(paging.cache_dtype, paging.shape)
    for stage, span in enumerate(split_layers(len(layers), stages)):
        for index in span:
            if mixer := layers[index].caching_mixer:
                is_packed = ends <= index < len(layers) - ends
                yield _page(paging, mixer, stage, paging.cache_dtype if is_packed else paging.dtype)
    for layer in paging.drafter.layers if paging.drafter else ():
        if mixer := layer.caching_mixer:
            yield _page(paging, mixer, stages - 1, paging.cache_dtype, is_draft=True)


def _page(paging: Paging, mixer: Mixer, stage: int, cache_dtype: str, *, is_draft: bool = False) -> _Page:
    if not isinstance(mixer, TokenMixer):
        return _Page(mixer, stage, paging.block_size, 0, 0, is_draft)
    size_bytes = paging.block_size * cache_formats.token_bytes(mixer, paging.parallelism.tensor, cache_dtype)
    return _Page(mixer, stage, paging.block_size, size_bytes, mixer.window_tokens, is_draft)


def _of_one_size(pages: Sequence[_Page]) -> list[_Page]:
    """A smaller page takes more tokens if that fills it exactly, and is padded otherwise."""
    largest = max(page.size_bytes for page in pages)

    def enlarged(page: _Page) -> _Page:
        ratio = largest // page.size_bytes if page.size_bytes and largest % page.size_bytes == 0 else 1
        return page._replace(size_bytes=largest, block_tokens=page.block_tokens * ratio)

    return list(map(enlarged, pages))


def _group_width(kinds: Sequence[Sequence[_Page]]) -> int:
    """A drafter's own window layers are few, and are not left to narrow every group."""
    sizing = [layers for layers in kinds if not all(page.is_draft and page.window_tokens for page in layers)]
    fewest, most = min(map(len, sizing)), max(map(len, sizing))
    return most if most < _WIDEST_PADDING * fewest else fewest


def _bytes_by_stage(group: Sequence[_Page]) -> Counter[int]:
    sizes = Counter[int]()
    for page in group:
        sizes[page.stage] += page.size_bytes
    return sizes
