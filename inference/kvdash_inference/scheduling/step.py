"""One forward pass, as the scheduler hands it to the runner. It is valid until committed."""

from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvdash_inference.cache.block_table import BlockTable
from kvdash_inference.cache.tiers import Copies
from kvdash_inference.capacity.rounding import ceil_div
from kvdash_inference.engines.kvdash.layout import NULL_BLOCK, PoolLayout
from kvdash_inference.scheduling.request import Request


class Chunk(NamedTuple):
    """A request's tokens from `start` up to `stop`; `sampled` if they end at its last token."""

    request: Request
    table: BlockTable
    start: int
    stop: int
    sampled: bool


@dataclass(frozen=True)
class Step:
    """Decoding chunks come first. A step with no chunks only copies."""

    layout: PoolLayout
    chunks: list[Chunk]
    copies: Copies

    @property
    def sampled(self) -> list[Request]:
        """The requests that get a new token, in the order of the logits' rows."""
        return [chunk.request for chunk in self.chunks if chunk.sampled]

    @property
    def token_count(self) -> int:
        return sum(chunk.stop - chunk.start for chunk in self.chunks)

    def tokens(self) -> NDArray[np.int32]:
        tokens: list[int] = []
        for chunk in self.chunks:
            tokens += chunk.request.tokens_between(chunk.start, chunk.stop)
        return np.array(tokens, np.int32)

    def positions(self) -> NDArray[np.int32]:
        return np.array([i for each in self.chunks for i in range(each.start, each.stop)], np.int32)

    def starts(self) -> NDArray[np.int32]:
        """Each chunk's first row, then the number of tokens."""
        return np.array([0, *self._ends()], np.int32)

    def logit_rows(self) -> NDArray[np.int32]:
        ends = zip(self._ends(), self.chunks, strict=True)
        return np.array([end - 1 for end, chunk in ends if chunk.sampled], np.int32)

    def tables(self) -> NDArray[np.int32]:
        """[group, chunk, position // block_size], with the recurrent state as a last group."""
        layout = self.layout
        longest = max((chunk.stop for chunk in self.chunks), default=0)
        width = max(ceil_div(longest, layout.block_size), layout.state_blocks)
        shape = (len(layout.groups) + bool(layout.state_blocks), len(self.chunks), width)
        tables = np.full(shape, NULL_BLOCK, np.int32)
        for index, chunk in enumerate(self.chunks):
            ids = chunk.table.block_ids[:, :width]
            tables[:, index, : ids.shape[1]] = ids
        return tables

    def _ends(self) -> list[int]:
        return list(accumulate(chunk.stop - chunk.start for chunk in self.chunks))
