"""Tensors on huge pages: on small ones, a step that reads all weights keeps missing the TLB."""

import math
import mmap
from contextlib import suppress

import torch
from torch import Tensor

HUGE_PAGE_BYTES = 2 << 20
ARENA_BYTES = 16 * HUGE_PAGE_BYTES
LINE_BYTES = 64


class Arena:
    """Hands out zeroed tensors side by side. A mapping is freed when the last tensor in it is."""

    def __init__(self) -> None:
        self._free = memoryview(b"")

    def zeros(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        size_bytes = math.prod(shape) * dtype.itemsize
        if size_bytes > ARENA_BYTES // 4:
            memory = map_pages(size_bytes)
        else:
            if size_bytes > len(self._free):
                self._free = map_pages(ARENA_BYTES)
            memory = self._free[:size_bytes]
            self._free = self._free[size_bytes + -size_bytes % LINE_BYTES :]
        return torch.frombuffer(memory, dtype=dtype).view(shape)


def map_pages(size_bytes: int) -> memoryview:
    """Zeros that take no memory until they are touched, and may be read a little past their end."""
    pages = mmap.mmap(-1, (size_bytes // HUGE_PAGE_BYTES + 2) * HUGE_PAGE_BYTES, flags=mmap.MAP_PRIVATE)
    # Only Linux has the advice, and only some of its builds take it.
    with suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(pages)[:size_bytes]
