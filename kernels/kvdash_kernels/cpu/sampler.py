"""Sampling on the CPU, where each of torch's passes over the logits would slow the step."""

import math

import numpy as np
import torch
from torch import Tensor

from kvdash_kernels.cpu.kernels import sampling
from kvdash_kernels.cpu.thread_pool import thread_pool
from kvdash_kernels.sampling import NO_TOKEN, BatchSampler, Draws, Masks, Penalties


class CpuSampler(BatchSampler):
    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._pool = thread_pool(torch.get_num_threads())
        # So that no request waits for the compiler.
        logits, indices, numbers = torch.empty(0, 0), np.empty(0, np.int64), np.empty(0, np.float32)
        self.penalise(logits, Penalties(indices, numbers))
        self.draw(torch.from_numpy(indices), logits, Draws(indices, numbers, indices))

    def penalise(self, logits: Tensor, penalties: Penalties) -> None:
        self._pool.run(sampling.penalise, len(logits), logits, *map(torch.from_numpy, penalties))

    def mask(self, logits: Tensor, masks: Masks) -> None:
        rows, vocabulary = logits.numpy(), logits.shape[1]
        for row, words in zip(masks.rows, masks.words, strict=True):
            forbidden = np.unpackbits((~words).view(np.uint8), count=vocabulary, bitorder="little")
            np.putmask(rows[row], forbidden.view(bool), -np.inf)

    def most_likely(self, logits: Tensor) -> Tensor:
        """NumPy's argmax is vectorised, and torch's is not. It takes a NaN for the maximum."""
        rows = logits.numpy()
        tokens = rows.argmax(1)
        for row, token in enumerate(tokens.tolist()):
            if not math.isfinite(rows[row, token]):
                tokens[row] = NO_TOKEN
        return torch.from_numpy(tokens)

    def draw(self, tokens: Tensor, logits: Tensor, draws: Draws) -> None:
        given = map(torch.from_numpy, draws)
        self._pool.run(sampling.draw, len(draws.rows), tokens, logits, *given, logits.shape[1])
