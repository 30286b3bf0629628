"""A numba type for `WIDTH` float32 numbers in registers, with arithmetic. Scalars are spread across the lanes."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from kvdash_kernels.cpu.formats import F32, I32, call, extreme, filled, like, splat
from kvdash_kernels.cpu.target import WIDTH

Vector: TypeAlias = Any
FLOATS = ir.VectorType(F32, WIDTH)
FUSED = ("contract",)


class VectorType(types.Type):
    pass


VECTOR = VectorType("Vector")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, FLOATS)


def as_vector(context: Any, builder: ir.IRBuilder, value: ir.Value, kind: types.Type) -> ir.Value:
    return value if kind == VECTOR else splat(builder, context.cast(builder, value, kind, types.float32), WIDTH)


def _define(function: Callable[..., Any], emit: Callable[..., ir.Value], result: types.Type = VECTOR) -> None:
    """Teach numba a function of one or two vectors. Unlike an overload, it costs no compilation of its own."""

    def typer(x: types.Type, y: types.Type | None = None) -> types.Type | None:
        return result if VECTOR in (x, y) else None

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, args: list[ir.Value]) -> ir.Value:
        return emit(builder, *map(partial(as_vector, context, builder), args, signature.args))

    type_callable(function)(lambda context: typer)
    for kinds in [(VectorType,), (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)]:
        lower_builtin(function, *kinds)(lower)


def _function(result: types.Type) -> Callable[[Callable[..., ir.Value]], Callable[..., Any]]:
    def define(emit: Callable[..., ir.Value]) -> Callable[..., Any]:
        _define(emit, emit, result)
        return emit

    return define


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _prefix in ("", "i"):
        _define(getattr(operator, _prefix + _name), partial(getattr(ir.IRBuilder, _instruction), flags=FUSED))
_define(operator.neg, ir.IRBuilder.fneg)


@_function(VECTOR)
def maximum(builder: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
    return extreme(builder, ">", x, y)


@_function(VECTOR)
def exceeds(builder: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
    """1 where `x > y`, and 0 elsewhere."""
    return builder.select(builder.fcmp_ordered(">", x, y), filled(x, 1.0), filled(x, 0.0))


@_function(types.float32)
def largest(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    return call(builder, f"llvm.vector.reduce.fmax.v{WIDTH}f32", F32, x, fastmath=("nnan", "nsz"))


@_function(types.float32)
def total(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    return call(builder, f"llvm.vector.reduce.fadd.v{WIDTH}f32", F32, F32(-0.0), x, fastmath=("reassoc",))


@_function(VECTOR)
def exp(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """Within two float32 places. Zero below -64, which keeps slow subnormals out of the products that follow."""

    def times_plus(a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        return builder.fadd(builder.fmul(a, b, flags=FUSED), c, flags=FUSED)

    x = extreme(builder, "<", filled(x, 88.0), x)
    # Adding this rounds to a whole number, and leaves the exponent field of that power of two in the low bits.
    anchor = filled(x, 1.5 * 2**23 + 127)
    anchored = times_plus(x, filled(x, 1 / math.log(2)), anchor)
    twos = builder.fsub(anchored, anchor)
    short_log2 = 0.693359375
    rest = times_plus(twos, filled(x, short_log2 - math.log(2)), times_plus(twos, filled(x, -short_log2), x))
    series = filled(x, 1 / math.factorial(6))
    for power in reversed(range(6)):
        series = times_plus(series, rest, filled(x, 1 / math.factorial(power)))
    exponent = builder.bitcast(anchored, like(x, I32))
    result = builder.fmul(series, builder.bitcast(builder.shl(exponent, filled(exponent, 23)), FLOATS))
    return builder.select(builder.fcmp_ordered("<", x, filled(x, -64.0)), filled(x, 0.0), result)


@intrinsic
def spread(typing: Any, number: types.Number) -> Any:
    return VECTOR(number), lambda context, builder, signature, args: as_vector(context, builder, args[0], number)
