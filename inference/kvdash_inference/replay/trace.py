"""Requests as a trace knows them: when they came, their lengths, and the blocks they shared."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from kvdash_inference.replay.columns import Column, places, ranges, starts
from kvdash_inference.speed.pace import Pace

Format = Literal["mooncake", "azure", "kvdash"]


class Arrival(NamedTuple):
    time_s: float
    prompt_tokens: int
    output_tokens: int
    keys: Sequence[int]
    """One for each of the first whole blocks: an engine shares no unfinished one."""


@dataclass(frozen=True, eq=False)
class TraceLengths:
    """A trace without its block ids, which are most of its size. Columns have a row a request."""

    format: Format
    block_size: int | None
    """None where the trace has no ids."""
    pace: Pace | None
    recorded_hit_rate: float | None
    """What the engine that recorded the trace measured."""
    times_s: Column
    """In order, from 0."""
    prompt_tokens: Column
    output_tokens: Column
    id_counts: Column

    @property
    def duration_s(self) -> float:
        return float(self.times_s[-1])

    @property
    def tokens(self) -> Column:
        return self.prompt_tokens + self.output_tokens

    @property
    def whole_blocks(self) -> Column:
        """Mooncake's ids cover all of a prompt. Ours cover whole blocks of prompt and answer."""
        if self.format == "kvdash" or not self.block_size:
            return self.id_counts
        return np.minimum(self.id_counts, self.prompt_tokens // self.block_size)


@dataclass(frozen=True, eq=False)
class Trace(TraceLengths):
    ids: Column
    """Those of all the requests, one after another."""

    @cached_property
    def keys(self) -> Column:
        """One for each id, equal only for equal ids after equal prefixes.

        So a trace may name blocks by content alone. A key is the sum, over its prefix, of each id
        mixed with its place.
        """
        mixed = _mix(self.ids.view(np.uint64).copy())
        mixed += places(self.id_counts).view(np.uint64) + 1
        sums = np.zeros(len(mixed) + 1, np.uint64)
        np.cumsum(_mix(mixed), out=sums[1:])
        sums[1:] -= np.repeat(sums[starts(self.id_counts)], self.id_counts)
        return sums[1:].view(np.int64)

    def first_keys(self, requests: Column, counts: Column) -> Column:
        """So many of each of these requests, one after another."""
        return self.keys[ranges(starts(self.id_counts)[requests], counts)]

    def arrivals(self) -> Iterator[Arrival]:
        keys = self.keys.data
        lengths = self.prompt_tokens, self.output_tokens
        columns = (self.times_s, *lengths, starts(self.id_counts), self.whole_blocks)
        for time_s, prompt, output, start, blocks in zip(*(each.data for each in columns), strict=True):
            yield Arrival(time_s, prompt, output, keys[start : start + blocks])


def _mix(values: Column) -> Column:
    """In place, by the finaliser of SplitMix64 (Steele, Lea and Flood; Stafford's constants)."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        values ^= values >> shift
        values *= factor
    return values
