"""The GPU back end. Matrices and the pool are laid out as the reference lays them out."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from kvdash_kernels.backend import Program, Progress
from kvdash_kernels.gpu.card import Card
from kvdash_kernels.gpu.kernels.copies import copy_blocks
from kvdash_kernels.gpu.program import GpuProgram
from kvdash_kernels.ops import Op
from kvdash_kernels.paging import Limits, Pool
from kvdash_kernels.reference.backend import ReferenceBackend
from kvdash_kernels.weights import Linear


class GpuBackend(ReferenceBackend):
    """On the CPU it runs in Triton's interpreter, if `TRITON_INTERPRET=1` was set before Triton was imported."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(device, dtype)
        self.card = Card.of(device)

    def pack(self, weight: Tensor, bias: Tensor | None = None, *, int8: bool = False) -> Linear:
        """cuBLAS wants the bias in the matrix's dtype."""
        linear = super().pack(weight, bias, int8=int8)
        return linear if linear.bias is None else replace(linear, bias=linear.bias.to(weight.dtype))

    def copy_blocks(self, source: Tensor, target: Tensor, pairs: Sequence[tuple[int, int]]) -> None:
        """Host memory must be pinned."""
        if self.device.type == "cpu":
            # This may be a second thread, and the interpreter can run only one kernel at a time.
            super().copy_blocks(source, target, pairs)
        else:
            copy_blocks(source, target, pairs, self.device)

    def record(
        self, ops: Sequence[Op], hidden_size: int, pool: Pool, limits: Limits, progress: Progress | None = None
    ) -> Program:
        program = GpuProgram(ops, hidden_size, self.dtype, self.card, pool, limits)
        if self.device.type != "cpu":
            program.compile(progress)
            # So that the first eviction does not wait for the compiler.
            self.copy_blocks(pool.blocks, pool.blocks, [])
        program.capture()
        return Program(program.run, program.workspace_bytes)
