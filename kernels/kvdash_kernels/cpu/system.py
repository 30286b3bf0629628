"""What kernels need beyond arithmetic: atomics, the C library, and indirect calls."""

from typing import Any

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.extending import intrinsic

from kvdash_kernels.cpu.formats import I64, call
from kvdash_kernels.cpu.target import X86
from kvdash_kernels.cpu.views import ViewType, element


def _atomic(operation: str) -> Any:
    @intrinsic
    def change(typing: Any, view: ViewType, row: Any, value: Any) -> Any:
        def lower(context: Any, builder: IRBuilder, signature: Any, args: list[Value]) -> Value:
            word = element(builder, args[0], view.dtype, args[1], I64(0))
            return builder.atomic_rmw(operation, word, args[2], "acq_rel")

        return types.int64(view, types.int64, types.int64), lower

    return change


# Each changes `view[row, 0]` and gives what it was.
fetch_add = _atomic("add")
exchange = _atomic("xchg")


@intrinsic
def load_acquire(typing: Any, view: ViewType, row: Any) -> Any:
    """`view[row, 0]`, and with it all that its writer had written before."""

    def lower(context: Any, builder: IRBuilder, signature: Any, args: list[Value]) -> Value:
        word = element(builder, args[0], view.dtype, args[1], I64(0))
        return builder.load_atomic(word, "acquire", 8)

    return types.int64(view, types.int64), lower


@intrinsic
def pause(typing: Any) -> Any:
    def lower(context: Any, builder: IRBuilder, signature: Any, args: list[Value]) -> Value:
        if X86:
            call(builder, "llvm.x86.sse2.pause", ir.VoidType())
        return context.get_dummy_value()

    return types.none(), lower


@intrinsic
def address_of(typing: Any, view: ViewType) -> Any:
    def lower(context: Any, builder: IRBuilder, signature: Any, args: list[Value]) -> Value:
        return builder.ptrtoint(builder.extract_value(args[0], 0), I64)

    return types.int64(view), lower


@intrinsic
def call_kernel(typing: Any, entry: Any, words: Any, first: Any, last: Any, column: Any, thread: Any) -> Any:
    """Call the `compiler.Entry` at an address."""

    def lower(context: Any, builder: IRBuilder, signature: Any, args: list[Value]) -> Value:
        entry_type = ir.FunctionType(ir.VoidType(), [I64] * 5).as_pointer()
        builder.call(builder.inttoptr(args[0], entry_type), args[1:])
        return context.get_dummy_value()

    return types.none(*[types.int64] * 6), lower


read = types.ExternalFunction("read", types.int64(types.int32, types.int64, types.int64))
write = types.ExternalFunction("write", types.int64(types.int32, types.int64, types.int64))
usleep = types.ExternalFunction("usleep", types.int32(types.int32))
memcpy = types.ExternalFunction("memcpy", types.int64(types.int64, types.int64, types.int64))
