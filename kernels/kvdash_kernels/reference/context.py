"""A step in progress."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from kvdash_kernels.paging import Batch, Pool


@dataclass(frozen=True, eq=False)
class ChunkRows:
    rows: slice
    first_position: int
    table: Tensor


@dataclass(eq=False)
class ForwardContext:
    """The batch, its arrays on the device, and the tensors that operations pass on."""

    batch: Batch
    pool: Pool
    tokens: Tensor
    positions: Tensor
    tables: Tensor
    state_tables: Tensor
    logit_rows: Tensor
    hidden: Tensor
    update: Tensor

    @classmethod
    def begin(cls, batch: Batch, pool: Pool, hidden_size: int, dtype: torch.dtype) -> "ForwardContext":
        device = pool.blocks.device
        arrays = (batch.tokens, batch.positions, batch.tables, batch.state_tables, batch.logit_rows)
        tensors = (torch.tensor(array, dtype=torch.long, device=device) for array in arrays)
        tokens, positions, tables, states, rows = tensors
        batch.fill_pending(tokens)
        hidden, update = torch.zeros(2, len(tokens), hidden_size, dtype=dtype, device=device)
        return cls(batch, pool, tokens, positions, tables, states, rows, hidden, update)

    def chunks(self, tables: Tensor) -> Iterator[ChunkRows]:
        for (start, stop), table in zip(pairwise(self.batch.starts.tolist()), tables, strict=True):
            yield ChunkRows(slice(start, stop), int(self.batch.positions[start]), table)
