"""A numba type for a tensor's memory: an address and a row stride, with no shape or bounds.

`view[i]` and `view[row, i]` read and write float32 whatever the tensor stores (or int64, for
integers). An index from `for lanes in spans(n)` moves a whole vector, and never touches memory past
`n`. `if view` asks whether it exists.
"""

import operator
from typing import Any, NamedTuple, TypeAlias

import torch
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, make_attribute_wrapper, models, register_model, type_callable

from kvdash_kernels.cpu.formats import I32, I64, call, decode, encode, splat, stored
from kvdash_kernels.cpu.target import WIDTH
from kvdash_kernels.cpu.vectors import VECTOR, as_vector

View: TypeAlias = Any
INTEGERS = (torch.int32, torch.int64)


class ViewType(types.Type):
    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        super().__init__(f"View({dtype})")


@register_model(ViewType)
class _ViewModel(models.StructModel):
    def __init__(self, manager: Any, kind: ViewType) -> None:
        super().__init__(manager, kind, [("data", types.voidptr), ("stride", types.int64)])


make_attribute_wrapper(ViewType, "stride", "stride")


class Lanes(NamedTuple):
    start: int
    remaining: int


LANES_TYPE = types.NamedUniTuple(types.int64, 2, Lanes)


def element(builder: IRBuilder, view: Value, dtype: torch.dtype, row: Value, column: Value) -> Value:
    offset = builder.add(builder.mul(row, builder.extract_value(view, 1)), column)
    start = builder.bitcast(builder.extract_value(view, 0), stored(dtype).as_pointer())
    return builder.gep(start, [offset])


def load(builder: IRBuilder, pointer: Value, lanes: int) -> Value:
    kind = ir.VectorType(pointer.type.pointee, lanes)
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1)


def store(builder: IRBuilder, pointer: Value, vector: Value) -> None:
    builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=1)


@intrinsic
def at(typing: Any, view: ViewType, row: Any, column: Any) -> Any:
    """The view that starts at `view[row, column]`."""

    def lower(context: Any, builder: IRBuilder, signature: Any, args: list[Value]) -> Value:
        start = element(builder, args[0], view.dtype, *args[1:])
        return builder.insert_value(args[0], builder.bitcast(start, cgutils.voidptr_t), 0)

    return view(view, types.int64, types.int64), lower


@intrinsic
def strided(typing: Any, view: ViewType, stride: Any) -> Any:
    """The same memory with another row stride."""
    return view(view, types.int64), lambda context, builder, signature, args: builder.insert_value(*args, 1)


@lower_builtin(bool, ViewType)
def _exists(context: Any, builder: IRBuilder, signature: Any, args: list[Value]) -> Value:
    return cgutils.is_not_null(builder, builder.extract_value(args[0], 0))


type_callable(bool)(lambda context: lambda view: types.boolean if isinstance(view, ViewType) else None)


def _value_type(view: ViewType, index: types.Type) -> types.Type:
    if index == LANES_TYPE or (isinstance(index, types.BaseTuple) and index[1] == LANES_TYPE):
        return VECTOR
    return types.int64 if view.dtype in INTEGERS else types.float32


@infer_global(operator.getitem)
class _Read(AbstractTemplate):
    def generic(self, args: Any, keywords: Any) -> Any:
        return _value_type(*args)(*args) if isinstance(args[0], ViewType) else None


@infer_global(operator.setitem)
class _Write(AbstractTemplate):
    def generic(self, args: Any, keywords: Any) -> Any:
        return types.none(*args) if isinstance(args[0], ViewType) else None


def _locate(context: Any, builder: IRBuilder, signature: Any, args: list[Value]) -> tuple[Value, Any]:
    """The address that an index names and, for a vector, how many numbers remain there."""
    index, kind, row, remaining = args[1], signature.args[1], I64(0), None
    if isinstance(kind, types.BaseTuple) and kind != LANES_TYPE:
        row, index = cgutils.unpack_tuple(builder, index)
        row, kind = context.cast(builder, row, kind[0], types.int64), kind[1]
    if kind == LANES_TYPE:
        index, remaining = cgutils.unpack_tuple(builder, index)
    else:
        index = context.cast(builder, index, kind, types.int64)
    return element(builder, args[0], signature.args[0].dtype, row, index), remaining


def _move(builder: IRBuilder, pointer: Value, remaining: Value, value: Value | None) -> Value:
    """Load a vector, or store `value`, as far as `remaining`."""
    kind = ir.VectorType(pointer.type.pointee, WIDTH)
    name, target = f"v{WIDTH}{kind.element}.p0", builder.bitcast(pointer, kind.as_pointer())
    result = cgutils.alloca_once(builder, kind)
    is_whole = builder.icmp_signed(">=", remaining, I64(WIDTH))
    with builder.if_else(is_whole, likely=True) as (whole, part):
        with whole:
            if value:
                builder.store(value, target, align=1)
            else:
                builder.store(load(builder, pointer, WIDTH), result)
        with part:
            limit = splat(builder, builder.trunc(remaining, I32), WIDTH)
            mask = builder.icmp_signed("<", limit.type(list(range(WIDTH))), limit)
            if value:
                call(builder, f"llvm.masked.store.{name}", ir.VoidType(), value, target, I32(1), mask)
            else:
                x = call(builder, f"llvm.masked.load.{name}", kind, target, I32(1), mask, kind(None))
                builder.store(x, result)
    return builder.load(result)


@lower_builtin(operator.getitem, ViewType, types.Any)
def _read(context: Any, builder: IRBuilder, signature: Any, args: list[Value]) -> Value:
    dtype = signature.args[0].dtype
    pointer, remaining = _locate(context, builder, signature, args)
    if remaining:
        return decode(builder, _move(builder, pointer, remaining, None), dtype)
    if dtype in INTEGERS:
        return builder.sext(builder.load(pointer), I64)
    return builder.extract_element(decode(builder, load(builder, pointer, 1), dtype), I32(0))


@lower_builtin(operator.setitem, ViewType, types.Any, types.Any)
def _write(context: Any, builder: IRBuilder, signature: Any, args: list[Value]) -> Value:
    dtype, value, kind = signature.args[0].dtype, args[2], signature.args[2]
    pointer, remaining = _locate(context, builder, signature, args)
    if remaining:
        vector = as_vector(context, builder, value, kind)
        _move(builder, pointer, remaining, encode(builder, vector, dtype))
    elif dtype in INTEGERS:
        integer = context.cast(builder, value, kind, types.int64)
        builder.store(builder.trunc(integer, stored(dtype)), pointer)
    else:
        scalar = splat(builder, context.cast(builder, value, kind, types.float32), 1)
        store(builder, pointer, encode(builder, scalar, dtype))
    return context.get_dummy_value()


class _SpansType(types.SimpleIteratorType):
    pass


@register_model(_SpansType)
class _SpansModel(models.StructModel):
    def __init__(self, manager: Any, kind: _SpansType) -> None:
        super().__init__(manager, kind, [("start", types.EphemeralPointer(types.int64)), ("stop", types.int64)])


@intrinsic
def spans(typing: Any, count: Any) -> Any:
    """The `Lanes` that cover `range(count)`."""

    def lower(context: Any, builder: IRBuilder, signature: Any, args: list[Value]) -> Value:
        return cgutils.pack_struct(builder, [cgutils.alloca_once_value(builder, I64(0)), args[0]])

    return _SpansType("spans", LANES_TYPE)(types.int64), lower


@lower_builtin("iternext", _SpansType)
@iternext_impl(RefType.UNTRACKED)
def _next_span(context: Any, builder: IRBuilder, signature: Any, args: list[Value], result: Any) -> None:
    cursor, stop = cgutils.unpack_tuple(builder, args[0], 2)
    start = builder.load(cursor)
    builder.store(builder.add(start, I64(WIDTH)), cursor)
    result.set_valid(builder.icmp_signed("<", start, stop))
    result.yield_(cgutils.pack_array(builder, [start, builder.sub(stop, start)]))
