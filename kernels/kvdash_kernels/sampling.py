"""From a step's logits to its tokens. What a request wants is given whole, so no state is kept."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kvdash_kernels.staging import upload

NO_TOKEN = -1
"""Stands for the token of a row whose logits have a NaN, or no finite maximum."""
SEED_MODULUS = 2**31 - 1
_ROWS_AT_ONCE = 32


class Penalties(NamedTuple):
    """A listed logit is divided by its factor, or multiplied if it is negative, and then shifted."""

    starts: NDArray[np.int64]  # [logit rows + 1]: each row's first entry, then their number
    entries: NDArray[np.float32]  # [entries, 3]: token, factor, shift; a token is in a row once


class Masks(NamedTuple):
    rows: NDArray[np.int64]
    words: NDArray[np.int32]  # [rows, vocabulary / 32]: bit i % 32 of word i // 32 allows token i


class Draws(NamedTuple):
    """As in transformers and vLLM, top-p is a share of what top-k keeps. Ties at a cut stay."""

    rows: NDArray[np.int64]
    params: NDArray[np.float32]  # [rows, 4]: temperature, top-p, top-k (0 keeps all), min-p
    seeds: NDArray[np.int64]  # [rows], evenly from 1 to SEED_MODULUS - 1


class Reports(NamedTuple):
    rows: NDArray[np.int64]
    alternatives: list[int]  # how many each row wants


@dataclass(frozen=True, eq=False)
class SamplingBatch:
    """In host arrays. A row that `draws` does not list gets its most likely token."""

    penalties: Penalties | None = None
    masks: Masks | None = None
    draws: Draws | None = None
    reports: Reports | None = None


class BatchSampler(ABC):
    """Its methods only queue work on the device, and none waits for it."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def sample(self, logits: Tensor, batch: SamplingBatch) -> list[Tensor]:
        """Overwrites float32 `logits` [rows, vocabulary], and gives each row's token.

        With `reports`, three more follow: the log-probabilities of those rows' tokens, then those
        of their alternatives, then the alternatives. They are from before penalties and masks.
        """
        if batch.reports:
            reported = upload(batch.reports.rows, self.device)
            logprobs = logits.index_select(0, reported)
        if batch.penalties:
            self.penalise(logits, batch.penalties)
        if batch.masks:
            self.mask(logits, batch.masks)
        if batch.draws and len(batch.draws.rows) == len(logits):
            tokens = logits.new_empty(len(logits), dtype=torch.int64)
        else:
            tokens = self.most_likely(logits)
        if batch.draws:
            self.draw(tokens, logits, batch.draws)
        if not batch.reports:
            return [tokens]
        # A few rows at a time, so that the logits are copied only once.
        for part in logprobs.split(_ROWS_AT_ONCE):
            part.copy_(part.log_softmax(1))
        chosen = logprobs.gather(1, tokens[reported, None].clamp(min=0))[:, 0]
        return [tokens, chosen, *logprobs.topk(min(max(batch.reports.alternatives), logits.shape[1]))]

    @abstractmethod
    def penalise(self, logits: Tensor, penalties: Penalties) -> None: ...

    @abstractmethod
    def mask(self, logits: Tensor, masks: Masks) -> None: ...

    @abstractmethod
    def most_likely(self, logits: Tensor) -> Tensor: ...

    @abstractmethod
    def draw(self, tokens: Tensor, logits: Tensor, draws: Draws) -> None:
        """Set the listed rows of `tokens`."""
