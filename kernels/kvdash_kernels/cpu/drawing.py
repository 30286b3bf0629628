"""Sampling for logits on the CPU, where each of torch's passes over them costs a share of the step."""

from collections.abc import Sequence
from random import Random

import torch
from torch import Tensor

from kvdash_kernels.cpu.kernels import sampling
from kvdash_kernels.cpu.team import team

Cut = tuple[float, float, int, float]
"""Temperature, top-p, top-k and min-p."""


def draw(logits: Tensor, rows: Sequence[int], cuts: Sequence[Cut], randoms: Sequence[Random]) -> list[int]:
    """Overwrites these rows of float32 `logits`. A row with no finite maximum gets the token -1."""
    seeds = torch.tensor([random.randrange(1, sampling.MODULUS) for random in randoms], dtype=torch.int64)
    listed = torch.tensor(rows, dtype=torch.int64), torch.tensor(cuts, dtype=torch.float32)
    team(torch.get_num_threads()).run(sampling.draw, len(rows), seeds, logits.contiguous(), *listed, logits.shape[1])
    return seeds.tolist()
