"""A rank's part in sampling. The tokens stay on its device, where the next step reads them."""

from array import array
from typing import NamedTuple

import torch
from torch import Tensor

from kvdash_inference.engine.parallel_state import ParallelState
from kvdash_inference.engine.sampling import Logprobs
from kvdash_inference.engine.transfers import download
from kvdash_kernels.sampling import BatchSampler, SamplingBatch


class Sampled(NamedTuple):
    token_ids: list[int]
    logprobs: dict[int, Logprobs]
    """By row."""


class RankSampler:
    """The last rank samples, and the others are told its tokens, so that they cannot disagree."""

    def __init__(self, sampler: BatchSampler, parallel: ParallelState, vocab_size: int) -> None:
        self._sampler, self._parallel, self._vocab_size = sampler, parallel, vocab_size
        self.tokens = torch.empty(0, dtype=torch.int64, device=sampler.device)

    def start(self, own_logits: Tensor | None, rows: int, batch: SamplingBatch) -> None:
        """Queue the sampling of this rank's columns of the logits. With no rows, only mark the time."""
        logits = self._parallel.gather_logits(own_logits, self._vocab_size) if rows else None
        results = [self.tokens.new_empty(rows)] if logits is None else self._sampler.sample(logits, batch)
        self.tokens = results[0]
        if rows:
            self._parallel.broadcast_tokens(self.tokens)
        self._reports, self._downloaded = batch.reports, download(results)

    def collect(self) -> Sampled:
        """Wait for the step that was last sampled, and not for any that was queued after it."""
        token_ids, *found = (result.tolist() for result in self._downloaded())
        logprobs = {}
        if self._reports and found:
            for row, count, chosen, values, ids in zip(*self._reports, *found, strict=True):
                logprobs[int(row)] = Logprobs(chosen, array("i", ids[:count]), array("f", values[:count]))
        return Sampled(token_ids, logprobs)
