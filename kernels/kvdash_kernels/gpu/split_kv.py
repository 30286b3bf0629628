"""Splits a step's attention into work items of similar cost, on the host.

An item is seven numbers: its first row, how many rows it has, its chunk, the positions at which its
part of the context starts and stops, and which split of that part it reads, of how many. An item
of no rows does nothing.
"""

import numpy as np
from numpy.typing import NDArray

from kvdash_kernels.paging import Batch

ITEM_NUMBERS = 7
PREFILL_ITEM_TOKENS = 128
MIN_SPLIT_TOKENS = 128

Integers = NDArray[np.integer]


def plan_prefill(batch: Batch, chunks: Integers) -> Integers:
    """Items for these chunks of several tokens. The last, which read the most, come first."""
    if not len(chunks):
        return np.zeros((0, ITEM_NUMBERS), np.int32)
    firsts, ends = batch.starts[chunks], batch.starts[chunks + 1]
    owners, index = enumerate_counts(-(-(ends - firsts) // PREFILL_ITEM_TOKENS))
    rows = firsts[owners] + index * PREFILL_ITEM_TOKENS
    sizes = np.minimum(ends[owners] - rows, PREFILL_ITEM_TOKENS)
    stops = batch.positions[rows + sizes - 1] + 1
    return as_items(len(rows), rows, sizes, chunks[owners], 0, stops, 0, 1)[::-1]


def plan_decode(batch: Batch, chunks: Integers, starts: Integers, spare_items: int) -> tuple[Integers, Integers]:
    """These chunks of one token, cut along their contexts from `starts`, and each one's first item.

    There are always `spare_items` more items than chunks, so a captured grid fits any contexts.
    """
    rows = batch.starts[chunks]
    stops = batch.positions[rows] + 1
    splits = count_splits(stops - starts, spare_items)
    owners, index = enumerate_counts(splits)
    fields = rows[owners], 1, chunks[owners], starts[owners], stops[owners], index, splits[owners]
    return as_items(len(chunks) + spare_items, *fields), np.flatnonzero(index == 0)


def count_splits(tokens: Integers, spare_items: int) -> Integers:
    """For each of these lengths at least one, and at most `spare_items` more in all."""
    split_tokens = max(MIN_SPLIT_TOKENS, -(-tokens.sum() // spare_items))
    return np.maximum(1, -(-tokens // split_tokens))


def as_items(count: int, rows: Integers, *fields: Integers | int) -> Integers:
    """An item for each of `rows`, and then empty ones up to `count`."""
    items = np.zeros((count, ITEM_NUMBERS), np.int32)
    for column, field in enumerate((rows, *fields)):
        items[: len(rows), column] = field
    return items


def enumerate_counts(counts: Integers) -> tuple[Integers, Integers]:
    """For counts [2, 0, 1], the owners [0, 0, 2] and the indices [0, 1, 0]."""
    owners = np.arange(len(counts)).repeat(counts)
    return owners, np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
