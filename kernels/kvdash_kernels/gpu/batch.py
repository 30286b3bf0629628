"""A batch on the device. Batches of one shape have the same addresses, as a CUDA graph needs.

A row at position -1 is padding: it neither reads nor writes the pool.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kvdash_kernels import ops
from kvdash_kernels.gpu.properties import GpuProperties
from kvdash_kernels.gpu.split_kv import ITEM_NUMBERS, plan_decode, plan_prefill
from kvdash_kernels.paging import Batch, Limits, Pool
from kvdash_kernels.staging import stage

# Triton compiles a kernel anew for a pointer or a stride that is not a multiple of this.
_ALIGNMENT = 16
# Enough programs of decode attention that every processor stays busy while the last ones finish.
_PROGRAMS_A_PROCESSOR = 8
# Each item has a partial result to write and merge, so few heads do not earn ever more items.
_MOST_ITEMS_A_PROCESSOR = 2


@dataclass(frozen=True, eq=False)
class DeviceBatch:
    """All are int32. `owners` is each row's chunk, and `first_items` indexes `decode_items`."""

    card: GpuProperties
    pool: Pool
    tables: Tensor
    state_tables: Tensor
    tokens: Tensor
    positions: Tensor
    owners: Tensor
    starts: Tensor
    logit_rows: Tensor
    prefill_items: Tensor
    decode_items: Tensor
    first_items: Tensor

    @property
    def chunks(self) -> int:
        return len(self.starts) - 1


class Uploader:
    def __init__(self, model: Sequence[ops.Op], card: GpuProperties, pool: Pool, limits: Limits) -> None:
        self._card, self._pool = card, pool
        attention = [op for op in model if isinstance(op, ops.AnyAttention)]
        kv_heads = min((op.kv_heads if isinstance(op, ops.PagedAttention) else 1 for op in attention), default=1)
        items_each = min(_MOST_ITEMS_A_PROCESSOR, -(-_PROGRAMS_A_PROCESSOR // kv_heads))
        self._spare_items = card.processors * items_each
        groups = max((op.cache.group + 1 for op in attention), default=0)
        zeros = partial(pool.blocks.new_zeros, dtype=torch.int32)
        self._tables = zeros(groups, limits.chunks, _aligned(limits.table_blocks))
        self._state_tables = zeros(limits.chunks, _aligned(ops.state_blocks(model, pool)))
        # No list is longer than the tokens and the spare items, and two of the eight hold items.
        longest = _aligned(limits.tokens + self._spare_items)
        self._lists = zeros((6 + 2 * ITEM_NUMBERS) * longest)

    @property
    def size_bytes(self) -> int:
        return self._tables.nbytes + self._state_tables.nbytes + self._lists.nbytes

    def upload(self, batch: Batch) -> DeviceBatch:
        _fill(self._tables, batch.tables)
        _fill(self._state_tables, batch.state_tables)
        owners = np.arange(len(batch.starts) - 1).repeat(np.diff(batch.starts))
        items = plan_prefill(batch), *plan_decode(batch, self._spare_items)
        rows = batch.tokens, batch.positions, owners, batch.starts, batch.logit_rows
        tokens, *lists = self._end_to_end(*rows, *items)
        batch.fill_pending(tokens)
        return DeviceBatch(self._card, self._pool, self._tables, self._state_tables, tokens, *lists)

    def _end_to_end(self, *arrays: NDArray[np.integer]) -> list[Tensor]:
        """The arrays on the device, by one copy."""
        starts = np.cumsum([0, *(_aligned(array.size) for array in arrays)]).tolist()
        joined, views = np.zeros(starts.pop(), np.int32), []
        for start, array in zip(starts, arrays, strict=True):
            joined[start : start + array.size] = array.ravel()
            views.append(self._lists[start : start + array.size].view(array.shape))
        _fill(self._lists, joined)
        return views


def dummy_batch(tokens: int, chunks: int, limits: Limits) -> Batch:
    """Nothing but padding: chunks of one token, then a chunk of the rest."""
    starts = np.array([*range(chunks), tokens], np.int32)
    tables, state_tables = np.zeros((0, 0, 0), np.int32), np.zeros((0, 0), np.int32)
    zeros, padding = np.zeros(tokens, np.int64), np.full(tokens, -1)
    return Batch(zeros, padding, starts, tables, state_tables, zeros[: limits.logit_rows])


def as_decodes(batch: Batch) -> Batch:
    """A chunk for each token, so that a graph can run it. A layer writes all keys before it reads."""
    rows = len(batch.tokens)
    if rows == len(batch.starts) - 1:
        return batch
    tables = batch.tables.repeat(np.diff(batch.starts), axis=1)
    return replace(batch, starts=np.arange(rows + 1, dtype=np.int32), tables=tables)


def pad(batch: Batch, dummy: Batch) -> Batch:
    """A batch of decodes, filled up with the rows of a larger dummy one."""

    def padded(own: NDArray[np.int64], padding: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.concatenate([own, padding[len(own) :]])

    tokens, positions = padded(batch.tokens, dummy.tokens), padded(batch.positions, dummy.positions)
    logit_rows = padded(batch.logit_rows, dummy.logit_rows)
    return replace(batch, tokens=tokens, positions=positions, starts=dummy.starts, logit_rows=logit_rows)


def _fill(target: Tensor, source: NDArray[np.int32]) -> None:
    """Copy the corner that both have."""
    corner = tuple(slice(min(sizes)) for sizes in zip(target.shape, source.shape, strict=True))
    if source[corner].size:
        target[corner].copy_(stage(source[corner], target.device), non_blocking=True)


def _aligned(count: int) -> int:
    return -(-count // _ALIGNMENT) * _ALIGNMENT
