"""How the recurrent kernels find a chunk and its state. A grid's first axis is a list of chunks."""

from typing import Any

import triton
import triton.language as tl

from kvdash_kernels.gpu.batch import DeviceBatch
from kvdash_kernels.paging import Region


def state_arguments(region: Region, step: DeviceBatch) -> tuple[Any, ...]:
    blocks, tables = step.pool.blocks.view(region.dtype), step.state_tables
    offset = region.offset_bytes // region.dtype.itemsize
    return blocks, tables, tables.stride(0), offset, blocks.shape[1], step.starts, step.positions


@triton.jit
def read_chunk(chunks, starts, positions, tables, table_stride):
    """This program's chunk: its first row, number of tokens, first position and table."""
    chunk = tl.load(chunks + tl.program_id(0))
    first_row = tl.load(starts + chunk)
    count = tl.load(starts + chunk + 1) - first_row
    return first_row.to(tl.int64), count, tl.load(positions + first_row), tables + chunk * table_stride


@triton.jit
def find_state(blocks, table, places, live, BLOCK_NUMBERS: tl.constexpr):
    block = tl.load(table + places // BLOCK_NUMBERS, live, 0).to(tl.int64)
    return blocks + block * BLOCK_NUMBERS + places % BLOCK_NUMBERS
