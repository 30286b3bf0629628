"""The register-blocked matrix product behind every projection and all of attention.

A tile is up to `TILE_ROWS` rows of `left` times a panel: two strips of `LANES` columns. A float32
`left` meets one row of the panel a step. A 16-bit `left` meets two, stored interleaved, through a
dot product instruction: bfloat16 with bfloat16, or int16 with int8. A row's sum is formed in one
order, so it does not depend on what it is batched with.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kvdash_kernels.cpu.formats import BF16, F32, I8, I16, I32, I64, call, decode, encode, like, pick, splat
from kvdash_kernels.cpu.memory import LINE_BYTES
from kvdash_kernels.cpu.target import AVX512, HALVED, LANES, TILE_ROWS, WIDTH
from kvdash_kernels.cpu.vectors import FUSED
from kvdash_kernels.cpu.views import View, ViewType, element, load, store

STRIP = ir.VectorType(F32, LANES)
WHOLE_STRIP = ir.VectorType(I32, LANES)
PAIRED_PRODUCTS = "llvm.x86.avx512.pmaddw.d.512" if AVX512 else "llvm.x86.avx2.pmadd.wd"
NO_OFFSET = I64(0)
Sums = list[Value]
"""Where a tile's sums are: two strips for each row."""


class Panel(NamedTuple):
    """`first` has a row for each step, as has `ahead`, which is only prefetched."""

    first: View
    ahead: View
    second: int  # from the first strip to the second
    second_out: int  # the same in the result


@dataclass
class TileEmitter:
    """Emits the product of a `Panel` for one number of rows."""

    builder: IRBuilder
    left_dtype: torch.dtype
    right_dtype: torch.dtype
    rows: int
    left: Value
    first: Value
    ahead: Value
    second: Value
    second_out: Value

    @property
    def pair(self) -> int:
        return 4 // self.left_dtype.itemsize

    @property
    def step_bytes(self) -> int:
        return WIDTH * self.pair * self.right_dtype.itemsize

    def places(self, out: Value) -> list[Value]:
        columns = (I64(0), self.second_out)
        return [element(self.builder, out, torch.float32, I64(row), c) for row in range(self.rows) for c in columns]

    def emit(self, out: Value, steps: Value, *paging: Value) -> None:
        builder, places = self.builder, self.places(out)
        if paging:
            results = self.over_pages(places, steps, *paging)
        elif HALVED and self.pair == 1:
            results = self.halves_together(steps) if self.rows <= 2 else self.halves_in_turn(steps)
        else:
            results = self.over(I64(0), steps, self.zeros())
        for place, value in zip(places, map(builder.load, results), strict=True):
            store(builder, place, value if value.type == STRIP else builder.sitofp(value, STRIP))

    def zeros(self) -> Sums:
        kind = WHOLE_STRIP if self.left_dtype == torch.int16 else STRIP
        return [cgutils.alloca_once_value(self.builder, kind(None)) for _ in range(2 * self.rows)]

    def over(self, start: Value, stop: Value, sums: Sums) -> Sums:
        with cgutils.for_range(self.builder, stop, start=start) as step:
            self.step(sums, step.index, step.index)
            self.prefetch(step.index)
        return sums

    def halves_in_turn(self, steps: Value) -> Sums:
        builder, sums = self.builder, self.zeros()
        with cgutils.for_range(builder, I64(2)) as half:
            start = builder.lshr(builder.mul(steps, half.index), I64(1))
            stop = builder.lshr(builder.mul(steps, builder.add(half.index, I64(1))), I64(1))
            self.gather(sums, self.over(start, stop, self.zeros()))
        return sums

    def halves_together(self, steps: Value) -> Sums:
        """The same sums, bit for bit, with twice as many multiplications under way."""
        builder, sums, later_sums = self.builder, self.zeros(), self.zeros()
        half = builder.lshr(steps, I64(1))
        with cgutils.for_range(builder, half) as step:
            later, fetched = builder.add(half, step.index), builder.shl(step.index, I64(1))
            self.step(sums, step.index, step.index)
            self.step(later_sums, later, later)
            self.prefetch(fetched, steps=2)
        self.gather(sums, self.over(builder.shl(half, I64(1)), steps, later_sums))
        return sums

    def gather(self, sums: Sums, others: Sums) -> None:
        for value, other in zip(sums, others, strict=True):
            builder = self.builder
            builder.store(builder.fadd(builder.load(value), builder.load(other)), value)

    def over_pages(self, places: list[Value], steps: Value, pages: Value, page_steps: Value) -> Sums:
        builder = self.builder
        loaded = (builder.bitcast(load(builder, place, LANES), STRIP) for place in places)
        sums = [cgutils.alloca_once_value(builder, value) for value in loaded]
        count = builder.udiv(builder.add(steps, builder.sub(page_steps, I64(1))), page_steps)
        with cgutils.for_range(builder, count) as page:
            listed = (element(builder, pages, torch.int64, I64(row), page.index) for row in (0, 1))
            offset, ahead = map(builder.load, listed)
            done = builder.mul(page.index, page_steps)
            here = call(builder, "llvm.smin.i64", I64, page_steps, builder.sub(steps, done))
            with cgutils.for_range(builder, here) as step:
                self.step(sums, builder.add(done, step.index), step.index, offset)
                self.prefetch(step.index, ahead)
        return sums

    def step(self, sums: Sums, left_step: Value, panel_step: Value, offset: Value = NO_OFFSET) -> None:
        builder = self.builder
        strips = [self.strip(panel_step, at) for at in (offset, builder.add(offset, self.second))]
        self.add_strips(sums, builder.mul(left_step, I64(self.pair)), strips)

    def add_strips(self, sums: Sums, column: Value, strips: list[Value]) -> None:
        builder = self.builder
        for row in range(self.rows):
            address = element(builder, self.left, self.left_dtype, I64(row), column)
            word = builder.load(builder.bitcast(address, I32.as_pointer()), align=1)
            factor = splat(builder, word, LANES)
            for value, strip in zip(sums[2 * row : 2 * row + 2], strips, strict=True):
                builder.store(self.add_product(builder.load(value), factor, strip), value)

    def strip(self, step: Value, column: Value) -> Value:
        builder = self.builder
        start = element(builder, self.first, self.right_dtype, step, column)
        bits = load(builder, start, LANES * self.pair)
        if self.pair == 1:
            return decode(builder, bits, self.right_dtype)
        if self.left_dtype == torch.int16:
            return builder.sext(bits, like(bits, I16))
        if self.right_dtype != torch.bfloat16:
            bits = encode(builder, decode(builder, bits, self.right_dtype), torch.bfloat16)
        return builder.bitcast(bits, like(bits, BF16))

    def add_product(self, value: Value, factor: Value, strip: Value) -> Value:
        builder = self.builder
        factor = builder.bitcast(factor, strip.type)
        if self.left_dtype == torch.int16:
            return builder.add(value, call(builder, PAIRED_PRODUCTS, WHOLE_STRIP, strip, factor))
        if self.pair == 2:
            return call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", STRIP, value, strip, factor)
        return builder.fadd(value, builder.fmul(factor, strip, flags=FUSED), flags=FUSED)

    def prefetch(self, step: Value, offset: Value = NO_OFFSET, steps: int = 1) -> None:
        self.fetch(element(self.builder, self.ahead, self.right_dtype, step, offset), steps * self.step_bytes)

    def fetch(self, ahead: Value, size_bytes: int) -> None:
        builder = self.builder
        pointer = builder.bitcast(ahead, I8.as_pointer())
        for start in range(0, size_bytes, LINE_BYTES):
            line = builder.gep(pointer, [I64(start)])
            call(builder, "llvm.prefetch.p0", ir.VoidType(), line, I32(0), I32(2), I32(1))


def lower_tile(
    context: Any, builder: IRBuilder, signature: Any, args: list[Value], emitter: Any = TileEmitter
) -> Value:
    out, left, rows, panel, *rest = args
    dtypes = signature.args[1].dtype, signature.args[3][0].dtype
    fields = cgutils.unpack_tuple(builder, panel, 4)
    end = builder.append_basic_block("tile.end")
    switch = builder.switch(rows, end)
    for count in range(1, TILE_ROWS + 1):
        builder.position_at_end(builder.append_basic_block(f"tile.{count}"))
        switch.add_case(I64(count), builder.block)
        emitter(builder, *dtypes, count, left, *fields).emit(out, *rest)
        builder.branch(end)
    builder.position_at_end(end)
    return context.get_dummy_value()


@intrinsic
def multiply(typing: Any, out: ViewType, left: ViewType, rows: Any, panel: Any, steps: Any) -> Any:
    """`out = left @ panel`. Both strips are read and written whole."""
    return types.none(out, left, types.int64, panel, types.int64), lower_tile


@intrinsic
def add_paged(typing: Any, out: Any, left: Any, rows: Any, panel: Any, steps: Any, pages: Any, page_steps: Any) -> Any:
    """`out += left @ panel`, with page i at `first[pages[0, i]]` and `ahead[pages[1, i]]`."""
    return types.none(out, left, types.int64, panel, types.int64, pages, types.int64), lower_tile


@intrinsic
def transpose(typing: Any, out: ViewType, source: ViewType, rows: Any) -> Any:
    """A square of `LANES`, into float32. The last of the `rows` of `source` fills the rest."""

    def lower(context: Any, builder: IRBuilder, signature: Any, args: list[Value]) -> Value:
        last, half = builder.sub(args[2], I64(1)), LANES // 2
        held = [call(builder, "llvm.smin.i64", I64, I64(row), last) for row in range(LANES)]
        places = [element(builder, args[1], source.dtype, row, I64(0)) for row in held]
        strips = [decode(builder, load(builder, place, LANES), source.dtype) for place in places]
        zips = [[start + i // 2 + i % 2 * LANES for i in range(LANES)] for start in (0, half)]
        for _ in range(half.bit_length()):
            pairs = zip(strips[:half], strips[half:], strict=True)
            strips = [pick(builder, *pair, lanes) for pair in pairs for lanes in zips]
        for row, strip in enumerate(strips):
            store(builder, element(builder, args[0], out.dtype, I64(row), I64(0)), strip)
        return context.get_dummy_value()

    return types.none(out, source, types.int64), lower
