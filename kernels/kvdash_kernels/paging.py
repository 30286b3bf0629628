"""The pool of blocks, and how a step's tokens find their place in it."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Pool:
    """uint8 [blocks, block_bytes]. A block is contiguous, so moving it is one copy."""

    blocks: Tensor
    block_size: int


@dataclass(frozen=True)
class Region:
    """Where one layer keeps its cache, in a request's blocks.

    Attention: the layer's `block_size` tokens start at `offset_bytes` of every block of table
    `group`. Recurrent state: the state table's blocks are read as one string, and the state starts
    at `offset_bytes` of it. The order of the numbers inside a region is the back end's own. The
    offset and the block's bytes are multiples of the dtype's size. An fp8 cache is unscaled and
    saturates.
    """

    group: int
    offset_bytes: int
    dtype: torch.dtype


@dataclass(frozen=True, eq=False)
class Batch:
    """One step, in contiguous host arrays: a chunk of consecutive tokens for each request.

    `tables[group, chunk, position // block_size]` is the block of a position; entries that a window
    has left behind are never read. A chunk at position 0 takes its recurrent state to be zeros.
    """

    tokens: NDArray[np.int64]  # [tokens]
    positions: NDArray[np.int64]  # [tokens]
    starts: NDArray[np.int32]  # [chunks + 1]: each chunk's first row, then the number of tokens
    tables: NDArray[np.int32]  # [groups, chunks, any width that holds the longest]
    state_tables: NDArray[np.int32]  # [chunks, state blocks]
    logit_rows: NDArray[np.int64]  # the rows whose logits are wanted; may be empty
    sampled: Tensor | None = None
    """The last step's tokens, on the device. In `tokens`, a negative `~row` stands for one."""

    def fill_pending(self, tokens: Tensor) -> None:
        """Put those into the device's copy of `tokens`. A row that failed is given token 0."""
        if self.sampled is not None:
            tokens = tokens[: len(self.tokens)]
            pending = self.sampled[(~tokens).clamp(min=0)].clamp(min=0)
            tokens.copy_(pending.where(tokens < 0, tokens))


@dataclass(frozen=True)
class Limits:
    """The largest batch that a program will be given."""

    tokens: int
    chunks: int
    table_blocks: int
    logit_rows: int
