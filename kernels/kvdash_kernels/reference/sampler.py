"""Sampling in plain torch, which sorts the vocabulary."""

import math

import torch
from torch import Tensor

from kvdash_kernels.sampling import NO_TOKEN, SEED_MODULUS, BatchSampler, Draws, Masks, Penalties
from kvdash_kernels.staging import upload

# Sorting takes many times the memory of what is sorted.
_SORTED_ROWS = 16


class ReferenceSampler(BatchSampler):
    def penalise(self, logits: Tensor, penalties: Penalties) -> None:
        for row, start, stop in zip(logits, penalties.starts, penalties.starts[1:], strict=False):
            tokens, factors, shifts = upload(penalties.entries[start:stop], self.device).unbind(1)
            values = row[tokens.long()]
            row[tokens.long()] = torch.where(values > 0, values / factors, values * factors) + shifts

    def mask(self, logits: Tensor, masks: Masks) -> None:
        tokens = torch.arange(logits.shape[1], device=self.device)
        for row, words in zip(masks.rows, upload(masks.words, self.device), strict=True):
            logits[row].masked_fill_((words[tokens // 32] >> tokens % 32) & 1 == 0, -math.inf)

    def most_likely(self, logits: Tensor) -> Tensor:
        peaks, tokens = logits.max(1)  # A NaN counts as the maximum.
        return tokens.where(peaks.isfinite(), NO_TOKEN)

    def draw(self, tokens: Tensor, logits: Tensor, draws: Draws) -> None:
        parts = (upload(array, self.device).split(_SORTED_ROWS) for array in draws)
        for rows, params, seeds in zip(*parts, strict=True):
            weights = _kept_weights(logits[rows], *params.split(1, 1))
            sums = weights.double().cumsum(1)
            totals = sums[:, -1]
            drawn = (sums < (totals * seeds / SEED_MODULUS)[:, None]).sum(1)
            tokens[rows] = drawn.where(totals > 0, NO_TOKEN)


def _kept_weights(logits: Tensor, temperature: Tensor, top_p: Tensor, top_k: Tensor, min_p: Tensor) -> Tensor:
    """Probabilities, scaled so that the largest is 1, and zero for the tokens that are cut."""
    weights = ((logits - logits.amax(1, keepdim=True)) / temperature).exp()
    ordered, vocabulary = weights.sort(1, descending=True).values, logits.shape[1]
    top_k = top_k.where(top_k > 0, vocabulary).clamp(max=vocabulary).long()
    least = ordered.gather(1, top_k - 1)
    sums = (ordered * (ordered >= least)).double().cumsum(1)
    last = (sums < top_p * sums[:, -1:]).sum(1, keepdim=True)
    return weights * (weights >= ordered.gather(1, last).maximum(min_p))
