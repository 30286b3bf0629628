"""Host memory that a device can copy from, and a lane on which copies run beside the computation."""

import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import torch
from torch import Tensor

Wait = Callable[[], object]


class Lane(Protocol):
    def start(self, copy: Callable[[], object]) -> Wait:
        """Run `copy` after the work issued so far. Work issued after the returned call sees its result."""


class ThreadLane:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "copies")

    def start(self, copy: Callable[[], object]) -> Wait:
        return self._thread.submit(copy).result


class StreamLane:
    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)

    def start(self, copy: Callable[[], object]) -> Wait:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            copy()
        return self._stream.record_event().wait


def copy_lane(device: torch.device) -> Lane:
    return StreamLane(device) if device.type == "cuda" else ThreadLane()


def host_bytes(size_bytes: int, device: torch.device) -> Tensor:
    """Pinned where the device is a GPU."""
    memory = torch.empty(size_bytes, dtype=torch.uint8)
    if device.type == "cuda" and size_bytes:
        # torch's own pinned allocator rounds up to a power of two, which could take twice the memory asked for.
        runtime = torch.cuda.cudart()
        torch.cuda.check_error(runtime.cudaHostRegister(memory.data_ptr(), size_bytes, 0))
        weakref.finalize(memory, runtime.cudaHostUnregister, memory.data_ptr()).atexit = False
    return memory
