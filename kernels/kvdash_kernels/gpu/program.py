"""A model made ready to run: its kernels compiled, and its decode steps captured."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from kvdash_kernels import ops
from kvdash_kernels.backend import Progress
from kvdash_kernels.gpu.batch import Uploader, as_decodes, dummy_batch, pad
from kvdash_kernels.gpu.forward import forward
from kvdash_kernels.gpu.fused_attention import choose_kernel
from kvdash_kernels.gpu.graphs import Capturer, Run, graph_sizes
from kvdash_kernels.gpu.properties import GpuProperties
from kvdash_kernels.paging import Batch, Limits, Pool


class GpuProgram:
    """It is in no reference cycle, so dropping it gives its graphs' memory back at once."""

    def __init__(
        self,
        model: Sequence[ops.Op],
        hidden_size: int,
        dtype: torch.dtype,
        card: GpuProperties,
        pool: Pool,
        limits: Limits,
    ) -> None:
        self._model, self._limits = model, limits
        attention = [op for op in model if isinstance(op, ops.AnyAttention)]
        kernels = {op: choose_kernel(op, dtype, pool.blocks.device, limits.tokens) for op in attention}
        fused = {op: kernel for op, kernel in kernels.items() if kernel}
        self._uploader = Uploader(model, card, pool, limits, fused)
        vocabulary = next((op.head.outputs for op in model if isinstance(op, ops.Logits)), 0)
        self._logits = pool.blocks.new_empty(limits.logit_rows, vocabulary, dtype=torch.float32)
        self._forward = partial(forward, hidden_size=hidden_size, dtype=dtype, logits=self._logits)
        self._graphs: list[tuple[Batch, Run]] = []

    @property
    def workspace_bytes(self) -> int:
        """Without activations and graphs, which are torch's to place and are measured."""
        return self._uploader.size_bytes + self._logits.nbytes

    def compile(self, progress: Progress | None) -> None:
        """Run dummy batches of every shape, without callbacks, since they reach other ranks.

        The largest go first, so that the others fit in the memory that torch has kept from them.
        """
        limits, model = self._limits, [op for op in self._model if not isinstance(op, ops.Callback)]
        sizes = sorted({min(1 << power, limits.tokens) for power in range(limits.tokens.bit_length() + 1)})
        for done, tokens in enumerate(reversed(sizes), 1):
            for chunks in (min(tokens, limits.chunks), 1):
                self._forward(model, self._uploader.upload(dummy_batch(tokens, chunks, limits)))
            if progress:
                progress(done, len(sizes))

    def capture(self) -> None:
        """Without a GPU, each fixed shape is launched anew, which tests the same padding."""
        if not all(op.capturable for op in self._model if isinstance(op, ops.Callback)):
            return
        capturer = Capturer() if self._logits.is_cuda else None
        for size in graph_sizes(self._limits.chunks):
            dummy = dummy_batch(size, size, self._limits)
            run = partial(self._forward, self._model, self._uploader.upload(dummy))
            self._graphs.insert(0, (dummy, capturer(run) if capturer else run))

    def run(self, batch: Batch) -> Tensor | None:
        rows = len(batch.tokens)
        # Drafts are the only chunks whose every row is sampled. State needs its chunk whole.
        if len(batch.logit_rows) == rows <= self._limits.chunks and not batch.state_tables.size:
            batch = as_decodes(batch)
        graphs = self._graphs if rows == len(batch.starts) - 1 else []
        if graph := next((graph for graph in graphs if len(graph[0].tokens) >= rows), None):
            dummy, replay = graph
            self._uploader.upload(pad(batch, dummy))
            replay()
        else:
            self._forward(self._model, self._uploader.upload(batch))
        return self._logits[: len(batch.logit_rows)] if self._logits.shape[1] else None
