"""The times of one run, and what it could not time."""

import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from benchmarks.report import show

TARGET_MS = 100
REPEATS = 3


class NotCovered(Exception):
    """The benchmark does not know how to ask for this so that it succeeds."""


@dataclass
class Timings:
    clock: Callable[[], float] = time.perf_counter
    held: list[tuple[float, float, str]] = field(default_factory=list)
    """Each time that has a target, with that target and its name."""
    gaps: list[str] = field(default_factory=list)

    def elapsed_ms(self, call: Callable[[], object]) -> float:
        started = self.clock()
        call()
        return 1000 * (self.clock() - started)

    def median_ms(self, calls: Iterable[Callable[[], object]]) -> float:
        return statistics.median(map(self.elapsed_ms, calls))

    def note(self, name: str, time_ms: float, target_ms: float | None = TARGET_MS) -> None:
        show(name[:64], time_ms, "ms", at_most=target_ms)
        if target_ms:
            self.held.append((time_ms, target_ms, name))

    def summarise(self) -> None:
        missed = sorted((each for each in self.held if each[0] > each[1]), reverse=True)
        show("Pages and endpoints with a target", len(self.held))
        show("Their median", statistics.median(each[0] for each in self.held), "ms")
        for time_ms, target_ms, name in missed or [max(self.held)]:
            show(f"Slowest: {name}"[:64], time_ms, "ms", at_most=target_ms)
        show("Not covered", len(self.gaps), at_most=0)
        for gap in self.gaps:
            print(f"  {gap}")
