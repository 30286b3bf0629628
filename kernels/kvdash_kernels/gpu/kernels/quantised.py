"""Products with a checkpoint's quantised matrices, which are dequantised in registers.

Weights are the left operand of each product. Hopper takes only that one from registers, and it
leaves the narrow side of a tile to the tokens. Few tokens make few tiles, so each tile's columns
are then divided among several programs (split-K), and a second kernel adds their sums in order.

No instruction here converts a code: its bits are read as a tiny number of the activations' type,
and multiplied by a power of two. That takes less time, and needs no fp8 hardware.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from kvdash_kernels.gpu.kernels.tiles import expert_rows, find_expert, tile_rows
from kvdash_kernels.weights import QuantisedLinear

# By bits and tokens: a tile's rows of codes, its warps and its greatest depth. Those for many tokens
# are the largest that spill no registers on sm_80 or sm_90. All fit 99 KiB of shared memory.
_TILES = {
    (4, 32): (64, 4, 128),
    (4, 64): (64, 4, 64),
    (4, 128): (128, 8, 32),
    (8, 32): (64, 4, 128),
    (8, 64): (128, 4, 64),
    (8, 128): (128, 8, 64),
}
# Two for each processor of the largest cards, so that one computes while the other waits for memory.
_WANTED_PROGRAMS = 256
_ELEMENTS_A_PROGRAM = 1024


class ExpertTiles(NamedTuple):
    """What `experts.Assignment` has found. A row of the result is a token with one of its experts."""

    chosen: Tensor
    counts: Tensor
    members: Tensor


@dataclass(frozen=True)
class QuantisedTile:
    """A program multiplies `rows` tokens by `code_rows` rows of codes, in `steps` steps of `depth` columns."""

    rows: int
    code_rows: int
    warps: int
    depth: int
    steps: int
    splits: int

    @classmethod
    def plan(cls, linear: QuantisedLinear, rows: int, row_tiles: int) -> "QuantisedTile":
        code_rows, warps, depth = _TILES[linear.bits, max(32, rows)]
        depth = math.gcd(linear.group_size, depth)
        all_steps = linear.columns // depth
        tiles = row_tiles * triton.cdiv(linear.weight.shape[-2], code_rows)
        # A split must be long enough to fill the pipeline, and to outweigh the sums that it writes.
        most_splits = max(1, linear.columns // max(256, 8 * rows))
        steps = triton.cdiv(all_steps, min(most_splits, triton.cdiv(_WANTED_PROGRAMS, tiles)))
        return cls(rows, code_rows, warps, depth, steps, triton.cdiv(all_steps, steps))


def project_quantised(x: Tensor, linear: QuantisedLinear) -> Tensor:
    rows = 16 if x.dtype == torch.float32 else min(128, max(16, triton.next_power_of_2(len(x))))
    row_tiles = triton.cdiv(len(x), rows)
    return multiply(x, linear, QuantisedTile.plan(linear, rows, row_tiles), row_tiles)


def multiply(
    x: Tensor, linear: QuantisedLinear, launch: QuantisedTile, row_tiles: int, experts: ExpertTiles | None = None
) -> Tensor:
    """[rows, outputs]. With `experts`, `x` has a row for each token or for each row of the result."""
    chosen, counts, members = experts or (None,) * 3
    rows = len(x) if chosen is None else chosen.numel()
    tokens, stack_size = (rows, 1) if chosen is None else (len(chosen), len(linear.weight))
    if linear.order is not None:
        x = _gathered(x, linear.order, chosen, rows)
    out = x.new_empty(rows, linear.outputs)
    is_split = launch.splits > 1
    sums = x.new_empty(launch.splits, *out.shape, dtype=torch.float32) if is_split else out
    _multiply[(row_tiles, triton.cdiv(linear.weight.shape[-2], launch.code_rows), launch.splits)](
        x, x.stride(0), sums, linear.weight.view(torch.uint8), linear.scales, linear.zeros,
        None if is_split else linear.bias, counts, members, tokens, rows, launch.steps,
        rows // len(x), stack_size, linear.columns, linear.outputs, linear.bits, linear.is_fp8,
        linear.group_size, launch.rows, launch.code_rows, launch.depth,
        num_warps=launch.warps, num_stages=4,
    )  # fmt: skip
    if is_split:
        _add_splits[(triton.cdiv(out.numel(), _ELEMENTS_A_PROGRAM),)](
            sums, linear.bias, out, rows, launch.splits, linear.outputs, _ELEMENTS_A_PROGRAM
        )
    return out


def _gathered(x: Tensor, order: Tensor, chosen: Tensor | None, rows: int) -> Tensor:
    columns = order.shape[-1]
    out = x.new_empty(rows, columns)
    _gather[(rows, triton.cdiv(columns, _ELEMENTS_A_PROGRAM))](
        x, x.stride(0), order, chosen, out, rows // len(x), columns, _ELEMENTS_A_PROGRAM
    )
    return out


@triton.jit
def _gather(x, stride, order, chosen, out, SHARING: tl.constexpr, COLUMNS: tl.constexpr, TILE: tl.constexpr):
    row, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * TILE + tl.arange(0, TILE)
    held = columns < COLUMNS
    if chosen is not None:
        order += tl.load(chosen + row) * COLUMNS
    inputs = tl.load(order + columns, held, 0)
    tl.store(out + row * COLUMNS + columns, tl.load(x + row // SHARING * stride + inputs), held)


@triton.jit(do_not_specialize=["tokens", "all_rows", "steps"])
def _multiply(
    x, stride, out, codes, scales, zeros, bias, counts, members, tokens, all_rows, steps,
    SHARING: tl.constexpr, EXPERTS: tl.constexpr, COLUMNS: tl.constexpr, OUTPUTS: tl.constexpr,
    BITS: tl.constexpr, IS_FP8: tl.constexpr, GROUP: tl.constexpr,
    ROWS: tl.constexpr, TILE: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """`SHARING` rows of `out` come from each row of `x`. The layout is that of `reference.quantised`."""
    tile, split = tl.program_id(0), tl.program_id(2)
    if counts is None:
        rows, matrix = tile_rows(tile, ROWS), tl.full([], 0, tl.int64)
        live = rows < tokens
    else:
        expert, first_place = find_expert(tile, counts, EXPERTS, ROWS)
        if expert >= EXPERTS:
            return
        rows, live = expert_rows(expert, first_place, counts, members, tokens, ROWS)
        matrix = expert.to(tl.int64)
    CODE_ROWS: tl.constexpr = (OUTPUTS * BITS + 7) // 8
    GROUPS: tl.constexpr = COLUMNS // GROUP
    DTYPE: tl.constexpr = x.dtype.element_ty
    low = tl.program_id(1) * TILE + tl.arange(0, TILE)
    # Outputs past the end read the last one again, which spares the loop its masks.
    held_low, held_high = tl.minimum(low, CODE_ROWS - 1), tl.minimum(low + CODE_ROWS, OUTPUTS - 1)
    codes += (matrix * CODE_ROWS + held_low[:, None]) * COLUMNS + tl.arange(0, DEPTH)[None, :]
    x += (rows // SHARING * stride)[None, :] + tl.arange(0, DEPTH)[:, None]
    # A row's scales share a cache line, so only a program's first step waits for them.
    low_groups, high_groups = (matrix * OUTPUTS + held_low) * GROUPS, (matrix * OUTPUTS + held_high) * GROUPS

    low_sums = tl.zeros([TILE, ROWS], tl.float32)
    high_sums = tl.zeros([TILE, ROWS], tl.float32)
    for step in range(split * steps, tl.minimum((split + 1) * steps, COLUMNS // DEPTH)):
        inputs, stored = tl.load(x + step * DEPTH, live[None, :], 0), tl.load(codes + step * DEPTH)
        group = step * DEPTH // GROUP if GROUPS > 1 else 0
        weights = _dequantise(stored, scales, zeros, low_groups + group, 0, BITS, IS_FP8, GROUPS > 1, DTYPE)
        low_sums = tl.dot(weights, inputs, low_sums, input_precision="ieee")
        if BITS == 4:
            weights = _dequantise(stored, scales, zeros, high_groups + group, 4, BITS, IS_FP8, GROUPS > 1, DTYPE)
            high_sums = tl.dot(weights, inputs, high_sums, input_precision="ieee")

    if GROUPS == 1:
        low_sums *= _factors(scales + low_groups, IS_FP8, DTYPE)
        high_sums *= _factors(scales + high_groups, IS_FP8, DTYPE)
    targets = out + (split.to(tl.int64) * all_rows + rows) * OUTPUTS
    _store(targets, live, low_sums, bias, low, CODE_ROWS)
    if BITS == 4:
        _store(targets, live, high_sums, bias, low + CODE_ROWS, OUTPUTS)


@triton.jit
def _dequantise(
    stored, scales, zeros, groups, SHIFT: tl.constexpr, BITS: tl.constexpr, IS_FP8: tl.constexpr,
    SCALED: tl.constexpr, DTYPE: tl.constexpr,
):  # fmt: skip
    """The codes that start at bit `SHIFT` of each byte, less their zero points. Only scaling rounds."""
    MANTISSA: tl.constexpr = DTYPE.fp_mantissa_width
    WORD: tl.constexpr = tl.int32 if tl.float32 == DTYPE else tl.int16
    if IS_FP8:
        # The same sign, exponent and mantissa, in a wider format whose exponent has a larger bias.
        fields = stored.to(tl.int8, bitcast=True).to(WORD) << (MANTISSA - 3)
        fields &= (-1 << (DTYPE.primitive_bitwidth - 1)) | (0x7F << (MANTISSA - 3))
        weights = fields.to(DTYPE, bitcast=True) * tl.full([], 2.0 ** (DTYPE.exponent_bias - 7), DTYPE)
    else:
        # Up to 255, the bits of a float count its smallest steps. Each becomes 2 ** (1 - MANTISSA).
        tiny = (stored.to(WORD) & ((2**BITS - 1) << SHIFT)).to(DTYPE, bitcast=True)
        zero_points = tl.full(groups.shape, 2 ** (BITS - 1), tl.float32)
        if zeros is not None:
            zero_points += tl.load(zeros + groups).to(tl.float32)
        offsets = (zero_points * -(2.0 ** (1 - MANTISSA))).to(DTYPE)[:, None]
        weights = tiny * tl.full([], 2.0 ** (DTYPE.exponent_bias - SHIFT), DTYPE) + offsets
    if SCALED:
        weights *= _factors(scales + groups, IS_FP8, DTYPE).to(DTYPE)
    return weights


@triton.jit
def _factors(scales, IS_FP8: tl.constexpr, DTYPE: tl.constexpr):
    """What turns the unscaled result of `_dequantise` into weights."""
    return tl.load(scales).to(tl.float32)[:, None] * (1.0 if IS_FP8 else 2.0 ** (DTYPE.fp_mantissa_width - 1))


@triton.jit
def _store(targets, live, sums, bias, outputs, LIMIT: tl.constexpr):
    held = outputs < LIMIT
    if bias is not None:
        sums += tl.load(bias + outputs, held, 0)[:, None]
    tl.store(targets[None, :] + outputs[:, None], sums, held[:, None] & live[None, :])


@triton.jit(do_not_specialize=["rows", "splits"])
def _add_splits(sums, bias, out, rows, splits, OUTPUTS: tl.constexpr, TILE: tl.constexpr):
    places, size = tile_rows(tl.program_id(0), TILE), rows.to(tl.int64) * OUTPUTS
    held, y = places < size, tl.zeros([TILE], tl.float32)
    for split in tl.range(splits, loop_unroll_factor=4):
        y += tl.load(sums + split * size + places, held, 0)
    if bias is not None:
        y += tl.load(bias + places % OUTPUTS)
    tl.store(out + places, y, held)
