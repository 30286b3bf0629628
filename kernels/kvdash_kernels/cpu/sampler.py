"""Sampling on the CPU, where each of torch's passes over the logits would slow the step."""

from collections.abc import Sequence
from random import Random

import torch
from torch import Tensor

from kvdash_kernels.cpu.kernels import sampling
from kvdash_kernels.cpu.thread_pool import thread_pool

RowParams = tuple[float, float, int, float]
"""Temperature, top-p, top-k and min-p."""


def sample(logits: Tensor, rows: Sequence[int], params: Sequence[RowParams], randoms: Sequence[Random]) -> list[int]:
    """Overwrites these rows of float32 `logits`. A row with no finite maximum gets the token -1."""
    seeds = torch.tensor([each.randrange(1, sampling.MODULUS) for each in randoms]).long()
    listed = torch.tensor(rows, dtype=torch.int64), torch.tensor(params, dtype=torch.float32)
    thread_pool(torch.get_num_threads()).run(
        sampling.sample, len(rows), seeds, logits.contiguous(), *listed, logits.shape[1]
    )
    return seeds.tolist()
