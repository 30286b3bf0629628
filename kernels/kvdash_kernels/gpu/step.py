"""A batch on the device. Batches of one shape land at the same addresses, which lets a CUDA graph be replayed.

A row at position -1 is padding: it neither reads nor writes the pool.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kvdash_kernels import ops
from kvdash_kernels.gpu.card import Card
from kvdash_kernels.gpu.pieces import PIECE_NUMBERS, cut_decodes, cut_prompts
from kvdash_kernels.paging import Batch, Limits, Pool

# Triton compiles a kernel anew for a pointer or a stride that is not a multiple of this.
_ALIGNMENT = 16
# Enough programs of decode attention that every processor stays busy while the last ones finish.
_PROGRAMS_A_PROCESSOR = 8
# Each piece has a partial result to write and merge, so few heads do not earn ever more pieces.
_MOST_PIECES_A_PROCESSOR = 2


@dataclass(frozen=True, eq=False)
class Step:
    """All tensors are int32. `owners` is each row's chunk, and `first_pieces` indexes `decode_pieces`."""

    card: Card
    pool: Pool
    tables: Tensor
    state_tables: Tensor
    tokens: Tensor
    positions: Tensor
    owners: Tensor
    starts: Tensor
    logit_rows: Tensor
    prompt_pieces: Tensor
    decode_pieces: Tensor
    first_pieces: Tensor

    @property
    def chunks(self) -> int:
        return len(self.starts) - 1


class Uploader:
    def __init__(self, model: Sequence[ops.Op], card: Card, pool: Pool, limits: Limits) -> None:
        self._card, self._pool = card, pool
        attention = [op for op in model if isinstance(op, ops.Attention | ops.LatentAttention)]
        kv_heads = min((op.kv_heads if isinstance(op, ops.Attention) else 1 for op in attention), default=1)
        self._spare_pieces = card.processors * min(_MOST_PIECES_A_PROCESSOR, -(-_PROGRAMS_A_PROCESSOR // kv_heads))
        groups = max((op.cache.group + 1 for op in attention), default=0)
        zeros = pool.blocks.new_zeros
        self._tables = zeros(groups, limits.chunks, _aligned(limits.table_blocks), dtype=torch.int32)
        self._state_tables = zeros(limits.chunks, _aligned(ops.state_blocks(model, pool)), dtype=torch.int32)
        # No list of a step is longer than the tokens and the spare pieces, and two of the eight are of pieces.
        longest = _aligned(limits.tokens + self._spare_pieces)
        self._lists = zeros((6 + 2 * PIECE_NUMBERS) * longest, dtype=torch.int32)

    @property
    def size_bytes(self) -> int:
        return self._tables.nbytes + self._state_tables.nbytes + self._lists.nbytes

    def upload(self, batch: Batch) -> Step:
        _fill(self._tables, batch.tables)
        _fill(self._state_tables, batch.state_tables)
        owners = np.arange(len(batch.starts) - 1).repeat(np.diff(batch.starts))
        pieces = cut_prompts(batch), *cut_decodes(batch, self._spare_pieces)
        lists = self._end_to_end(batch.tokens, batch.positions, owners, batch.starts, batch.logit_rows, *pieces)
        return Step(self._card, self._pool, self._tables, self._state_tables, *lists)

    def _end_to_end(self, *arrays: NDArray[np.integer]) -> list[Tensor]:
        """The arrays on the device, by one copy."""
        starts = np.cumsum([0, *(_aligned(array.size) for array in arrays)]).tolist()
        joined, views = np.zeros(starts.pop(), np.int32), []
        for start, array in zip(starts, arrays, strict=True):
            joined[start : start + array.size] = array.ravel()
            views.append(self._lists[start : start + array.size].view(array.shape))
        _fill(self._lists, joined)
        return views


def idle_batch(tokens: int, chunks: int, limits: Limits) -> Batch:
    """Nothing but padding: chunks of one token, then a chunk of the rest."""
    starts = np.array([*range(chunks), tokens], np.int32)
    tables, logit_rows = np.zeros((0, 0, 0), np.int32), np.zeros(min(tokens, limits.logit_rows), np.int64)
    return Batch(
        np.zeros(tokens, np.int64), np.full(tokens, -1), starts, tables, np.zeros((0, 0), np.int32), logit_rows
    )


def pad(batch: Batch, idle: Batch) -> Batch:
    """A batch of decodes, filled up with the rows of a larger idle one."""
    tokens, positions, logit_rows = (
        np.concatenate([own, padding[len(own) :]])
        for own, padding in (
            (batch.tokens, idle.tokens),
            (batch.positions, idle.positions),
            (batch.logit_rows, idle.logit_rows),
        )
    )
    return replace(batch, tokens=tokens, positions=positions, starts=idle.starts, logit_rows=logit_rows)


def _fill(target: Tensor, source: NDArray[np.int32]) -> None:
    """Copy the corner that both have. CUDA has read pageable memory when the call returns, so `source` may go."""
    corner = tuple(slice(min(sizes)) for sizes in zip(target.shape, source.shape, strict=True))
    if source[corner].size:
        target[corner].copy_(torch.from_numpy(source[corner]), non_blocking=True)


def _aligned(count: int) -> int:
    return -(-count // _ALIGNMENT) * _ALIGNMENT
