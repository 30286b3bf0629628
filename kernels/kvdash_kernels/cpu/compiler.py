"""Kernels compiled for the types of their arguments, and kept on disk as object files.

A kernel is `kernel(task, *arguments)`. Its arguments are tensors, numbers and named tuples of
those, stored as 64-bit words, so that every kernel has one native signature and compiled code can
call any of them from a list.

numba's own cache would not do: it misses changes in the files that a kernel imports, and two ranks
that fill it at the same moment can take each other's entries.
"""

import ctypes
import hashlib
import os
import struct
import tempfile
import threading
from array import array
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numba
from llvmlite import binding
from numba import types
from torch import Tensor

from kvdash_kernels.cpu import target
from kvdash_kernels.cpu.views import ViewType

F = TypeVar("F", bound=Callable[..., Any])
Entry = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)
"""A compiled kernel: the address of its words, then the fields of its `Task`."""


class Task(NamedTuple):
    """A share of a kernel's work: some rows, and one of their columns (heads or panels)."""

    first: int
    last: int
    column: int
    thread: int


def kernel(function: F) -> F:
    """Marks a kernel, or a function that kernels call."""
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    return numba.njit(forceinline=True, **options)(function)


@dataclass(frozen=True)
class Variant:
    kernel: Any
    kinds: tuple[types.Type, ...]

    @classmethod
    def of(cls, kernel: Any, arguments: tuple[Any, ...]) -> "Variant":
        return cls(kernel, tuple(map(_kind, arguments)))

    @property
    def path(self) -> Path:
        digest = hashlib.sha256(repr(self.kinds).encode()).hexdigest()[:16]
        return _cache_folder() / f"{self.kernel.__name__}-{digest}.o"


def _kind(argument: Any) -> types.Type:
    if isinstance(argument, Tensor):
        return ViewType(argument.dtype)
    if isinstance(argument, tuple):
        return types.BaseTuple.from_types([_kind(field) for field in argument], type(argument))
    if argument is None:
        return types.none
    return types.float64 if isinstance(argument, float) else types.int64


def words(argument: Any) -> Iterator[int]:
    """In the order of numba's calling convention. An empty tensor is a null view."""
    if isinstance(argument, Tensor):
        yield argument.data_ptr() if argument.numel() else 0
        yield argument.stride(-2) if argument.dim() > 1 else 0
    elif isinstance(argument, tuple):
        for field in argument:
            yield from words(field)
    elif isinstance(argument, float):
        yield from struct.unpack("q", struct.pack("d", argument))
    else:
        yield int(argument or 0)


@cache
def address(variant: Variant) -> int:
    """Where the variant's `Entry` is, for the life of the process."""
    try:
        code = variant.path.read_bytes()
    except OSError:
        code = _compile(variant)
        _keep(code, variant.path)
    builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol("entry")
    with _linking:
        _libraries.append(builder.link(_linker(), f"kernel{len(_libraries)}"))
        return _libraries[-1]["entry"]


def bind(kernel: Any, *arguments: Any) -> Callable[..., None]:
    """A function that runs one task on its thread, without the GIL. It keeps `arguments` alive."""
    packed = array("q", words(arguments))
    entry = Entry(address(Variant.of(kernel, arguments)))
    return lambda *task, _held=arguments: entry(packed.buffer_info()[0], *task)


_libraries: list[Any] = []
_linking = threading.Lock()


@cache
def _machine() -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    processor = binding.Target.from_triple(target.TRIPLE)
    return processor.create_target_machine(target.CPU, target.FEATURES, reloc="pic", codemodel="small", jit=True)


@cache
def _linker() -> Any:
    _machine()
    return binding.create_lljit_compiler()


@cache
def _cache_folder() -> Path:
    digest = hashlib.sha256(repr((numba.__version__, target.TRIPLE, target.CPU, target.FEATURES)).encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    root = numba.config.CACHE_DIR or os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()
    return Path(root, "kvdash", "kernels", digest.hexdigest()[:16])


def _keep(code: bytes, path: Path) -> None:
    # With nowhere to write, each start compiles again.
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(code)
            file.flush()
            os.fsync(file.fileno())
        Path(file.name).replace(path)


def _compile(variant: Variant) -> bytes:
    signature = (_kind(Task(0, 0, 0, 0)), *variant.kinds)
    variant.kernel.compile(signature)
    module = binding.parse_assembly(variant.kernel.inspect_llvm(signature))
    function = module.get_function(variant.kernel.overloads[signature].fndesc.mangled_name)
    module.link_in(binding.parse_assembly(_entry(function)))
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != "entry":
            symbol.linkage = "internal"
    passes = binding.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, binding.create_pass_builder(_machine(), binding.create_pipeline_tuning_options()))
    return _machine().emit_object(module)


def _entry(function: binding.ValueRef) -> str:
    """LLVM code for an `Entry`. numba's first two parameters take a result and an exception."""
    kinds = [str(argument.type) for argument in function.arguments]
    task = ", ".join(f"i64 %{field}" for field in Task._fields)
    stored = list(enumerate(kinds[2 + len(Task._fields) :]))
    loads = "".join(
        f"%at{i} = getelementptr i64, ptr %words, i64 {i}\n%v{i} = load {kind}, ptr %at{i}\n" for i, kind in stored
    )
    values = ", ".join(f"{kind} %v{i}" for i, kind in stored)
    return f"""
        declare i32 @"{function.name}"({", ".join(kinds)})
        define void @entry(ptr %words, {task}) {{
            %result = alloca ptr
            %exception = alloca ptr
            {loads}
            call i32 @"{function.name}"(ptr %result, ptr %exception, {task}, {values})
            ret void
        }}"""
