"""Host memory that a device can copy from, and a lane on which copies run beside the computation."""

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


class Lane(Protocol):
    def start(self, copy: Callable[[], object], beside: Callable[[], T]) -> tuple[T, Wait]:
        """Run `copy` after the work issued so far and alongside `beside`, whose result is returned.

        Work that is issued after the returned `Wait` has been called sees the copy.
        """


class ThreadLane:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "copies")

    def start(self, copy: Callable[[], object], beside: Callable[[], T]) -> tuple[T, Wait]:
        copied = self._thread.submit(copy)
        return beside(), copied.result


class StreamLane:
    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)

    def start(self, copy: Callable[[], object], beside: Callable[[], T]) -> tuple[T, Wait]:
        self._stream.wait_stream(torch.cuda.current_stream())
        # Issuing copies takes the host's time, so the device is first given its computing to get on with.
        result = beside()
        with torch.cuda.stream(self._stream):
            copy()
        return result, self._stream.record_event().wait


def copy_lane(device: torch.device) -> Lane:
    return StreamLane(device) if device.type == "cuda" else ThreadLane()


def host_bytes(size_bytes: int, device: torch.device) -> Tensor:
    """Pinned where the device is a GPU. torch's own pinned allocator could take twice as much: it rounds up."""
    if not size_bytes:
        return torch.empty(0, dtype=torch.uint8)
    # Pages of its own, because a page cannot be pinned twice.
    memory = torch.frombuffer(mmap.mmap(-1, size_bytes, flags=mmap.MAP_PRIVATE), dtype=torch.uint8)
    if device.type == "cuda":
        _pin(memory.untyped_storage())
    return memory


def _pin(storage: torch.UntypedStorage) -> None:
    runtime = torch.cuda.cudart()
    if (status := runtime.cudaHostRegister(storage.data_ptr(), storage.nbytes(), 0)) != runtime.cudaError.success:
        size, reason = format_bytes(storage.nbytes()), runtime.cudaGetErrorString(status)
        raise InputError(
            f"CUDA could not pin {size} of host memory: {reason}. Lower kv_offloading_size or cpu_offload_gb.",
            field="settings",
        )
    weakref.finalize(storage, runtime.cudaHostUnregister, storage.data_ptr()).atexit = False
