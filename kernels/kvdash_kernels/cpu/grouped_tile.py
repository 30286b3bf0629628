"""The tile for a quantised matrix, which sums each group of columns by itself and then scales it.

A group's sums start from what its zero points take away, so codes are multiplied as they are stored.
A uint8 panel has 4-bit codes: a step is a 32-bit word for each output, which meets eight inputs.
"""

from functools import partial
from typing import Any, NamedTuple

import torch
from llvmlite import ir
from llvmlite.ir import Value
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kvdash_kernels.cpu.formats import I16, I64, decode, filled, splat
from kvdash_kernels.cpu.target import AVX512, LANES, WIDTH
from kvdash_kernels.cpu.tile import STRIP, WHOLE_STRIP, Sums, TileEmitter, lower_tile
from kvdash_kernels.cpu.vectors import FUSED
from kvdash_kernels.cpu.views import View, element, load, store

NIBBLE_ORDER = (0, 2, 4, 6, 1, 3, 5, 7)
"""The input of each nibble of a word, so that one shift of its halves gives two neighbours."""
_MIDDLE_NIBBLE = 8
_SCALES_AHEAD = 16


class Groups(NamedTuple):
    """`scales` and `zeros` have a row of `WIDTH` for each group, and `totals` is [rows, groups]."""

    scales: View
    zeros: View
    totals: View  # of the left side's numbers in each group
    size: int
    per_row: int


class _GroupedEmitter(TileEmitter):
    def __init__(self, scale_dtype: torch.dtype, *fields: Any) -> None:
        super().__init__(*fields)
        self.scale_dtype = scale_dtype
        self.has_nibbles = self.right_dtype == torch.uint8
        self.is_integer = self.left_dtype == torch.int16

    @property
    def step_bytes(self) -> int:
        return 4 * WIDTH if self.has_nibbles else super().step_bytes

    def emit(self, out: Value, groups: Value, *_: Value) -> None:
        builder = self.builder
        scales, zeros, totals, size, count = cgutils.unpack_tuple(builder, groups, len(Groups._fields))
        steps = builder.udiv(size, I64(len(NIBBLE_ORDER) if self.has_nibbles else self.pair))
        places = self.places(out)
        for place in places:
            store(builder, place, STRIP(None))
        with cgutils.for_range(builder, count) as group:
            start = builder.mul(group.index, steps)
            sums = self.over(start, builder.add(start, steps), self.first_sums(zeros, totals, group.index))
            self.add_scaled(places, sums, scales, group.index)

    def add_scaled(self, places: list[Value], sums: Sums, scales: Value, group: Value) -> None:
        builder, dtype = self.builder, self.scale_dtype
        factors = [decode(builder, bits, dtype) for bits in self.row_of(scales, dtype, group)]
        self.fetch(element(builder, scales, dtype, builder.add(group, I64(_SCALES_AHEAD)), I64(0)), 1)
        for place, value, factor in zip(places, map(builder.load, sums), factors * self.rows, strict=True):
            scaled = builder.fmul(builder.sitofp(value, STRIP) if self.is_integer else value, factor, flags=FUSED)
            so_far = builder.bitcast(load(builder, place, LANES), STRIP)
            store(builder, place, builder.fadd(so_far, scaled, flags=FUSED))

    def row_of(self, view: Value, dtype: torch.dtype, group: Value) -> list[Value]:
        places = (element(self.builder, view, dtype, group, I64(column)) for column in (0, LANES))
        return [load(self.builder, place, LANES) for place in places]

    def first_sums(self, zeros: Value, totals: Value, group: Value) -> Sums:
        builder, sums = self.builder, self.zeros()
        if self.right_dtype.is_floating_point:
            return sums
        points = [builder.sext(bits, WHOLE_STRIP) for bits in self.row_of(zeros, torch.int8, group)]
        offsets = [builder.sub(filled(each, -_MIDDLE_NIBBLE * self.has_nibbles), each) for each in points]
        for row in range(self.rows):
            total = splat(builder, builder.load(element(builder, totals, torch.int32, I64(row), group)), LANES)
            for value, offset in zip(sums[2 * row : 2 * row + 2], offsets, strict=True):
                if self.is_integer:
                    builder.store(builder.mul(offset, total), value)
                else:
                    builder.store(builder.fmul(builder.sitofp(offset, STRIP), builder.bitcast(total, STRIP)), value)
        return sums

    def over(self, start: Value, stop: Value, sums: Sums) -> Sums:
        if not self.has_nibbles:
            return super().over(start, stop, sums)
        if self.is_integer and self.rows > 2 and not AVX512:
            return self.pair_by_pair(start, stop, sums)
        if not self.is_integer or self.rows > 2:
            return self.word_by_word(start, stop, sums, sums)
        # Integers add up alike in any order, so a short tile keeps twice as many sums under way.
        builder, others = self.builder, self.zeros()
        for value, other in zip(self.word_by_word(start, stop, sums, others), others, strict=True):
            builder.store(builder.add(builder.load(value), builder.load(other)), value)
        return sums

    def word_by_word(self, start: Value, stop: Value, sums: Sums, later_sums: Sums) -> Sums:
        builder = self.builder
        with cgutils.for_range(builder, stop, start=start) as step:
            words, column = self.words(step.index), builder.mul(step.index, I64(len(NIBBLE_ORDER)))
            for first in range(0, len(NIBBLE_ORDER), self.pair):
                strips = self.nibbles(words, filled(words[0], 4 * NIBBLE_ORDER.index(first)))
                self.add_strips(sums if first < 4 else later_sums, builder.add(column, I64(first)), strips)
            self.prefetch(step.index)
        return sums

    def pair_by_pair(self, start: Value, stop: Value, sums: Sums) -> Sums:
        """Each word is read four times, because AVX2 has no registers left to keep it in."""
        builder, two = self.builder, I64(2)
        with cgutils.for_range(builder, builder.shl(stop, two), start=builder.shl(start, two)) as pair:
            step, shift = builder.lshr(pair.index, two), builder.shl(builder.and_(pair.index, I64(3)), two)
            strips = self.nibbles(self.words(step), splat(builder, builder.trunc(shift, I16), 2 * LANES))
            self.add_strips(sums, builder.mul(pair.index, two), strips)
            self.prefetch(step)
        return sums

    def nibbles(self, words: list[Value], shifts: Value) -> list[Value]:
        builder = self.builder
        codes = [builder.and_(builder.lshr(each, shifts), filled(each, 15)) for each in words]
        return codes if self.is_integer else [builder.sitofp(each, STRIP) for each in codes]

    def words(self, step: Value) -> list[Value]:
        builder = self.builder
        kind = ir.VectorType(I16, 2 * LANES) if self.is_integer else WHOLE_STRIP
        starts = (element(builder, self.first, torch.uint8, step, column) for column in (I64(0), self.second))
        return [builder.bitcast(load(builder, start, 4 * LANES), kind) for start in starts]


@intrinsic
def multiply_groups(typing: Any, out: Any, left: Any, rows: Any, panel: Any, groups: Any) -> Any:
    """As `tile.multiply`, with the panel's weights dequantised."""
    emitter = partial(_GroupedEmitter, groups[0].dtype)
    return types.none(out, left, types.int64, panel, groups), partial(lower_tile, emitter=emitter)
