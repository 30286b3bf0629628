"""Hits at every cache size at once, from one pass over reuse distances.

A least-recently-used cache holds a block for as long as the blocks touched since then fit beside
it. A request touches its blocks deepest first, and a later one takes over a leading run of them. So
it is enough to count, for each request, the blocks that it was the last to touch, and a run of
blocks has consecutive distances.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kvdash_inference.cache.specs import attention_specs
from kvdash_inference.engines.kvdash.layout import PoolLayout
from kvdash_inference.replay.columns import Column, ranges, starts
from kvdash_inference.replay.trace import Trace

# Windows and state are kept at the end of a request's prompt and at the end of its answer.
_CHECKPOINTS_A_REQUEST = 2


class Visits(NamedTuple):
    """A request leaves `kept_blocks` (`key_counts` with keys), and can reuse `wanted_blocks`."""

    keys: Column
    key_counts: Column
    kept_blocks: Column
    wanted_blocks: Column

    @classmethod
    def of(cls, trace: Trace, requests: Column, block_size: int) -> "Visits":
        """The last token of a prompt is always computed, and that of an answer never."""
        kept, wanted = ((tokens[requests] - 1) // block_size for tokens in (trace.tokens, trace.prompt_tokens))
        key_counts = np.minimum(trace.whole_blocks[requests], kept)
        return cls(trace.first_keys(requests, key_counts), key_counts, kept, wanted)


@dataclass(frozen=True)
class Reuse:
    needed_blocks: Column
    """For each reuse, in rising order, the smallest cache in which it is a hit."""

    def hits(self, capacity_blocks: int) -> int:
        return int(np.searchsorted(self.needed_blocks, capacity_blocks, side="right"))

    @property
    def largest_useful_blocks(self) -> int:
        return int(self.needed_blocks.max(initial=0))


def measure_reuse(visits: Visits, layout: PoolLayout) -> Reuse:
    _, needed_blocks = reuses_of_visits(visits, layout)
    needed_blocks.sort()
    return Reuse(needed_blocks)


def reuses_of_visits(visits: Visits, layout: PoolLayout) -> tuple[Column, Column]:
    """For each reuse of a block, its visit and the smallest cache in which it is a hit.

    Exact for full attention. Windows and state count as extra room that each request takes.
    """
    width = sum(spec.width for spec in attention_specs(layout) if spec.kind == "full")
    sizes, size_of_visit = np.unique(visits.kept_blocks, return_inverse=True)
    blocks = [size * width + _checkpoint_blocks(layout, size) for size in sizes.tolist()]
    held = np.array(blocks, np.int64)
    visit, earlier, depth, length = _reused_runs(visits)
    # A visit first takes each of its runs from an earlier one, then holds all its own blocks.
    every_visit = np.arange(len(size_of_visit))
    order = np.argsort(np.concatenate([visit, every_visit]), kind="stable")
    owners = np.concatenate([earlier, every_visit])[order]
    changes = np.concatenate([-length * width, held[size_of_visit]])[order]
    touched_since = _sums_of_later_owners(owners, changes)[order < len(visit)]
    wanted = np.clip(visits.wanted_blocks[visit] - depth, 0, length)
    return np.repeat(visit, wanted), ranges(depth + 1, wanted) * width + np.repeat(touched_since, wanted)


def _reused_runs(visits: Visits) -> tuple[Column, Column, Column, Column]:
    """For each run of blocks that one earlier visit touched last: both visits, depth and length."""
    visit = np.repeat(np.arange(len(visits.key_counts), dtype=np.int32), visits.key_counts)
    earlier = _last_visits(visits.keys, visit)
    firsts = _run_starts(visit, earlier)
    lengths = np.diff(firsts, append=len(visit))
    is_reused = earlier[firsts] >= 0
    firsts, lengths = firsts[is_reused], lengths[is_reused]
    depths = firsts - starts(visits.key_counts)[visit[firsts]]
    return visit[firsts], earlier[firsts], depths, lengths


def _last_visits(keys: Column, visit: Column) -> Column:
    """For each key, the visit that had it last before; -1 if none did."""
    order = np.argsort(keys)
    firsts = _run_starts(keys[order])
    # Equal keys go back into their first order. A stable sort would take several times as long.
    order += np.repeat(firsts << 32, np.diff(firsts, append=len(keys)))
    order.sort()
    order &= 2**32 - 1
    before = np.roll(visit[order], 1)
    before[firsts] = -1
    earlier = np.empty_like(visit)
    earlier[order] = before
    return earlier


def _run_starts(*columns: Column) -> Column:
    """The first place, and each at which any column has another value than just before."""
    is_start = np.ones(len(columns[0]), bool)
    is_start[1:] = np.any([column[1:] != column[:-1] for column in columns], axis=0)
    return np.flatnonzero(is_start)


def _sums_of_later_owners(owners: Column, changes: Column) -> Column:
    """For each change, the sum of those before it that have a greater owner.

    Owners are compared a bit at a time, from the highest. Those that agree so far lie together, in
    their first order.
    """
    sums, order = np.zeros_like(changes), np.arange(len(owners))
    for bit in reversed(range(int(owners.max(initial=0)).bit_length())):
        high_bits = owners[order] >> bit
        is_set = (high_bits & 1).astype(bool)
        before = starts(changes[order] * is_set)
        firsts = _run_starts(high_bits >> 1)
        before -= np.repeat(before[firsts], np.diff(firsts, append=len(order)))
        sums[order[~is_set]] += before[~is_set]
        order = np.concatenate([order[~is_set], order[is_set]])
    return sums


def _checkpoint_blocks(layout: PoolLayout, kept_blocks: int) -> int:
    """Two windows that end close together share most of their blocks, so one is counted."""
    size = layout.block_size
    windowed = (group for group in layout.groups if group.window_tokens)
    windows = sum(group.peak_blocks(kept_blocks * size, size) for group in windowed)
    return windows + _CHECKPOINTS_A_REQUEST * layout.state_blocks
