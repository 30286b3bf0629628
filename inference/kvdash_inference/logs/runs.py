"""Splits what was found in a paste into runs, and says how each ended."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from math import inf

from kvdash_inference.logs.lines import Line, Phase
from kvdash_inference.logs.log_format import LineMatch

_DEADLY_CAUSES = ("out_of_memory", "host_out_of_memory", "killed")
SELF_KILLING_TAGS = ("child_failed", "hung", "own_request_failed")
"""Of failures that an engine answers by killing its own processes."""
_DEADLY_TAGS = (*SELF_KILLING_TAGS, "engine_died", "process_lost", "crashed", "kernel_fault", "pool_exhausted")


@dataclass
class LoggedRun:
    """One start of an engine. Its ranks repeat each other, which must not look like a restart."""

    matches: list[LineMatch] = field(default_factory=list)
    phase: Phase = Phase.ANY
    rank_phases: dict[str, Phase] = field(default_factory=dict)
    failed_ranks: set[str] = field(default_factory=set)
    first_of_line: dict[Line, LineMatch] = field(default_factory=dict)

    def add(self, match: LineMatch) -> None:
        self.matches.append(match)
        phase = match.line.phase
        self.phase = max(self.phase, Phase.READY if is_ready(match) else phase)
        self.rank_phases[match.rank] = max(self.rank_phases.get(match.rank, Phase.ANY), phase)
        self.first_of_line.setdefault(match.line, match)
        if match.line.cause and (match.line.fatal or match.line.cause != "other"):
            self.failed_ranks.add(match.rank)

    def is_restarted_by(self, match: LineMatch) -> bool:
        phase = match.line.phase
        if phase is Phase.LAUNCH:
            # Each data-parallel engine prints its own config, but the arguments are printed once.
            repeats = match.line.lists in ("asked", "all") and match.line in self.first_of_line
            repeats = repeats and self.matches[-1].line is not match.line  # a doubled log handler
            has_failed = bool(self.failed_ranks and self._has_raised)
            return self.phase > Phase.LAUNCH or repeats or has_failed
        if phase is Phase.ANY or phase > Phase.BUDGET:
            return False
        has_ended = self.phase >= Phase.POOL or bool(self.failed_ranks)
        has_passed = self.rank_phases.get(match.rank, Phase.ANY) >= phase
        return has_ended and (has_passed or (match.rank in self.failed_ranks and self._has_raised))

    def is_contradicted_by(self, match: LineMatch) -> bool:
        """A run's ranks share one length, so the same line with another is of another run."""
        earlier = self.first_of_line.get(match.line, match)
        return earlier.values.get("max_model_len") != match.values.get("max_model_len")

    def split_off_after(self, line: Line) -> list[LineMatch]:
        """Takes back what followed the last `line` and its errors, for it opens the next run."""
        latest = reversed(self.matches)
        tail = list(takewhile(lambda each: each.line is not line and not _ends_a_run(each), latest))
        del self.matches[len(self.matches) - len(tail) :]
        return tail[::-1]

    @property
    def _has_raised(self) -> bool:
        return any(line.cause for line in self.first_of_line if line.fatal or line.cause == "other")


def split_runs(matches: Sequence[LineMatch]) -> list[list[LineMatch]]:
    runs = [LoggedRun()]
    for match in matches:
        if runs[-1].is_restarted_by(match):
            runs.append(LoggedRun())
        elif runs[-1].is_contradicted_by(match):
            opening = runs[-1].split_off_after(match.line)
            runs.append(LoggedRun())
            for earlier in opening:
                runs[-1].add(earlier)
        runs[-1].add(match)
    return [run.matches for run in runs if run.matches]


def may_be_one_run(above: Sequence[LineMatch], below: Sequence[LineMatch]) -> bool:
    """People paste the figures or the error first, and the arguments after them."""
    has_arguments = any(match.line.lists in ("asked", "all") for match in above)
    starts_again = any(match.line.phase > Phase.LAUNCH or is_ready(match) for match in below)
    ends_twice = all(any(map(_ends_a_run, part)) for part in (above, below))
    return not (has_arguments or starts_again or ends_twice)


def is_ready(match: LineMatch) -> bool:
    return match.line.phase is Phase.READY or match.line.tag == "http_ready"


def failures_of(matches: Sequence[LineMatch]) -> list[LineMatch]:
    """The failures that the engine did not get past, in order, so the root cause comes first."""
    ready = max((index for index, match in enumerate(matches) if is_ready(match)), default=-1)
    steps = (index for index, match in enumerate(matches) if match.line.phase > Phase.ANY)
    progress = max(steps, default=-1)
    failures = [
        match
        for index, match in enumerate(matches)
        if match.line.cause and index > ready and (match.line.fatal or index > progress)
    ]
    # A server that was told to stop may end by killing its own processes, and report their death.
    stop = max((match.start for match in matches[max(ready, 0) :] if match.line.tag == "asked_to_stop"), default=inf)
    failures = [match for match in failures if match.start < stop or not _follows_a_stop(match.line)]
    # A server prints a traceback for many a bad request, and keeps serving.
    lines = (match.line for match in failures)
    has_died = any(line.cause in _DEADLY_CAUSES or line.tag in _DEADLY_TAGS for line in lines)
    return failures if ready < 0 or has_died else []


def _follows_a_stop(line: Line) -> bool:
    return line.cause == "killed" or line.tag in ("process_lost", "engine_died")


def _ends_a_run(match: LineMatch) -> bool:
    return bool(match.line.cause) or match.line.phase >= Phase.WARM or is_ready(match)
