"""A batch on the device. Batches of one shape have the same addresses, as a CUDA graph needs.

A row at position -1 is padding: it neither reads nor writes the pool.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kvdash_kernels import ops
from kvdash_kernels.gpu.cascade import CascadePlanner
from kvdash_kernels.gpu.fused_attention import FusedKernel
from kvdash_kernels.gpu.properties import GpuProperties
from kvdash_kernels.gpu.split_kv import ITEM_NUMBERS, Integers, plan_decode, plan_prefill
from kvdash_kernels.paging import Batch, Limits, Pool
from kvdash_kernels.staging import stage

# Triton compiles a kernel anew for a pointer or a stride that is not a multiple of this.
_ALIGNMENT = 16
# Enough programs of decode attention that every processor stays busy while the last ones finish.
_PROGRAMS_A_PROCESSOR = 8
# Each item has a partial result to write and merge, so few heads do not earn ever more items.
_MOST_ITEMS_A_PROCESSOR = 2
# A long chunk has enough rows to pay for copying or expanding its keys, and enough scores that the
# paged kernel would take longer than the host takes to launch the fused one.
LONG_CHUNK_TOKENS = 256
LONG_CHUNK_SCORES = {ops.PagedAttention: 1 << 23, ops.MlaAttention: 1 << 19}


class LongChunk(NamedTuple):
    chunk: int
    rows: slice
    first_position: int


@dataclass(frozen=True, eq=False)
class DeviceBatch:
    """The tensors are int32. `split_kv` and `cascade` describe the items."""

    card: GpuProperties
    pool: Pool
    fused: Mapping[ops.AnyAttention, FusedKernel]
    """The layers whose `long_chunks` go to a fused kernel, and whose items are the short ones."""
    long_chunks: Sequence[LongChunk]
    shared_item_rows: int
    tables: Tensor
    state_tables: Tensor
    tokens: Tensor
    positions: Tensor
    owners: Tensor
    """Each row's chunk."""
    starts: Tensor
    logit_rows: Tensor
    prompts: Tensor
    """The chunks of several tokens."""
    decodes: Tensor
    """The chunks of one token."""
    prefill_items: Tensor
    short_prefill_items: Tensor
    decode_items: Tensor
    first_items: Tensor
    shared_items: Tensor
    members: Tensor
    first_slots: Tensor


class Uploader:
    def __init__(
        self,
        model: Sequence[ops.Op],
        card: GpuProperties,
        pool: Pool,
        limits: Limits,
        fused: Mapping[ops.AnyAttention, FusedKernel] | None = None,
    ) -> None:
        self._card, self._pool, self._fused = card, pool, fused or {}
        attention = [op for op in model if isinstance(op, ops.AnyAttention)]
        kv_heads = min((op.kv_heads for op in attention), default=1)
        items_each = min(_MOST_ITEMS_A_PROCESSOR, -(-_PROGRAMS_A_PROCESSOR // kv_heads))
        self._spare_items = card.processors * items_each
        self._cascade = CascadePlanner(model, card, pool.block_size)
        self._long_scores = min((LONG_CHUNK_SCORES[type(op)] for op in self._fused), default=math.inf)
        groups = max((op.cache.group + 1 for op in attention), default=0)
        zeros = partial(pool.blocks.new_zeros, dtype=torch.int32)
        self._tables = zeros(groups, limits.chunks, _aligned(limits.table_blocks))
        self._state_tables = zeros(limits.chunks, _aligned(ops.state_blocks(model, pool)))
        # No list is longer than the tokens and the spare items. Nine hold numbers, and three items.
        longest = _aligned(limits.tokens + self._spare_items)
        shared_items = _aligned(self._cascade.count_items(limits.chunks))
        shared_numbers = shared_items * (ITEM_NUMBERS + 2 * self._cascade.item_rows)
        self._lists = zeros((9 + 3 * ITEM_NUMBERS) * longest + shared_numbers)

    @property
    def size_bytes(self) -> int:
        return self._tables.nbytes + self._state_tables.nbytes + self._lists.nbytes

    def upload(self, batch: Batch) -> DeviceBatch:
        _fill(self._tables, batch.tables)
        _fill(self._state_tables, batch.state_tables)
        counts = np.diff(batch.starts)
        prompts, decodes = np.flatnonzero(counts > 1), np.flatnonzero(counts == 1)
        long_chunks, short_prompts = self._split_by_length(batch, prompts)
        # The slots for partial results start with one for each decode item.
        *shared, shared_tokens = self._cascade.plan(batch, decodes, len(decodes) + self._spare_items)
        tokens, *lists = self._end_to_end(
            *(batch.tokens, batch.positions, np.arange(len(counts)).repeat(counts), batch.starts, batch.logit_rows),
            *(prompts, decodes, plan_prefill(batch, prompts), plan_prefill(batch, short_prompts)),
            *plan_decode(batch, decodes, shared_tokens, self._spare_items),
            *shared,
        )
        batch.fill_pending(tokens)
        fixed = self._card, self._pool, self._fused, long_chunks, self._cascade.item_rows
        return DeviceBatch(*fixed, self._tables, self._state_tables, tokens, *lists)

    def _split_by_length(self, batch: Batch, prompts: Integers) -> tuple[list[LongChunk], Integers]:
        long_chunks, short = [], []
        for chunk in prompts.tolist():
            first, end = batch.starts[chunk : chunk + 2].tolist()
            rows, position = end - first, int(batch.positions[first])
            if position >= 0 and rows >= LONG_CHUNK_TOKENS and rows * (position + rows) >= self._long_scores:
                long_chunks.append(LongChunk(chunk, slice(first, end), position))
            else:
                short.append(chunk)
        return long_chunks, np.array(short, np.intp)

    def _end_to_end(self, *arrays: Integers) -> list[Tensor]:
        """The vectors and matrices on the device, by one copy."""
        *starts, end = accumulate((_aligned(array.size) for array in arrays), initial=0)
        joined, views = np.zeros(end, np.int32), []
        for start, array in zip(starts, arrays, strict=True):
            joined[start : start + array.size] = array.ravel()
            views.append(self._lists.as_strided(array.shape, (*array.shape[1:], 1), start))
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
