"""Hits at every cache size at once, from one pass over reuse distances.

A least-recently-used cache holds a block for as long as the blocks touched since then fit beside it. A request
touches its blocks deepest first, and a later one takes over a leading run of them. So it is enough to count, for each
request, the blocks that it was the last to touch, and a run of blocks has consecutive distances.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby, repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvdash_inference.cache.lanes import attention_lanes
from kvdash_inference.engines.kvdash.layout import PoolLayout

# Windows and state are kept at the end of a request's prompt and at the end of its answer.
_CHECKPOINTS_A_REQUEST = 2


class Visit(NamedTuple):
    """A request leaves `kept_blocks` in the cache, the first of them under `keys`. It can reuse `wanted_blocks`."""

    keys: Sequence[int]
    kept_blocks: int
    wanted_blocks: int


@dataclass(frozen=True)
class Reuse:
    needed_blocks: NDArray[np.int64]
    """For each reuse, in rising order, the smallest cache in which it is a hit."""

    def hits(self, capacity_blocks: int) -> int:
        return int(np.searchsorted(self.needed_blocks, capacity_blocks, side="right"))

    @property
    def largest_useful_blocks(self) -> int:
        return int(self.needed_blocks.max(initial=0))


def measure_reuse(visits: Sequence[Visit], layout: PoolLayout) -> Reuse:
    """Exact for full attention. Windows and state are counted as room that each request takes beside its blocks."""
    width = sum(lane.width for lane in attention_lanes(layout) if lane.kind == "full")
    checkpoint_blocks = cache(partial(_checkpoint_blocks, layout))
    held = _Sums(len(visits))
    last_visit: dict[int, int] = {}
    distances, lengths = [], []
    for index, (keys, kept_blocks, wanted_blocks) in enumerate(visits):
        depth = 0
        for earlier, run in groupby(map(last_visit.get, keys)):
            if earlier is None:
                break
            length = len(list(run))
            if depth < wanted_blocks:
                distances.append(held.after(earlier) + depth * width)
                lengths.append(min(length, wanted_blocks - depth))
            held.add(earlier, -length * width)
            depth += length
        last_visit.update(zip(keys, repeat(index)))
        held.add(index, kept_blocks * width + checkpoint_blocks(kept_blocks))
    runs = np.array(lengths, np.int64)
    places = np.arange(1, runs.sum() + 1) - np.repeat(runs.cumsum() - runs, runs)
    return Reuse(np.sort(np.repeat(np.array(distances, np.int64), runs) + places * width))


def _checkpoint_blocks(layout: PoolLayout, kept_blocks: int) -> int:
    """Two windows that end close together share most of their blocks, so one is counted."""
    size = layout.block_size
    windows = sum(group.peak_blocks(kept_blocks * size, size) for group in layout.groups if group.window_tokens)
    return windows + _CHECKPOINTS_A_REQUEST * layout.state_blocks


class _Sums:
    """A Fenwick tree over the visits, last first."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._tree = [0] * (size + 1)

    def add(self, index: int, amount: int) -> None:
        tree, size, node = self._tree, self._size, self._size - index
        while node <= size:
            tree[node] += amount
            node += node & -node

    def after(self, index: int) -> int:
        tree, total, node = self._tree, 0, self._size - index - 1
        while node:
            total += tree[node]
            node &= node - 1
        return total
