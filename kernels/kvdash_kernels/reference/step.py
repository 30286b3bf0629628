"""A step in progress."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from kvdash_kernels.paging import Batch, Pool


@dataclass(frozen=True, eq=False)
class Chunk:
    rows: slice
    first_position: int
    table: Tensor


@dataclass(eq=False)
class Step:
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
    def begin(cls, batch: Batch, pool: Pool, hidden_size: int, dtype: torch.dtype) -> "Step":
        device = pool.blocks.device
        arrays = (batch.tokens, batch.positions, batch.tables, batch.state_tables, batch.logit_rows)
        tokens, positions, tables, states, rows = (torch.from_numpy(array).to(device, torch.long) for array in arrays)
        hidden, update = torch.zeros(2, len(tokens), hidden_size, dtype=dtype, device=device)
        return cls(batch, pool, tokens, positions, tables, states, rows, hidden, update)

    def chunks(self, tables: Tensor) -> Iterator[Chunk]:
        starts = self.batch.starts.tolist()
        for index, table in enumerate(tables):
            yield Chunk(slice(starts[index], starts[index + 1]), int(self.batch.positions[starts[index]]), table)
