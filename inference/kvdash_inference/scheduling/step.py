"""One forward pass, as the scheduler hands it to the runner. It is valid until committed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvdash_inference.cache.block_table import BlockTable
from kvdash_inference.cache.tiers import Copies
from kvdash_inference.engines.kvdash.layout import PoolLayout
from kvdash_inference.scheduling.request import Request


class Chunk(NamedTuple):
    """A request's tokens from `start` up to `stop`; `sampled` if they reach its last token."""

    request: Request
    table: BlockTable
    start: int
    stop: int
    sampled: bool


class StepRows(NamedTuple):
    """The chunks' tokens are laid end to end, a row each."""

    positions: NDArray[np.int64]
    starts: NDArray[np.int32]
    """Each chunk's first row, then the number of rows."""
    logit_rows: NDArray[np.int64]


@dataclass(frozen=True)
class Step:
    """Decoding chunks come first. A step with no chunks only copies."""

    layout: PoolLayout
    chunks: list[Chunk]
    copies: Copies
    only_decodes: bool = False
    drafts: Sequence[Sequence[int]] = ()
    """For each chunk, or for none: guesses at its next tokens, which are its last rows."""

    @cached_property
    def sampled(self) -> list[Request]:
        """The requests that get a new token, in the order of the logits' rows."""
        return [chunk.request for chunk in self.chunks if chunk.sampled]

    @property
    def token_count(self) -> int:
        if self._is_a_token_each:
            return len(self.chunks)
        return sum([stop - start for _, _, start, stop, _ in self.chunks])

    @cached_property
    def rows(self) -> StepRows:
        chunks = self.chunks
        if self._is_a_token_each:
            positions = np.array([chunk.start for chunk in chunks], np.int64)
            return StepRows(positions, np.arange(len(chunks) + 1, dtype=np.int32), np.arange(len(chunks)))
        counts = [chunk.stop - chunk.start for chunk in chunks]
        starts = np.cumsum([0, *counts], dtype=np.int32)
        rows = np.arange(starts[-1])
        positions = rows + (np.array([chunk.start for chunk in chunks]) - starts[:-1]).repeat(counts)
        last_rows = rows[starts[1:] - 1][[chunk.sampled for chunk in chunks]]
        return StepRows(positions, starts, rows if self.drafts else last_rows)

    def tokens(self) -> NDArray[np.int64]:
        if self._is_a_token_each:
            return np.array([(each.output_tokens or each.prompt)[-1] for each in self.sampled], np.int64)
        tokens: list[int] = []
        for (request, _, start, stop, _), drafts in zip_longest(self.chunks, self.drafts):
            tokens += request.tokens_between(start, stop)
            if drafts:
                tokens += drafts
        return np.array(tokens, np.int64)

    def tables(self) -> NDArray[np.int32]:
        """[group, chunk, position // block_size], with the recurrent state as a last group."""
        held = [chunk.table.held_ids for chunk in self.chunks]
        widths = [ids.shape[1] for ids in held]
        groups = len(self.layout.groups) + bool(self.layout.state_blocks)
        tables = np.zeros((groups, len(held), max(widths, default=0)), np.int32)  # The null block.
        for index, width in enumerate(widths):
            tables[:, index, :width] = held[index]
        return tables

    @property
    def _is_a_token_each(self) -> bool:
        """Most steps are, so they have the quicker paths above."""
        return self.only_decodes and not self.drafts
