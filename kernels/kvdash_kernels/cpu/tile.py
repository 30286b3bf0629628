"""The register-blocked product behind every projection and all of attention, generated for the target.

A tile is up to `TILE_ROWS` rows of `left` times a panel: two strips of `LANES` columns. A float32 `left` meets one row
of the panel a step. A 16-bit `left` meets two, stored interleaved, through a dot product instruction: bfloat16 with
bfloat16, or int16 with int8. A row's sum is formed in one order, so it does not depend on what it is batched with.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kvdash_kernels.cpu.formats import BF16, F32, I8, I16, I32, I64, call, decode, encode, like, pick, splat
from kvdash_kernels.cpu.memory import LINE_BYTES
from kvdash_kernels.cpu.target import AVX512, LANES, TILE_ROWS, WIDTH
from kvdash_kernels.cpu.vectors import FUSED
from kvdash_kernels.cpu.views import View, ViewType, element, load, store

STRIP = ir.VectorType(F32, LANES)
WHOLE_STRIP = ir.VectorType(I32, LANES)
PAIRED_PRODUCTS = "llvm.x86.avx512.pmaddw.d.512" if AVX512 else "llvm.x86.avx2.pmadd.wd"


class Panel(NamedTuple):
    """`first` has a row for each step, as has `ahead`, which is only prefetched."""

    first: View
    ahead: View
    second: int  # from the first strip to the second
    second_out: int  # the same in the result


@dataclass
class _Tile:
    """Emits the product for one number of rows."""

    builder: ir.IRBuilder
    left_dtype: torch.dtype
    right_dtype: torch.dtype
    rows: int

    @property
    def pair(self) -> int:
        return 4 // self.left_dtype.itemsize

    def emit(self, out: ir.Value, left: ir.Value, panel: ir.Value, steps: ir.Value, *paging: ir.Value) -> None:
        builder = self.builder
        columns = (I64(0), builder.extract_value(panel, 3))
        places = [element(builder, out, torch.float32, I64(row), c) for row in range(self.rows) for c in columns]
        kind = WHOLE_STRIP if self.left_dtype == torch.int16 else STRIP
        starts = [builder.bitcast(load(builder, place, LANES), kind) if paging else kind(None) for place in places]
        sums = [cgutils.alloca_once_value(builder, start) for start in starts]
        if paging:
            pages, page_steps = paging
            count = builder.udiv(builder.add(steps, builder.sub(page_steps, I64(1))), page_steps)
            with cgutils.for_range(builder, count) as page:
                offsets = [builder.load(element(builder, pages, torch.int64, I64(row), page.index)) for row in (0, 1)]
                done = builder.mul(page.index, page_steps)
                here = call(builder, "llvm.smin.i64", I64, page_steps, builder.sub(steps, done))
                self.run(sums, left, panel, done, here, *offsets)
        else:
            self.run(sums, left, panel, I64(0), steps, I64(0), I64(0))
        for place, value in zip(places, sums, strict=True):
            store(builder, place, builder.load(value) if kind == STRIP else builder.sitofp(builder.load(value), STRIP))

    def run(self, sums: list[ir.Value], left: ir.Value, panel: ir.Value, *extent: ir.Value) -> None:
        builder = self.builder
        done, steps, offset, ahead_offset = extent
        first, ahead, second, _ = cgutils.unpack_tuple(builder, panel, 4)
        with cgutils.for_range(builder, steps) as step:
            strips = [self.strip(first, step.index, column) for column in (offset, builder.add(offset, second))]
            self.prefetch(element(builder, ahead, self.right_dtype, step.index, ahead_offset))
            depth = builder.mul(builder.add(done, step.index), I64(self.pair))
            for row in range(self.rows):
                address = element(builder, left, self.left_dtype, I64(row), depth)
                factor = splat(builder, builder.load(builder.bitcast(address, I32.as_pointer()), align=1), LANES)
                for value, strip in zip(sums[2 * row : 2 * row + 2], strips, strict=True):
                    builder.store(self.add_product(builder.load(value), factor, strip), value)

    def strip(self, view: ir.Value, step: ir.Value, column: ir.Value) -> ir.Value:
        builder = self.builder
        bits = load(builder, element(builder, view, self.right_dtype, step, column), LANES * self.pair)
        if self.pair == 1:
            return decode(builder, bits, self.right_dtype)
        if self.left_dtype == torch.int16:
            return builder.sext(bits, like(bits, I16))
        if self.right_dtype != torch.bfloat16:
            bits = encode(builder, decode(builder, bits, self.right_dtype), torch.bfloat16)
        return builder.bitcast(bits, like(bits, BF16))

    def add_product(self, value: ir.Value, factor: ir.Value, strip: ir.Value) -> ir.Value:
        builder = self.builder
        factor = builder.bitcast(factor, strip.type)
        if self.left_dtype == torch.int16:
            return builder.add(value, call(builder, PAIRED_PRODUCTS, WHOLE_STRIP, strip, factor))
        if self.pair == 2:
            return call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", STRIP, value, strip, factor)
        return builder.fadd(value, builder.fmul(factor, strip, flags=FUSED), flags=FUSED)

    def prefetch(self, pointer: ir.Value) -> None:
        builder = self.builder
        for offset in range(0, WIDTH * self.pair * self.right_dtype.itemsize, LINE_BYTES):
            line = builder.gep(builder.bitcast(pointer, I8.as_pointer()), [I64(offset)])
            call(builder, "llvm.prefetch.p0", ir.VoidType(), line, I32(0), I32(2), I32(1))


def _lower(context: Any, builder: ir.IRBuilder, signature: Any, args: list[ir.Value]) -> ir.Value:
    out, left, rows, *rest = args
    end = builder.append_basic_block("tile.end")
    switch = builder.switch(rows, end)
    for count in range(1, TILE_ROWS + 1):
        builder.position_at_end(builder.append_basic_block(f"tile.{count}"))
        switch.add_case(I64(count), builder.block)
        _Tile(builder, signature.args[1].dtype, signature.args[3][0].dtype, count).emit(out, left, *rest)
        builder.branch(end)
    builder.position_at_end(end)
    return context.get_dummy_value()


@intrinsic
def multiply(typing: Any, out: ViewType, left: ViewType, rows: Any, panel: Any, steps: Any) -> Any:
    """`out = left @ panel`. Both strips are read and written whole."""
    return types.none(out, left, types.int64, panel, types.int64), _lower


@intrinsic
def add_paged(typing: Any, out: Any, left: Any, rows: Any, panel: Any, steps: Any, pages: Any, page_steps: Any) -> Any:
    """`out += left @ panel` for a scattered panel: page i is at `first[pages[0, i]]`, and `ahead[pages[1, i]]`."""
    return types.none(out, left, types.int64, panel, types.int64, pages, types.int64), _lower


@intrinsic
def transpose(typing: Any, out: ViewType, source: ViewType, rows: Any) -> Any:
    """A square of `LANES`, into float32. Only the first `rows` of `source` are read; the last one fills the rest."""

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, args: list[ir.Value]) -> ir.Value:
        last, half = builder.sub(args[2], I64(1)), LANES // 2
        held = [call(builder, "llvm.smin.i64", I64, I64(row), last) for row in range(LANES)]
        places = [element(builder, args[1], source.dtype, row, I64(0)) for row in held]
        strips = [decode(builder, load(builder, place, LANES), source.dtype) for place in places]
        zips = [[start + lane // 2 + lane % 2 * LANES for lane in range(LANES)] for start in (0, half)]
        for _ in range(half.bit_length()):
            strips = [pick(builder, strips[row], strips[row + half], lanes) for row in range(half) for lanes in zips]
        for row, strip in enumerate(strips):
            store(builder, element(builder, args[0], out.dtype, I64(row), I64(0)), strip)
        return context.get_dummy_value()

    return types.none(out, source, types.int64), lower
