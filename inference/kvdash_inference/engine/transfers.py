"""Host memory that a device can copy from, and streams that copy beside the computation."""

import mmap
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

import torch
from torch import Tensor

from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import format_bytes

T = TypeVar("T")
Wait = Callable[[], object]


class CopyStream(Protocol):
    def start(self, copy: Callable[[], object], beside: Callable[[], T]) -> tuple[T, Wait]:
        """Run `copy` after the work issued so far and alongside `beside`, whose result is returned.

        Work that is issued after the returned `Wait` has been called sees the copy.
        """


class ThreadCopyStream:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "copies")

    def start(self, copy: Callable[[], object], beside: Callable[[], T]) -> tuple[T, Wait]:
        copied = self._thread.submit(copy)
        return beside(), copied.result


class CudaCopyStream:
    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)

    def start(self, copy: Callable[[], object], beside: Callable[[], T]) -> tuple[T, Wait]:
        self._stream.wait_stream(torch.cuda.current_stream())
        # Issuing copies takes the host's time, so the device is given its computation first.
        result = beside()
        with torch.cuda.stream(self._stream):
            copy()
        return result, self._stream.record_event().wait


def copy_stream(device: torch.device) -> CopyStream:
    return CudaCopyStream(device) if device.type == "cuda" else ThreadCopyStream()


def download(tensors: list[Tensor]) -> Callable[[], list[Tensor]]:
    """Queue their copy to the host. The function waits for that, and for no later work."""
    if tensors[0].is_cpu:
        return lambda: tensors
    copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
    copied = torch.cuda.current_stream().record_event()

    def wait() -> list[Tensor]:
        copied.synchronize()
        return copies

    return wait


def host_bytes(size_bytes: int, device: torch.device) -> Tensor:
    """Pinned for a GPU. torch's own pinned allocator rounds up, and could take twice as much."""
    if not size_bytes:
        return torch.empty(0, dtype=torch.uint8)
    # Pages of its own, because a page cannot be pinned twice.
    memory = torch.frombuffer(mmap.mmap(-1, size_bytes, flags=mmap.MAP_PRIVATE), dtype=torch.uint8)
    if device.type == "cuda":
        _pin(memory.untyped_storage())
    return memory


def _pin(storage: torch.UntypedStorage) -> None:
    runtime = torch.cuda.cudart()
    status = runtime.cudaHostRegister(storage.data_ptr(), storage.nbytes(), 0)
    if status != runtime.cudaError.success:
        size, reason = format_bytes(storage.nbytes()), runtime.cudaGetErrorString(status)
        advice = "Lower kv_offloading_size or cpu_offload_gb."
        message = f"CUDA could not pin {size} of host memory: {reason}. {advice}"
        raise InputError(message, field="settings")
    weakref.finalize(storage, runtime.cudaHostUnregister, storage.data_ptr()).atexit = False
