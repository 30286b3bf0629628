"""Finds the blocks that several decoding requests share, so that attention reads them once."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvdash_kernels import ops
from kvdash_kernels.paging import Batch

MIN_SHARERS = 4
MIN_SHARED_TOKENS = 256
# Each costs the host some tens of microseconds a step.
_MOST_PREFIXES = 16


class SharedPrefix(NamedTuple):
    """These chunks of one token have the same blocks from position `start` to `stop`."""

    chunks: NDArray[np.intp]
    start: int
    stop: int


def full_attention(model: Sequence[ops.Op]) -> list[ops.AnyAttention]:
    """The layers that read a context from its start."""
    return [op for op in model if isinstance(op, ops.AnyAttention) and not op.window_tokens]


def shared_prefixes(batch: Batch, groups: Sequence[int], block_size: int) -> list[SharedPrefix]:
    """Those of the tables `groups`. Each comes before the ones that continue it for fewer chunks."""
    if not groups or len(batch.starts) <= MIN_SHARERS:
        return []
    full_blocks = batch.positions[batch.starts[:-1]] // block_size
    least_blocks = -(-MIN_SHARED_TOKENS // block_size)

    def search(chunks: NDArray[np.intp], first: int) -> Iterator[SharedPrefix]:
        chunks = chunks[full_blocks[chunks] >= first + least_blocks]
        if len(chunks) < MIN_SHARERS:
            return
        probes = batch.tables[groups[0], chunks, first + least_blocks - 1]
        for block in _commonest(probes):
            sharers = chunks[probes == block]
            tables = batch.tables[..., first : full_blocks[sharers].min()][np.ix_(groups, sharers)]
            last = first + _equal_columns(tables)
            if last - first >= least_blocks:
                yield SharedPrefix(sharers, first * block_size, last * block_size)
                yield from search(sharers, last)

    decodes = np.flatnonzero(np.diff(batch.starts) == 1)
    return list(islice(search(decodes, 0), _MOST_PREFIXES))


def _commonest(blocks: NDArray[np.int32]) -> NDArray[np.int32]:
    distinct, counts = np.unique(blocks, return_counts=True)
    return distinct[np.argsort(-counts)[: (counts >= MIN_SHARERS).sum()]]


def _equal_columns(tables: NDArray[np.int32]) -> int:
    """For how many of their first blocks all the chunks of [groups, chunks, blocks] agree."""
    agrees = (tables == tables[:, :1]).all((0, 1))
    return len(agrees) if agrees.all() else int(agrees.argmin())
