"""A rank's memory for blocks: the pool on its device, and the host tier."""

from collections.abc import Callable
from typing import TypeVar

from kvdash_inference.cache.tiers import Copies
from kvdash_inference.engine.transfers import Wait, copy_stream, host_bytes
from kvdash_kernels.backend import Backend
from kvdash_kernels.paging import Pool

T = TypeVar("T")


class BlockStore:
    def __init__(self, backend: Backend, pool: Pool, host_blocks: int) -> None:
        block_bytes = pool.blocks.shape[1]
        memory = host_bytes(host_blocks * block_bytes, backend.device)
        self._copy = backend.copy_blocks
        self._device = pool.blocks
        self._host = memory.view(host_blocks, block_bytes)
        self._stream = copy_stream(backend.device)
        self._exchanged: Wait | None = None

    def copy_around(self, copies: Copies, compute: Callable[[], T]) -> T:
        """Make a step's copies: those that `compute` needs before it, and the others alongside it.

        Only the next step waits for those, so they also overlap with sampling and scheduling.
        """
        if self._exchanged:
            self._exchanged()
            self._exchanged = None
        if copies.evictions:
            self._copy(self._device, self._host, copies.evictions)
        if copies.states:
            self._copy(self._device, self._device, copies.states)
        if not (copies.stores or copies.loads):
            return compute()
        result, self._exchanged = self._stream.start(lambda: self._exchange(copies), compute)
        return result

    def _exchange(self, copies: Copies) -> None:
        if copies.stores:
            self._copy(self._device, self._host, copies.stores)
        if copies.loads:
            self._copy(self._host, self._device, copies.loads)
