"""Splits what was found in a paste into runs, and says how each ended."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from kvdash_inference.logs.dialect import Event
from kvdash_inference.logs.lines import Line, Stage


@dataclass
class Run:
    """One start of an engine. Its ranks interleave and repeat themselves, which must not look like a second start."""

    events: list[Event] = field(default_factory=list)
    stage: Stage = Stage.ANY
    rank_stages: dict[str, Stage] = field(default_factory=dict)
    failed_ranks: set[str] = field(default_factory=set)
    first_of_line: dict[Line, Event] = field(default_factory=dict)

    def add(self, event: Event) -> None:
        self.events.append(event)
        self.stage = max(self.stage, Stage.READY if event.line.tag == "http_ready" else event.line.stage)
        self.rank_stages[event.rank] = max(self.rank_stages.get(event.rank, Stage.ANY), event.line.stage)
        self.first_of_line.setdefault(event.line, event)
        if event.line.cause and (event.line.fatal or event.line.cause != "other"):
            self.failed_ranks.add(event.rank)

    def is_restarted_by(self, event: Event) -> bool:
        stage = event.line.stage
        if stage is Stage.LAUNCH:
            # Each data-parallel engine prints its own config, but the arguments are printed once.
            repeats = event.line.lists in ("asked", "all") and event.line in self.first_of_line
            repeats = repeats and self.events[-1].line is not event.line  # a doubled log handler
            return self.stage > Stage.LAUNCH or repeats or bool(self.failed_ranks and self._has_raised)
        if stage is Stage.ANY or stage > Stage.BUDGET:
            return False
        has_ended = self.stage >= Stage.POOL or bool(self.failed_ranks)
        has_passed = self.rank_stages.get(event.rank, Stage.ANY) >= stage
        return has_ended and (has_passed or (event.rank in self.failed_ranks and self._has_raised))

    def is_contradicted_by(self, event: Event) -> bool:
        """All ranks of a run share one length, so the same line with another length comes from another run."""
        earlier = self.first_of_line.get(event.line, event)
        return earlier.values.get("max_model_len") != event.values.get("max_model_len")

    def split_off_after(self, line: Line) -> list[Event]:
        """Takes back what followed `line`'s last appearance and its errors, for it opens the next run."""
        tail = list(takewhile(lambda event: event.line is not line and not _ends_a_run(event), reversed(self.events)))
        del self.events[len(self.events) - len(tail) :]
        return tail[::-1]

    @property
    def _has_raised(self) -> bool:
        return any(line.cause for line in self.first_of_line if line.fatal or line.cause == "other")


def split_runs(events: Sequence[Event]) -> list[list[Event]]:
    runs = [Run()]
    for event in events:
        if runs[-1].is_restarted_by(event):
            runs.append(Run())
        elif runs[-1].is_contradicted_by(event):
            opening = runs[-1].split_off_after(event.line)
            runs.append(Run())
            for earlier in opening:
                runs[-1].add(earlier)
        runs[-1].add(event)
    return [run.events for run in runs if run.events]


def is_ready(event: Event) -> bool:
    return event.line.stage is Stage.READY or event.line.tag == "http_ready"


def failures_of(events: Sequence[Event]) -> list[Event]:
    """The failures that the engine did not get past, in order: the root cause first, and what it led to after."""
    ready = max((index for index, event in enumerate(events) if is_ready(event)), default=-1)
    progress = max((index for index, event in enumerate(events) if event.line.stage > Stage.ANY), default=-1)
    failures = [
        event
        for index, event in enumerate(events)
        if event.line.cause and index > ready and (event.line.fatal or index > progress)
    ]
    # A server prints a traceback for many a bad request, and keeps serving.
    has_died = any(event.line.cause == "out_of_memory" or event.line.tag == "engine_died" for event in failures)
    return failures if ready < 0 or has_died else []


def _ends_a_run(event: Event) -> bool:
    return bool(event.line.cause) or event.line.stage >= Stage.WARM or is_ready(event)
