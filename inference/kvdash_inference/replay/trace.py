"""Requests as a trace knows them: when they came, how long they were, and which blocks they shared."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from kvdash_inference.replay.pace import Pace

Format = Literal["mooncake", "azure", "kvdash"]


class Arrival(NamedTuple):
    time_s: float
    prompt_tokens: int
    output_tokens: int
    keys: Sequence[int] = ()
    """One for each of the first blocks. Equal keys stand for equal blocks after equal prefixes."""

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens


@dataclass(frozen=True)
class Trace:
    """Mooncake's keys cover the prompt, its unfinished block too. Ours cover the whole blocks of prompt and answer."""

    format: Format
    arrivals: Sequence[Arrival]
    """In order of time, from 0."""
    block_size: int | None = None
    """None where the trace has no keys."""
    pace: Pace | None = None
    recorded_hit_rate: float | None = None
    """What the engine that recorded the trace measured."""

    @property
    def duration_s(self) -> float:
        return self.arrivals[-1].time_s

    def whole_keys(self, arrival: Arrival) -> Sequence[int]:
        """The keys that an engine would have: it shares no unfinished block."""
        if self.format == "kvdash" or not self.block_size:
            return arrival.keys
        return arrival.keys[: arrival.prompt_tokens // self.block_size]
