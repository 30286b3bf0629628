"""A numba type for `WIDTH` float32 numbers in SIMD registers. Scalars are broadcast."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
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


def as_vector(context: Any, builder: IRBuilder, value: Value, kind: types.Type) -> Value:
    return value if kind == VECTOR else splat(builder, context.cast(builder, value, kind, types.float32), WIDTH)


def _define(function: Callable[..., Any], emit: Callable[..., Value], result: types.Type = VECTOR) -> None:
    """Teach numba a function of one or two vectors. Unlike an overload, it compiles nothing."""

    def typer(x: types.Type, y: types.Type | None = None) -> types.Type | None:
        return result if VECTOR in (x, y) else None

    def lower(context: Any, builder: IRBuilder, signature: Any, args: list[Value]) -> Value:
        return emit(builder, *map(partial(as_vector, context, builder), args, signature.args))

    type_callable(function)(lambda context: typer)
    for kinds in [(VectorType,), (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)]:
        lower_builtin(function, *kinds)(lower)


def _function(result: types.Type) -> Callable[[Callable[..., Value]], Callable[..., Any]]:
    def define(emit: Callable[..., Value]) -> Callable[..., Any]:
        _define(emit, emit, result)
        return emit

    return define


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _prefix in ("", "i"):
        _define(getattr(operator, _prefix + _name), partial(getattr(IRBuilder, _instruction), flags=FUSED))
_define(operator.neg, IRBuilder.fneg)


@_function(VECTOR)
def maximum(builder: IRBuilder, x: Value, y: Value) -> Value:
    return extreme(builder, ">", x, y)


@_function(VECTOR)
def exceeds(builder: IRBuilder, x: Value, y: Value) -> Value:
    """1 where `x > y`, and 0 elsewhere."""
    return builder.select(builder.fcmp_ordered(">", x, y), filled(x, 1.0), filled(x, 0.0))


@_function(types.float32)
def reduce_max(builder: IRBuilder, x: Value) -> Value:
    return call(builder, f"llvm.vector.reduce.fmax.v{WIDTH}f32", F32, x, fastmath=("nnan", "nsz"))


@_function(types.float32)
def reduce_sum(builder: IRBuilder, x: Value) -> Value:
    return call(builder, f"llvm.vector.reduce.fadd.v{WIDTH}f32", F32, F32(-0.0), x, fastmath=("reassoc",))


@_function(VECTOR)
def exp(builder: IRBuilder, x: Value) -> Value:
    """Within two float32 places. Zero below -64, which keeps slow subnormals out of products."""

    def times_plus(a: Value, b: Value, c: Value) -> Value:
        return builder.fadd(builder.fmul(a, b, flags=FUSED), c, flags=FUSED)

    x = extreme(builder, "<", filled(x, 88.0), x)
    # Adding this rounds to a whole number, and leaves that power's exponent field in the low bits.
    anchor = filled(x, 1.5 * 2**23 + 127)
    anchored = times_plus(x, filled(x, 1 / math.log(2)), anchor)
    twos = builder.fsub(anchored, anchor)
    short_log2 = 0.693359375
    coarse = times_plus(twos, filled(x, -short_log2), x)
    rest = times_plus(twos, filled(x, short_log2 - math.log(2)), coarse)
    series = filled(x, 1 / math.factorial(6))
    for power in reversed(range(6)):
        series = times_plus(series, rest, filled(x, 1 / math.factorial(power)))
    exponent = builder.bitcast(anchored, like(x, I32))
    power_of_two = builder.bitcast(builder.shl(exponent, filled(exponent, 23)), FLOATS)
    result = builder.fmul(series, power_of_two)
    return builder.select(builder.fcmp_ordered("<", x, filled(x, -64.0)), filled(x, 0.0), result)


@intrinsic
def broadcast(typing: Any, number: types.Number) -> Any:
    return VECTOR(number), lambda context, builder, signature, args: as_vector(context, builder, args[0], number)
