"""The GPU back end. Matrices and the pool are laid out as the reference lays them out."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kvdash_kernels.backend import Program, Progress
from kvdash_kernels.gpu.kernels.copies import copy_blocks
from kvdash_kernels.gpu.program import GpuProgram
from kvdash_kernels.gpu.properties import GpuProperties
from kvdash_kernels.ops import Op
from kvdash_kernels.paging import Limits, Pool
from kvdash_kernels.reference.backend import ReferenceBackend
from kvdash_kernels.weights import Linear, quantise

_QUANTISED_AT_ONCE_NUMBERS = 1 << 22


class GpuBackend(ReferenceBackend):
    """With `TRITON_INTERPRET=1` set before Triton's import, it runs on the CPU."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(device, dtype)
        self.card = GpuProperties.of(device)

    def pack(self, weight: Tensor, bias: Tensor | None = None, *, int8: bool = False) -> Linear:
        """cuBLAS wants the bias in the matrix's dtype."""
        packed, scales = self._quantise(weight) if int8 else (weight.to(self.device).contiguous(), None)
        bias = None if bias is None else bias.to(self.device, weight.dtype).contiguous()
        return Linear(packed, scales, bias, inputs=weight.shape[-1], outputs=weight.shape[-2])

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

    def _quantise(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        """A few rows at a time: all at once takes ten times the result, which torch then keeps."""
        packed = torch.empty(weight.shape, dtype=torch.int8, device=self.device)
        scales = packed.new_empty(weight.shape[:-1], dtype=torch.float32)
        rows = max(1, _QUANTISED_AT_ONCE_NUMBERS // weight.shape[-1])
        parts = (each.flatten(0, weight.ndim - 2).split(rows) for each in (weight, packed, scales))
        for source, packed_part, scales_part in zip(*parts, strict=True):
            packed_part[:], scales_part[:] = quantise(source.to(self.device))
        return packed, scales
