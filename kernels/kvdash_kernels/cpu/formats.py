"""LLVM code that turns vectors of stored numbers into float32, and back."""

import math

import torch
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba.core import cgutils

from kvdash_kernels.cpu.target import BF16_DOT, HALF_FLOATS

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32 = ir.FloatType()


class _BFloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


BF16 = _BFloat()


def stored(dtype: torch.dtype) -> ir.Type:
    return ir.IntType(8 * dtype.itemsize)


def like(vector: Value, element: ir.Type) -> ir.Type:
    return ir.VectorType(element, vector.type.count)


def filled(vector: Value, number: float) -> Value:
    return ir.Constant(vector.type, [number] * vector.type.count)


def splat(builder: IRBuilder, scalar: Value, lanes: int) -> Value:
    one = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, I32(0))
    return pick(builder, one, one, [0] * lanes)


def pick(builder: IRBuilder, first: Value, second: Value, lanes: list[int]) -> Value:
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(lanes))


def call(builder: IRBuilder, name: str, result: ir.Type, *args: Value, **options: object) -> Value:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args, **options)


def extreme(builder: IRBuilder, comparison: str, x: Value, y: Value) -> Value:
    return builder.select(builder.fcmp_ordered(comparison, x, y), x, y)


def decode(builder: IRBuilder, bits: Value, dtype: torch.dtype) -> Value:
    floats = like(bits, F32)
    if dtype == torch.float32:
        return builder.bitcast(bits, floats)
    if dtype in (torch.int8, torch.int16):
        return builder.sitofp(bits, floats)
    if dtype == torch.bfloat16:
        wide = builder.zext(bits, like(bits, I32))
        return builder.bitcast(builder.shl(wide, filled(wide, 16)), floats)
    if dtype == torch.float16:
        return _decode_half(builder, bits)
    half = builder.sext(bits, like(bits, I16))
    if dtype == torch.float8_e5m2:
        return _decode_half(builder, builder.shl(half, filled(half, 8)))
    # An e4m3 number is a half whose exponent has lost its top bit, and 8 of its bias.
    half = builder.and_(builder.shl(half, filled(half, 7)), filled(half, ~0x4000))
    small = _decode_half(builder, half)
    return builder.fmul(small, filled(small, 256.0))


def _decode_half(builder: IRBuilder, bits: Value) -> Value:
    if HALF_FLOATS:
        return builder.fpext(builder.bitcast(bits, like(bits, ir.HalfType())), like(bits, F32))
    wide = builder.sext(bits, like(bits, I32))
    shifted = builder.and_(builder.shl(wide, filled(wide, 13)), filled(wide, ~0x70000000))
    small = builder.bitcast(shifted, like(bits, F32))
    return builder.fmul(small, filled(small, 2.0**112))


def encode(builder: IRBuilder, x: Value, dtype: torch.dtype) -> Value:
    """Rounds to the nearest, ties to even. Formats with a short exponent saturate."""
    result = like(x, stored(dtype))
    if dtype == torch.float32:
        return builder.bitcast(x, result)
    if dtype == torch.int16:
        # Adding this rounds to a whole number, and leaves it in the low bits.
        rounded = builder.fadd(x, filled(x, 1.5 * 2**23))
        return builder.trunc(builder.bitcast(rounded, like(x, I32)), result)
    if dtype != torch.bfloat16:
        return builder.trunc(_encode_short(builder, x, torch.finfo(dtype)), result)
    if BF16_DOT and x.type.count == 32:
        low, high = (pick(builder, x, x, list(range(start, start + 16))) for start in (0, 16))
        packed = call(builder, "llvm.x86.avx512bf16.cvtne2ps2bf16.512", like(x, BF16), high, low)
        return builder.bitcast(packed, result)
    return builder.trunc(_round_off(builder, builder.bitcast(x, like(x, I32)), 16), result)


def _round_off(builder: IRBuilder, bits: Value, dropped: int) -> Value:
    odd = builder.and_(builder.lshr(bits, filled(bits, dropped)), filled(bits, 1))
    nudged = builder.add(builder.add(bits, filled(bits, (1 << dropped - 1) - 1)), odd)
    return builder.lshr(nudged, filled(bits, dropped))


def _encode_short(builder: IRBuilder, x: Value, form: torch.finfo) -> Value:
    integers = like(x, I32)
    bits = builder.bitcast(x, integers)
    size = builder.bitcast(builder.and_(bits, filled(bits, 0x7FFFFFFF)), x.type)
    size = extreme(builder, "<", size, filled(x, form.max))
    rebias = filled(bits, (126 + int(math.log2(form.tiny))) << 23)
    rebiased = builder.sub(builder.bitcast(size, integers), rebias)
    normal = _round_off(builder, rebiased, 23 + int(math.log2(form.eps)))
    # Adding a number whose last place is the smallest step leaves a subnormal in the low bits.
    anchor = filled(x, form.tiny * form.eps * 2**23)
    anchored = builder.bitcast(builder.fadd(size, anchor), integers)
    subnormal = builder.sub(anchored, builder.bitcast(anchor, integers))
    sign = builder.shl(builder.lshr(bits, filled(bits, 31)), filled(bits, form.bits - 1))
    is_subnormal = builder.fcmp_ordered("<", size, filled(x, form.tiny))
    return builder.or_(sign, builder.select(is_subnormal, subnormal, normal))
