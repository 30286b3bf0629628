"""A model made ready to run: its kernels compiled, and its decode steps captured."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from kvdash_kernels import ops
from kvdash_kernels.backend import Progress
from kvdash_kernels.gpu.card import Card
from kvdash_kernels.gpu.forward import forward
from kvdash_kernels.gpu.graphs import Capturer, Run, graph_sizes
from kvdash_kernels.gpu.step import Uploader, idle_batch, pad
from kvdash_kernels.paging import Batch, Limits, Pool


class GpuProgram:
    """It is in no reference cycle, so dropping it gives its graphs' memory back at once."""

    def __init__(
        self, model: Sequence[ops.Op], hidden_size: int, dtype: torch.dtype, card: Card, pool: Pool, limits: Limits
    ) -> None:
        self._model, self._limits = model, limits
        self._uploader = Uploader(model, card, pool, limits)
        vocabulary = next((op.head.outputs for op in model if isinstance(op, ops.Logits)), 0)
        self._logits = pool.blocks.new_empty(limits.logit_rows, vocabulary, dtype=torch.float32)
        self._forward = partial(forward, hidden_size=hidden_size, dtype=dtype, logits=self._logits)
        self._graphs: list[tuple[Batch, Run]] = []

    @property
    def workspace_bytes(self) -> int:
        """Without activations and graphs, which are torch's to place and are measured."""
        return self._uploader.size_bytes + self._logits.nbytes

    def compile(self, progress: Progress | None) -> None:
        """Run padding in every shape that has kernels of its own. Calls are left out, as they reach other ranks."""
        limits, model = self._limits, [op for op in self._model if not isinstance(op, ops.Call)]
        sizes = sorted({min(1 << power, limits.tokens) for power in range(limits.tokens.bit_length() + 1)})
        for done, tokens in enumerate(sizes, 1):
            self._forward(model, self._uploader.upload(idle_batch(tokens, min(tokens, limits.chunks), limits)))
            self._forward(model, self._uploader.upload(idle_batch(tokens, 1, limits)))
            if progress:
                progress(done, len(sizes))

    def capture(self) -> None:
        """Without a GPU a step of fixed shape is launched anew each time, which exercises the same padding."""
        if not all(op.capturable for op in self._model if isinstance(op, ops.Call)):
            return
        capturer = Capturer() if self._logits.is_cuda else None
        for size in graph_sizes(self._limits.chunks):
            idle = idle_batch(size, size, self._limits)
            run = partial(self._forward, self._model, self._uploader.upload(idle))
            self._graphs.insert(0, (idle, capturer(run) if capturer else run))

    def run(self, batch: Batch) -> Tensor | None:
        rows = len(batch.tokens)
        graphs = self._graphs if rows == len(batch.starts) - 1 else []
        if graph := next((graph for graph in graphs if len(graph[0].tokens) >= rows), None):
            idle, replay = graph
            self._uploader.upload(pad(batch, idle))
            replay()
        else:
            self._forward(self._model, self._uploader.upload(batch))
        return self._logits[: len(batch.logit_rows)] if self._logits.shape[1] else None
