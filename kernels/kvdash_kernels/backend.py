"""What every back end offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from kvdash_kernels.ops import Op
from kvdash_kernels.paging import Batch, Limits, Pool
from kvdash_kernels.weights import Linear, QuantisedLinear

Progress = Callable[[int, int], object]
"""Told how many kernels are compiled, and of how many."""


@dataclass(frozen=True, eq=False)
class Program:
    """A recorded model. `workspace_bytes` is what it holds beside the weights and the pool.

    `run` gives float32 [logit rows, vocabulary], valid until the next run; None without `Logits`.
    """

    run: Callable[[Batch], Tensor | None]
    workspace_bytes: int = 0


class Backend(ABC):
    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device = device
        self.dtype = dtype

    @abstractmethod
    def pack(self, weight: Tensor, bias: Tensor | None = None, *, int8: bool = False) -> Linear:
        """Lay out [outputs, inputs], or a stack of them, on the device, in its dtype or as int8."""

    @abstractmethod
    def repack(self, linear: QuantisedLinear) -> QuantisedLinear:
        """Lay out a quantised matrix, or a stack of them, on the device. A code takes only its bits."""

    @abstractmethod
    def allocate_pool(self, num_blocks: int, block_bytes: int, block_size: int) -> Pool:
        """A pool on the device. No kernel relies on what a block held before."""

    @abstractmethod
    def record(
        self, ops: Sequence[Op], hidden_size: int, pool: Pool, limits: Limits, progress: Progress | None = None
    ) -> Program:
        """Make `ops` runnable. Matrices are read in place, so a `Callback` may refill them."""

    @abstractmethod
    def copy_blocks(self, source: Tensor, target: Tensor, pairs: Sequence[tuple[int, int]]) -> None:
        """Copy blocks (from, to) between uint8 [blocks, block_bytes] tensors of either tier.

        No block is both read and written. The copy is ordered on the current CUDA stream, and may
        be made from another thread while a program runs.
        """
