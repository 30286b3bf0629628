"""What a replay found."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from kvdash_inference.engines.registry import ENGINES
from kvdash_inference.hardware.units import format_bytes
from kvdash_inference.replay.curve import Curve, Point


@dataclass(frozen=True)
class Spread:
    median_s: float
    p99_s: float
    max_s: float

    @classmethod
    def of(cls, times_s: Sequence[float]) -> "Spread":
        ordered = sorted(times_s) or [0]
        ranks = (math.ceil(share * len(ordered)) for share in (0.5, 0.99, 1))
        return cls(*(round(ordered[rank - 1], 6) for rank in ranks))

    def __str__(self) -> str:
        return f"median {_time(self.median_s)}, p99 {_time(self.p99_s)}, longest {_time(self.max_s)}"


@dataclass(frozen=True, kw_only=True)
class Report:
    """A serial replay has no clock and no queue, and leaves their fields None."""

    engine: str | None = None
    """Whose pool it is. None for a pool that is only given in blocks."""
    engine_version: str | None = None
    format: str
    serial: bool
    requests: int
    trace_duration_s: float
    block_size: int
    block_bytes: int | None
    device_blocks: int
    host_blocks: int
    hit_rate: float
    device_hit_rate: float
    host_hit_rate: float
    recorded_hit_rate: float | None
    evicted_tokens: int
    """Prompt tokens computed again that a cache of no limit would have held."""
    recomputed_tokens: int = 0
    """Tokens computed again after a preemption."""
    preemptions: int = 0
    peak_blocks: int
    never_fit: int
    longest_fitting_tokens: int
    peak_running: int | None = None
    peak_waiting: int | None = None
    duration_s: float | None = None
    queue_wait: Spread | None = None
    time_to_first_token: Spread | None = None
    curve: Curve
    warnings: Sequence[str] = ()
    assumptions: Sequence[str] = ()

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"advice": self.curve.advice}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Report":
        values = {name: value for name, value in stored.items() if name != "advice"}
        for name in ("queue_wait", "time_to_first_token"):
            values[name] = stored[name] and Spread(**stored[name])
        curve = stored["curve"]
        knee, enough = (curve[name] and Point(**curve[name]) for name in ("knee", "enough"))
        values["curve"] = Curve(tuple(Point(**point) for point in curve["points"]), knee, enough)
        return cls(**values)

    def figures(self) -> dict[str, str]:
        """As a person reads them, by label."""
        figures = {
            "Trace": f"{self.requests:,} requests in {_time(self.trace_duration_s)} ({self.format} format)",
            "Engine": self.engine and ENGINES[self.engine].label(self.engine_version),
            "Device pool": f"{self._blocks(self.device_blocks)} of {self.block_size:,} tokens",
            "Host tier": self._blocks(self.host_blocks) if self.host_blocks else "none",
            "Hit rate": f"{self.hit_rate:.1%}: {self.device_hit_rate:.1%} device, {self.host_hit_rate:.1%} host",
            "Hit rate as recorded": self.recorded_hit_rate is not None and f"{self.recorded_hit_rate:.1%}",
            "Lost to eviction": f"{self.evicted_tokens:,} tokens computed again",
            "Preemptions": not self.serial
            and f"{self.preemptions:,}, and {self.recomputed_tokens:,} tokens computed again",
            "Peak blocks in use": f"{self.peak_blocks:,} ({self.peak_blocks / self.device_blocks:.0%} of the pool)",
            "Can never fit": f"{self.never_fit:,} requests",
            "Peak requests": not self.serial and f"{self.peak_running:,} running, {self.peak_waiting:,} waiting",
            "Wait in the queue": self.queue_wait,
            "Time to first token": self.time_to_first_token,
            "Served in": self.duration_s and _time(self.duration_s),
        }
        return {label: str(text) for label, text in figures.items() if text}

    def _blocks(self, blocks: int) -> str:
        return (
            f"{format_bytes(blocks * self.block_bytes)} in {blocks:,} blocks"
            if self.block_bytes
            else f"{blocks:,} blocks"
        )


def _time(seconds: float) -> str:
    for unit, unit_s in (("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= 2 * unit_s:
            return f"{seconds / unit_s:,.1f} {unit}"
    return f"{seconds * 1000:,.0f} ms"
