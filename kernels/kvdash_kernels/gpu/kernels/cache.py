"""Norms and rotates heads, on their way to attention or into the cache.

A layer's part of a block is [kv_heads, block_size, first and second], so that one head's tokens lie
together. The two halves of an entry are the key and the value, or the latent and the rotated key.
"""

from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from kvdash_kernels.gpu.batch import DeviceBatch
from kvdash_kernels.gpu.kernels.tiles import load_rows, padded, store_rows, tile_rows
from kvdash_kernels.paging import Pool, Region
from kvdash_kernels.weights import Norm, Rotary

# Few numbers a thread, because each exact sine is a long run of instructions.
_TILE_NUMBERS = 1024


@dataclass(frozen=True, eq=False)
class Heads:
    """[tokens, heads, dim] with any strides but the last, and what is to be done to each head."""

    numbers: Tensor
    norm: Norm | None = None
    rotary: Rotary | None = None

    def arguments(self) -> tuple[Any, ...]:
        norm = (self.norm.weight, float(self.norm.eps)) if self.norm else (None, None)
        rotary = self.rotary
        angles = (rotary.frequencies, float(rotary.scale)) if rotary else (None, None)
        pairs = (len(rotary.frequencies), rotary.interleaved) if rotary else (0, False)
        return self.numbers, *self.numbers.stride()[:2], *norm, *angles, self.numbers.shape[2], *pairs


def layer_cache(pool: Pool, region: Region) -> Tensor:
    """A view of the pool whose rows start at one layer's part of each block."""
    dtype = torch.uint8 if region.dtype == torch.float8_e4m3fn else region.dtype
    return pool.blocks.view(dtype)[:, region.offset_bytes // dtype.itemsize :]


def norm_rotate(heads: Heads, step: DeviceBatch) -> Tensor:
    """The heads normed and rotated, and contiguous."""
    tokens, count, dim = heads.numbers.shape
    out, rows = heads.numbers.new_empty(tokens, count, dim), max(1, _TILE_NUMBERS // padded(dim))
    grid = (triton.cdiv(tokens * count, rows),)
    _norm_rotate[grid](*heads.arguments(), out, step.positions, tokens, count, rows)
    return out


def write_cache(first: Heads, second: Heads, region: Region, step: DeviceBatch) -> None:
    tokens, count, dim = first.numbers.shape
    cache, table = layer_cache(step.pool, region), step.tables[region.group]
    rows = max(1, _TILE_NUMBERS // padded(dim))
    _write_cache[(triton.cdiv(tokens * count, rows),)](
        *first.arguments(), *second.arguments(), cache, cache.stride(0), table, table.stride(0),
        step.positions, step.owners, tokens, count, step.pool.block_size, rows,
    )  # fmt: skip


@triton.jit
def find_entries(
    cache, block_stride, table, head, positions, live, BLOCK_SIZE: tl.constexpr, ENTRY_NUMBERS: tl.constexpr
):
    blocks = tl.load(table + positions // BLOCK_SIZE, live, 0).to(tl.int64)
    return cache + blocks * block_stride + (head * BLOCK_SIZE + positions % BLOCK_SIZE) * ENTRY_NUMBERS


@triton.jit(do_not_specialize=["tokens"])
def _norm_rotate(
    source, token_stride, head_stride, weight, eps, frequencies, gain,
    DIM: tl.constexpr, PAIRS: tl.constexpr, INTERLEAVED: tl.constexpr,
    out, positions, tokens, HEADS: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    rows = tile_rows(tl.program_id(0), ROWS)
    token, head = rows // HEADS, rows % HEADS
    live = token < tokens
    _process_heads(
        source + token * token_stride + head * head_stride, out + rows * DIM, live,
        tl.load(positions + token, live, 0), weight, eps, frequencies, gain, DIM, PAIRS, INTERLEAVED,
    )  # fmt: skip


@triton.jit(do_not_specialize=["tokens"])
def _write_cache(
    a, a_token_stride, a_head_stride, a_weight, a_eps, a_frequencies, a_gain,
    A_DIM: tl.constexpr, A_PAIRS: tl.constexpr, A_INTERLEAVED: tl.constexpr,
    b, b_token_stride, b_head_stride, b_weight, b_eps, b_frequencies, b_gain,
    B_DIM: tl.constexpr, B_PAIRS: tl.constexpr, B_INTERLEAVED: tl.constexpr,
    cache, block_stride, table, table_stride, positions, owners, tokens,
    HEADS: tl.constexpr, BLOCK_SIZE: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    rows = tile_rows(tl.program_id(0), ROWS)
    token, head = rows // HEADS, rows % HEADS
    position = tl.load(positions + token, token < tokens, -1)
    live = position >= 0
    tables = table + tl.load(owners + token, live, 0) * table_stride
    entries = find_entries(cache, block_stride, tables, head, position, live, BLOCK_SIZE, A_DIM + B_DIM)
    _process_heads(
        a + token * a_token_stride + head * a_head_stride, entries, live, position,
        a_weight, a_eps, a_frequencies, a_gain, A_DIM, A_PAIRS, A_INTERLEAVED,
    )  # fmt: skip
    _process_heads(
        b + token * b_token_stride + head * b_head_stride, entries + A_DIM, live, position,
        b_weight, b_eps, b_frequencies, b_gain, B_DIM, B_PAIRS, B_INTERLEAVED,
    )  # fmt: skip


@triton.jit
def _process_heads(
    sources, targets, live, positions, weight, eps, frequencies, gain,
    DIM: tl.constexpr, PAIRS: tl.constexpr, INTERLEAVED: tl.constexpr,
):  # fmt: skip
    """One head a row, from `sources` to `targets`: its pairs rotated, and the rest as it is."""
    factor = None
    if weight is not None:
        whole = load_rows(sources, live, DIM).to(tl.float32)
        factor = tl.rsqrt(tl.sum(whole * whole, 1) / DIM + eps)[:, None]
    if PAIRS > 0:
        STRIDE: tl.constexpr = 2 if INTERLEAVED else 1
        PARTNER: tl.constexpr = 1 if INTERLEAVED else PAIRS
        x = _load_normed(sources, live, weight, factor, 0, PAIRS, STRIDE)
        y = _load_normed(sources, live, weight, factor, PARTNER, PAIRS, STRIDE)
        pairs = tl.arange(0, padded(PAIRS))[None, :]
        angles = positions.to(tl.float32)[:, None] * tl.load(frequencies + pairs, pairs < PAIRS, 0)
        cos, sin = tl.cos(angles) * gain, tl.sin(angles) * gain
        store_rows(targets, live, x * cos - y * sin, PAIRS, STRIDE)
        store_rows(targets + PARTNER, live, y * cos + x * sin, PAIRS, STRIDE)
    if DIM > 2 * PAIRS:
        rest = _load_normed(sources, live, weight, factor, 2 * PAIRS, DIM - 2 * PAIRS, 1)
        store_rows(targets + 2 * PAIRS, live, rest, DIM - 2 * PAIRS)


@triton.jit
def _load_normed(sources, live, weight, factor, FIRST: tl.constexpr, COUNT: tl.constexpr, STRIDE: tl.constexpr):
    x = load_rows(sources + FIRST, live, COUNT, STRIDE).to(tl.float32)
    if weight is not None:
        columns = tl.arange(0, padded(COUNT))[None, :]
        x *= factor * tl.load(weight + FIRST + columns * STRIDE, columns < COUNT, 0)
    return x
