"""How vLLM puts layers into groups, each of which has one table of blocks for a request.

Layers that all need the same tokens form one group, whatever their pages. Otherwise all layers get
pages of one size, and are put into groups of one width. A block holds one page for each layer of a
group, so a short group, or a state smaller than its page, is padded. A layer with less to cache
for a token takes more tokens to a page. Only DeepSeek V4's pages keep their own sizes.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache, reduce
from itertools import groupby
from operator import or_
from typing import NamedTuple

from kvdash_inference.capacity.drafting import Drafter
from kvdash_inference.capacity.layers import Mixer
from kvdash_inference.capacity.parallel import Parallelism, split_layers
from kvdash_inference.capacity.rounding import ceil_div, round_up
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.engines.vllm import cache_formats, packing
from kvdash_inference.engines.vllm.pages import Page, layer_pages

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
    packs_tightly: bool


class KvCacheGroup(NamedTuple):
    """Stands for `number` groups of one kind of layer."""

    mixer: Mixer
    number: int
    block_tokens: int
    window_tokens: int


class Grouping(NamedTuple):
    groups: tuple[KvCacheGroup, ...]
    stage_block_bytes: tuple[int, ...]
    """For each stage, what the group with the most there takes of a block."""


@lru_cache(maxsize=4096)
def group_layers(paging: Paging) -> Grouping:
    pages = list(_pages(paging, keeps_windows=True))
    if not paging.keeps_windows and any(page.kind[0] == "full" for page in pages):
        pages = list(_pages(paging, keeps_windows=False))
    is_packed = paging.shape.has_compression
    if len({page.kind for page in pages}) > 1 and not is_packed:
        pages = _of_one_size(pages)
    by_kind: dict[object, list[Page]] = {}
    for page in pages:
        by_kind.setdefault(page.kind, []).append(page)
    kinds = list(by_kind.values())
    dealt = packing.packed_groups(kinds) if is_packed else _equal_groups(kinds)
    groups = tuple(
        KvCacheGroup(first.mixer, len(members), first.block_tokens, first.window_tokens)
        for (first, *_), members in zip(kinds, dealt, strict=True)
    )
    return Grouping(groups, _stage_block_bytes(paging, [pages for members in dealt for pages in members]))


def _stage_block_bytes(paging: Paging, groups: Sequence[list[Page]]) -> tuple[int, ...]:
    is_packed = paging.shape.has_compression and len(groups) > 1
    if is_packed and not paging.packs_tightly:
        sizes = packing.loose_block_bytes(groups)
    else:
        sizes = reduce(or_, map(_bytes_by_stage, groups))
    step = packing.block_alignment_bytes(paging.shape.mixers, paging.block_size)
    return tuple(round_up(sizes[stage], step) for stage in range(paging.parallelism.pipeline))


def _pages(paging: Paging, *, keeps_windows: bool) -> Iterator[Page]:
    tp = paging.parallelism.tensor
    for (mixer, cache_dtype, stage, is_draft), run in groupby(_caching_layers(paging)):
        pages = layer_pages(mixer, tp, cache_dtype, paging.block_size, keeps_windows=keeps_windows)
        yield from [page._replace(stage=stage, is_draft=is_draft) for page in pages] * len(list(run))


def _caching_layers(paging: Paging) -> Iterator[tuple[Mixer, str, int, bool]]:
    """Each one's mixer, cache format and stage, and whether it is the drafter's."""
    layers, stages = paging.shape.layers, paging.parallelism.pipeline
    ends = cache_formats.unpacked_end_layers(paging.cache_dtype, paging.shape)
    for stage, span in enumerate(split_layers(len(layers), stages)):
        for index in span:
            if mixer := layers[index].caching_mixer:
                is_packed = ends <= index < len(layers) - ends
                yield mixer, paging.cache_dtype if is_packed else paging.dtype, stage, False
    for layer in paging.drafter.layers if paging.drafter else ():
        if mixer := layer.caching_mixer:
            yield mixer, paging.cache_dtype, stages - 1, True


def _equal_groups(kinds: Sequence[list[Page]]) -> list[packing.Members]:
    """Each kind's layers are dealt out like cards, into as many groups as the width asks for."""
    width = _group_width(kinds)
    numbers = (ceil_div(len(pages), width) for pages in kinds)
    return [[pages[n::number] for n in range(number)] for pages, number in zip(kinds, numbers, strict=True)]


def _of_one_size(pages: Sequence[Page]) -> list[Page]:
    """A smaller page takes more tokens if that fills it exactly, and is padded otherwise."""
    largest = max(page.size_bytes for page in pages)

    def enlarged(page: Page) -> Page:
        ratio = largest // page.size_bytes if page.size_bytes and largest % page.size_bytes == 0 else 1
        return page._replace(size_bytes=largest, block_tokens=page.block_tokens * ratio)

    return [page for first, run in groupby(pages) for page in [enlarged(first)] * len(list(run))]


def _group_width(kinds: Sequence[Sequence[Page]]) -> int:
    """A drafter's own window layers are few, and are not left to narrow every group."""
    sizing = [layers for layers in kinds if not all(page.is_draft and page.window_tokens for page in layers)]
    fewest, most = min(map(len, sizing)), max(map(len, sizing))
    return most if most < _WIDEST_PADDING * fewest else fewest


def _bytes_by_stage(group: Sequence[Page]) -> Counter[int]:
    sizes = Counter[int]()
    for page in group:
        sizes[page.stage] += page.size_bytes
    return sizes
