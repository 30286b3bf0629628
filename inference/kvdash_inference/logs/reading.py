"""Reads a start-up log: cuts and cleans it, finds known lines, and sums up its last run."""

import re
from bisect import bisect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from kvdash_inference.errors import InputError
from kvdash_inference.logs import runtime
from kvdash_inference.logs.cleaning import RAISED, RANK, Text, clean
from kvdash_inference.logs.excerpt import Anchors, excerpt, letters_of
from kvdash_inference.logs.lines import Line, Phase
from kvdash_inference.logs.log_format import LineMatch, LogFormat
from kvdash_inference.logs.runs import failures_of, is_ready, split_runs
from kvdash_inference.logs.startup_log import StartupLog
from kvdash_inference.logs.summary import summarise

_ANY_EXCEPTION = Line("an exception's name opens a line", cause="other", fatal=False)


class LogReader:
    def __init__(self, formats: Mapping[str, LogFormat]) -> None:
        """By the engine's name."""
        self._formats = formats
        self._lines = (*runtime.LINES, *(line for each in formats.values() for line in each.lines))
        self._anchors = Anchors([line.anchor for line in self._lines])

    def read(self, chunks: Iterable[bytes]) -> StartupLog:
        """The last run that the log says anything decisive about."""
        raw = excerpt(chunks, self._anchors)
        if not raw.strip("\ufeff \t\r\n"):
            message = "The log is empty. Engines write to standard error too: capture both with 2>&1."
            raise InputError(message, field="log")
        text = clean(raw, self._formats)
        runs = split_runs(self._matches(text)) or [[]]
        decisive = [index for index, run in enumerate(runs) if _is_decisive(run)]
        index = decisive[-1] if decisive else len(runs) - 1
        engine = self._engine_of(runs[index], text)
        log_format = self._formats[engine] if engine else None
        known = {*(log_format.lines if log_format else ()), *runtime.LINES, _ANY_EXCEPTION}
        log = summarise([match for match in runs[index] if match.line in known], log_format, text)
        is_followed = index < len(runs) - 1
        return replace(log, engine=engine, earlier_runs=index, is_followed_by_start=is_followed)

    def _matches(self, text: Text) -> list[LineMatch]:
        """The known lines in order. Where one lies inside another's match, the longer is meant."""
        labels = list(re.finditer(f"{RANK}[^{RANK}]*{RANK}", text.packed))
        label_starts = [label.start() for label in labels]
        letters = letters_of(text.packed.encode())
        present = (line for line in self._lines if line.anchor.encode() in letters)
        hits = [(line, found) for line in present for found in line.pattern.finditer(text.folded)]
        hits += [(_ANY_EXCEPTION, raised) for raised in re.finditer(RAISED, text.packed)]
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
