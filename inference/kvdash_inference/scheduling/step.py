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
from kvdash_inference.engines.kvdash.layout import NULL_BLOCK, PoolLayout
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
    drafts: Sequence[Sequence[int]] = ()
    """For each chunk, or for none: guesses at its next tokens, which are its last rows."""

    @cached_property
    def sampled(self) -> list[Request]:
        """The requests that get a new token, in the order of the logits' rows."""
        return [chunk.request for chunk in self.chunks if chunk.sampled]

    @property
    def token_count(self) -> int:
        return sum([stop - start for _, _, start, stop, _ in self.chunks])

    @cached_property
    def rows(self) -> StepRows:
        *_, starts, stops, sampled = zip(*self.chunks, strict=True) if self.chunks else [()] * 3
        firsts = np.array(starts, np.int64)
        counts = np.array(stops, np.int64) - firsts
        edges = np.zeros(len(counts) + 1, np.int32)
        np.cumsum(counts, out=edges[1:])
        positions = np.arange(edges[-1]) + (firsts - edges[:-1]).repeat(counts)
        if self.drafts:
            return StepRows(positions, edges, np.arange(len(positions)))
        return StepRows(positions, edges, edges[1:][np.array(sampled, bool)].astype(np.int64) - 1)

    def tokens(self) -> NDArray[np.int64]:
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
        tables = np.full((groups, len(held), max(widths, default=0)), NULL_BLOCK, np.int32)
        for index, width in enumerate(widths):
            tables[:, index, :width] = held[index]
        return tables
