"""A recorded step: a list of kernels with their arguments, and the buffers that they share."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from kvdash_kernels.backend import Progress
from kvdash_kernels.cpu.compiler import Variant, address, words
from kvdash_kernels.cpu.memory import LINE_BYTES, Arena
from kvdash_kernels.cpu.team import team


class Count(IntEnum):
    """The sizes that change from step to step. The last two are set while the tape runs."""

    TOKENS = 0
    CHUNKS = 1
    LOGIT_ROWS = 2
    EXPERT_ROWS = 3
    EXPERT_SEGMENTS = 4


@dataclass(frozen=True)
class Work:
    """A kernel has a task for each `rows` of `count`, and each of `columns`."""

    count: Count = Count.TOKENS
    rows: int = 8
    columns: int = 1


@dataclass(frozen=True, eq=False)
class Instruction:
    variant: Variant
    work: Work
    arguments: tuple[Any, ...]
    words: "array[int]"


class Tape:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.counts = torch.zeros(len(Count), dtype=torch.int64)
        self.token_count = Count.TOKENS
        """Where kernels added from now on find their number of tokens."""
        self._entries: list[Instruction | Callable[[], object]] = []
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
        """The same, with rows an odd number of cache lines apart, so that a column spreads over the cache's sets."""
        line = LINE_BYTES // dtype.itemsize
        return self.dense(name, rows, (-(-width // line) | 1) * line, dtype)[:, :width]

    def scratch(self, name: str, width: int, dtype: torch.dtype = torch.float32, rows: int = 1) -> Tensor:
        """A buffer with `rows` rows for each thread."""
        return self.buffer(name, self.threads * rows, width, dtype)

    def add(self, kernel: Any, work: Work, *arguments: Any) -> None:
        work = replace(work, count=self.token_count) if work.count == Count.TOKENS else work
        self._entries.append(Instruction(Variant.of(kernel, arguments), work, arguments, array("q", words(arguments))))

    def call(self, function: Callable[..., object], *buffers: Tensor) -> None:
        """Leave compiled code to run `function` on the step's rows of `buffers`."""
        counts = self.counts.numpy()
        self._entries.append(lambda: function(*(buffer[: counts[Count.TOKENS]] for buffer in buffers)))

    def finish(self, progress: Progress | None) -> list[Callable[[], object]]:
        """What to call for a step: one compiled call for each run of kernels. The tape must outlive them."""
        instructions = [entry for entry in self._entries if isinstance(entry, Instruction)]
        variants = dict.fromkeys(instruction.variant for instruction in instructions)
        missing = [variant for variant in variants if not variant.path.exists()]
        if progress and missing:
            progress(0, len(missing))
            for done, variant in enumerate(missing, 1):
                address(variant)
                progress(done, len(missing))
        table = [
            (address(i.variant), i.words.buffer_info()[0], i.work.count, i.work.rows, i.work.columns)
            for i in instructions
        ]
        play = team(self.threads).player(torch.tensor(table, dtype=torch.int64), self.counts)
        calls: list[Any] = []
        last = 0
        for compiled, entries in groupby(self._entries, lambda entry: isinstance(entry, Instruction)):
            if compiled:
                first, last = last, last + len(list(entries))
                calls.append(partial(play, first, last))
            else:
                calls.extend(entries)
        return calls
