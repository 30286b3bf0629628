"""A recorded step: a list of kernels with their arguments, and the buffers that they share."""

from array import array
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from enum import IntEnum
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from kvdash_kernels.backend import Progress
from kvdash_kernels.cpu.compiler import Variant, address, words
from kvdash_kernels.cpu.memory import LINE_BYTES, Arena
from kvdash_kernels.cpu.thread_pool import thread_pool


class Count(IntEnum):
    """The sizes that change from step to step. The last two are set while the graph runs."""

    TOKENS = 0
    CHUNKS = 1
    LOGIT_ROWS = 2
    EXPERT_ROWS = 3
    EXPERT_SEGMENTS = 4


@dataclass(frozen=True)
class TaskGrid:
    """A kernel has a task for each `rows` of `count`, and each of `columns`."""

    count: Count = Count.TOKENS
    rows: int = 8
    columns: int = 1


@dataclass(frozen=True, eq=False)
class KernelNode:
    variant: Variant
    grid: TaskGrid
    arguments: tuple[Any, ...]
    words: "array[int]"


class KernelGraph:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.counts = torch.zeros(len(Count), dtype=torch.int64)
        self.token_count = Count.TOKENS
        """Where kernels added from now on find their number of tokens."""
        self._entries: list[KernelNode | Callable[[], object]] = []
        self._buffers: dict[tuple[str, int, int, torch.dtype], Tensor] = {}
        self._arena = Arena()

    @property
    def workspace_bytes(self) -> int:
        return sum(buffer.nbytes for buffer in self._buffers.values())

    def dense(self, name: str, rows: int, width: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """The buffer of this name and shape, which all layers share."""
        key = name, rows, width, dtype
        if key not in self._buffers:
            self._buffers[key] = self._arena.zeros((max(rows, 1), max(width, 1)), dtype)
        return self._buffers[key]

    def buffer(self, name: str, rows: int, width: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """With rows an odd number of cache lines apart, so that a column uses all cache sets."""
        line = LINE_BYTES // dtype.itemsize
        return self.dense(name, rows, (-(-width // line) | 1) * line, dtype)[:, :width]

    def scratch(self, name: str, width: int, dtype: torch.dtype = torch.float32, rows: int = 1) -> Tensor:
        """A buffer with `rows` rows for each thread."""
        return self.buffer(name, self.threads * rows, width, dtype)

    def add(self, kernel: Any, grid: TaskGrid, *arguments: Any) -> None:
        grid = replace(grid, count=self.token_count) if grid.count == Count.TOKENS else grid
        packed = array("q", words(arguments))
        self._entries.append(KernelNode(Variant.of(kernel, arguments), grid, arguments, packed))

    def call(self, function: Callable[..., object], *buffers: Tensor) -> None:
        """Leave compiled code to run `function` on the step's rows of `buffers`."""
        counts = self.counts.numpy()
        self._entries.append(lambda: function(*(each[: counts[Count.TOKENS]] for each in buffers)))

    def finish(self, progress: Progress | None) -> list[Callable[[], object]]:
        """A step's calls, one for each run of kernels. The graph must outlive them."""
        nodes = [entry for entry in self._entries if isinstance(entry, KernelNode)]
        variants = dict.fromkeys(node.variant for node in nodes)
        missing = [variant for variant in variants if not variant.path.exists()]
        if progress and missing:
            progress(0, len(missing))
            for done, variant in enumerate(missing, 1):
                address(variant)
                progress(done, len(missing))
        table = [(address(n.variant), n.words.buffer_info()[0], *astuple(n.grid)) for n in nodes]
        replay = thread_pool(self.threads).runner(torch.tensor(table), self.counts)
        calls: list[Any] = []
        last = 0
        for compiled, entries in groupby(self._entries, lambda each: isinstance(each, KernelNode)):
            if compiled:
                first, last = last, last + len(list(entries))
                calls.append(partial(replay, first, last))
            else:
                calls.extend(entries)
        return calls
