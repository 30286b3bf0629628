"""Rotation, writes to the paged cache, and block copies.

A head's part of a block is laid out as panels, so that attention multiplies by it in place: keys
[head_dim / pair, block_size, pair], then values [block_size / pair, head_dim, pair]. A latent cache
is [block_size, rank + rope].
"""

import math
from typing import NamedTuple

from numba import float32

from kvdash_kernels.cpu.compiler import Task, kernel
from kvdash_kernels.cpu.system import address_of, memcpy
from kvdash_kernels.cpu.views import View, at, spans, strided


class BatchRows(NamedTuple):
    """The batch: each row's position and chunk, and each chunk's first row."""

    positions: View
    chunks: View
    starts: View


class Pages(NamedTuple):
    """One layer's cache. `blocks` has a row for each block, and `tables` one for each chunk."""

    blocks: View
    tables: View
    block_size: int
    pair: int
    key_dim: int
    value_dim: int


@kernel
def find_angles(task: Task, angles: View, positions: View, frequencies: View, half: int, scale: float) -> None:
    """A row of `angles` is the cosines, then the sines."""
    for row in range(task.first, task.last):
        for i in range(half):
            angle = float32(positions[row]) * frequencies[i]
            angles[row, i], angles[row, half + i] = math.cos(angle) * scale, math.sin(angle) * scale


@kernel
def rotate(task: Task, x: View, angles: View, heads: int, head_step: int, half: int, interleaved: bool) -> None:
    for row in range(task.first, task.last):
        cos, sin = at(angles, row, 0), at(angles, row, half)
        for head in range(heads):
            first, second = at(x, row, head * head_step), at(x, row, head * head_step + half)
            if interleaved:
                for i in range(half):
                    even, odd = first[2 * i], first[2 * i + 1]
                    first[2 * i] = even * cos[i] - odd * sin[i]
                    first[2 * i + 1] = odd * cos[i] + even * sin[i]
            else:
                for lanes in spans(half):
                    a, b, c, s = first[lanes], second[lanes], cos[lanes], sin[lanes]
                    first[lanes], second[lanes] = a * c - b * s, b * c + a * s


@kernel
def _place(pages: Pages, batch: BatchRows, row: int) -> tuple[View, int]:
    block, slot = divmod(batch.positions[row], pages.block_size)
    return at(pages.blocks, pages.tables[batch.chunks[row], block], 0), slot


@kernel
def write_heads(task: Task, x: View, kv_heads: int, pages: Pages, batch: BatchRows) -> None:
    """A row of `x` is the keys of all heads, then their values."""
    size, pair, dim = pages.block_size, pages.pair, pages.key_dim
    for row in range(task.first, task.last):
        block, slot = _place(pages, batch, row)
        # Values are read in pairs, and zero times whatever a dirty block holds might not be zero.
        is_unpaired = slot % pair < pair - 1 and row + 1 == batch.starts[batch.chunks[row] + 1]
        for head in range(kv_heads):
            key, value = strided(at(x, row, head * dim), pair), at(x, row, (kv_heads + head) * dim)
            keys = strided(at(block, 0, 2 * head * size * dim + slot * pair), size * pair)
            value_row = (2 * head + 1) * size + slot - slot % pair
            values = strided(at(block, 0, value_row * dim + slot % pair), pair)
            for half in range(pair):
                for step in range(dim // pair):
                    keys[step, half] = key[step, half]
            for i in range(dim):
                values[i, 0] = value[i]
            for i in range(dim if is_unpaired else 0):
                values[i, 1] = 0


@kernel
def write_latent(task: Task, x: View, pages: Pages, batch: BatchRows) -> None:
    for row in range(task.first, task.last):
        block, slot = _place(pages, batch, row)
        for lanes in spans(pages.key_dim):
            strided(block, pages.key_dim)[slot, lanes] = x[row, lanes]


@kernel
def copy_blocks(task: Task, source: View, target: View, pairs: View, block_bytes: int) -> None:
    for i in range(task.first, task.last):
        start, end = at(source, pairs[i, 0], 0), at(target, pairs[i, 1], 0)
        memcpy(address_of(end), address_of(start), block_bytes)
