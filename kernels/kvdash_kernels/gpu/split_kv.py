"""Splits a step's attention into work items of similar cost, on the host.

An item is five numbers: its first row, how many rows it has, its chunk, and which split of the
context it reads, of how many. An item of no rows does nothing.
"""

import numpy as np
from numpy.typing import NDArray

from kvdash_kernels.paging import Batch

ITEM_NUMBERS = 5
PREFILL_ITEM_TOKENS = 128
MIN_SPLIT_TOKENS = 128


def plan_prefill(batch: Batch) -> NDArray[np.integer]:
    """Items for the chunks of several tokens. The last, which read the most, come first."""
    counts = np.diff(batch.starts)
    chunks, index = _enumerate(np.where(counts > 1, -(-counts // PREFILL_ITEM_TOKENS), 0))
    rows = batch.starts[chunks] + index * PREFILL_ITEM_TOKENS
    sizes = np.minimum(batch.starts[chunks + 1] - rows, PREFILL_ITEM_TOKENS)
    return np.stack([rows, sizes, chunks, np.zeros_like(rows), np.ones_like(rows)], 1)[::-1]


def plan_decode(batch: Batch, spare_items: int) -> tuple[NDArray[np.integer], NDArray[np.integer]]:
    """The chunks of one token, cut along their contexts, and the index of each one's first item.

    There are always `spare_items` more items than such chunks, so a captured grid fits any
    contexts.
    """
    chunks = np.flatnonzero(np.diff(batch.starts) == 1)
    rows = batch.starts[chunks]
    contexts = batch.positions[rows] + 1
    split_tokens = max(MIN_SPLIT_TOKENS, -(-contexts.sum() // spare_items))
    splits = np.maximum(1, -(-contexts // split_tokens))
    owners, index = _enumerate(splits)
    items = np.zeros((len(chunks) + spare_items, ITEM_NUMBERS), np.int32)
    fields = [rows[owners], np.ones_like(index), chunks[owners], index, splits[owners]]
    items[: len(owners)] = np.stack(fields, 1)
    return items, np.flatnonzero(index == 0)


def _enumerate(counts: NDArray[np.integer]) -> tuple[NDArray[np.integer], NDArray[np.integer]]:
    """For counts [2, 0, 1], the owners [0, 0, 2] and the indices [0, 1, 0]."""
    owners = np.arange(len(counts)).repeat(counts)
    return owners, np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
