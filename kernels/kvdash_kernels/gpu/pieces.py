"""Cuts a step's attention into pieces of similar cost, on the host.

A piece is five numbers: its first row, how many rows it has, its chunk, and which part of the context it reads, of
how many. A piece of no rows does nothing.
"""

import numpy as np
from numpy.typing import NDArray

from kvdash_kernels.paging import Batch

PIECE_NUMBERS = 5
PROMPT_PIECE_TOKENS = 128
SHORTEST_PART_TOKENS = 128


def cut_prompts(batch: Batch) -> NDArray[np.integer]:
    """The chunks of several tokens, cut into runs of tokens. The last, which read the most, come first."""
    counts = np.diff(batch.starts)
    chunks, index = _enumerate(np.where(counts > 1, -(-counts // PROMPT_PIECE_TOKENS), 0))
    rows = batch.starts[chunks] + index * PROMPT_PIECE_TOKENS
    sizes = np.minimum(batch.starts[chunks + 1] - rows, PROMPT_PIECE_TOKENS)
    return np.stack([rows, sizes, chunks, np.zeros_like(rows), np.ones_like(rows)], 1)[::-1]


def cut_decodes(batch: Batch, spare_pieces: int) -> tuple[NDArray[np.integer], NDArray[np.integer]]:
    """The chunks of one token, cut along their contexts, and the index of each one's first piece.

    There are always `spare_pieces` more pieces than such chunks, so that a recorded grid fits any contexts.
    """
    chunks = np.flatnonzero(np.diff(batch.starts) == 1)
    rows = batch.starts[chunks]
    contexts = batch.positions[rows] + 1
    part_tokens = max(SHORTEST_PART_TOKENS, -(-contexts.sum() // spare_pieces))
    parts = np.maximum(1, -(-contexts // part_tokens))
    owners, index = _enumerate(parts)
    pieces = np.zeros((len(chunks) + spare_pieces, PIECE_NUMBERS), np.int32)
    pieces[: len(owners)] = np.stack([rows[owners], np.ones_like(index), chunks[owners], index, parts[owners]], 1)
    return pieces, np.flatnonzero(index == 0)


def _enumerate(counts: NDArray[np.integer]) -> tuple[NDArray[np.integer], NDArray[np.integer]]:
    """For counts [2, 0, 1], the owners [0, 0, 2] and the indices [0, 1, 0]."""
    owners = np.arange(len(counts)).repeat(counts)
    return owners, np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
