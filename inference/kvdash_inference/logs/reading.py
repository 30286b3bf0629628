"""Reads a start-up log: cuts and cleans it, finds known lines, and sums up its last run."""

import re
from bisect import bisect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from kvdash_inference.logs import runtime
from kvdash_inference.logs.cleaning import KILLED, RAISED, RANK, Text, clean, has_logger_prefix
from kvdash_inference.logs.excerpt import Anchors, excerpt, letters_of
from kvdash_inference.logs.lines import Line, Phase
from kvdash_inference.logs.log_format import LineMatch, LogFormat
from kvdash_inference.logs.runs import failures_of, is_ready, may_be_one_run, split_runs
from kvdash_inference.logs.startup_log import StartupLog
from kvdash_inference.logs.summary import summarise

# Found by the marks that cleaning leaves, since only white space tells them from other words.
_MARKED = {
    RAISED: Line("an exception's name opens a line", cause="other", fatal=False),
    KILLED: Line("a process got SIGKILL", cause="killed", fatal=False),
}
_LEVEL = re.compile(r"\b(?:INFO|WARNING|ERROR|DEBUG)\b")


class LogReader:
    def __init__(self, formats: Mapping[str, LogFormat]) -> None:
        """By the engine's name."""
        self._formats = formats
        self._lines = (*runtime.LINES, *(line for each in formats.values() for line in each.lines))
        self._anchors = Anchors([line.anchor for line in self._lines if line.is_searched])

    def excerpt(self, chunks: Iterable[bytes]) -> str:
        """The parts of a log that are worth reading."""
        return excerpt(chunks, self._anchors)

    def read(self, raw: str) -> StartupLog | None:
        """The last run that an excerpt says anything decisive about. None for text that is no log."""
        text = clean(raw, self._formats)
        runs = self._rejoined(split_runs(self._matches(text)), text)
        if not runs:
            log = self._summary([], text)
            return log if has_logger_prefix(raw) or (log.engine and _LEVEL.search(raw)) else None
        decisive = [index for index, run in enumerate(runs) if _is_decisive(run)]
        index = decisive[-1] if decisive else len(runs) - 1
        is_followed = index < len(runs) - 1
        return replace(self._summary(runs[index], text), earlier_runs=index, is_followed_by_start=is_followed)

    def _summary(self, run: Sequence[LineMatch], text: Text) -> StartupLog:
        engine = self._engine_of(run, text)
        log_format = self._formats[engine] if engine else None
        known = {*(log_format.lines if log_format else ()), *runtime.LINES, *_MARKED.values()}
        log = summarise([match for match in run if match.line in known], log_format, text)
        return replace(log, engine=engine)

    def _rejoined(self, runs: list[list[LineMatch]], text: Text) -> list[list[LineMatch]]:
        """With the last two as one, if they are a start whose lines were pasted out of order."""
        if len(runs) < 2 or not may_be_one_run(*runs[-2:]):
            return runs
        above, below = (self._summary(run, text) for run in runs[-2:])
        if above.engine not in (None, below.engine) or not above.agrees_with(below.settings):
            return runs
        joined = sorted([*runs[-2], *runs[-1]], key=lambda match: match.line.phase is not Phase.LAUNCH)
        return [*runs[:-2], joined]

    def _matches(self, text: Text) -> list[LineMatch]:
        """The known lines in order. Where one lies inside another's match, the longer is meant."""
        labels = list(re.finditer(f"{RANK}[^{RANK}]*{RANK}", text.packed))
        label_starts = [label.start() for label in labels]
        letters = letters_of(text.packed.encode())
        present = (line for line in self._lines if line.anchor.encode() in letters)
        hits = [(line, found) for line in present for found in line.pattern.finditer(text.folded)]
        hits += [(line, found) for mark, line in _MARKED.items() for found in re.finditer(mark, text.packed)]
        matches: list[LineMatch] = []
        for line, found in sorted(hits, key=lambda hit: (hit[1].start(), -hit[1].end())):
            if not matches or found.end() > matches[-1].stop:
                position = bisect(label_starts, found.start())
                rank = labels[position - 1][0] if position else ""
                matches.append(LineMatch(line, *found.span(), rank, line.values(found, text.packed)))
        return matches

    def _engine_of(self, matches: Sequence[LineMatch], text: Text) -> str | None:
        """Engines borrow each other's lines, so the one with the most kinds of line wins."""
        lines = {match.line for match in matches}

        def evidence(engine: str) -> tuple[int, int]:
            log_format = self._formats[engine]
            marks = sum(map(text.folded.count, log_format.marks))
            return len(lines.intersection(log_format.lines)), marks

        best = max(self._formats, key=evidence)
        return best if any(evidence(best)) else None


def _is_decisive(matches: Sequence[LineMatch]) -> bool:
    has_budget = any(match.line.phase >= Phase.BUDGET or is_ready(match) for match in matches)
    return has_budget or bool(failures_of(matches))
