"""Reads a start-up log into a report: sift it, clean it, find the known lines, split the runs, sum up the last."""

import re
from bisect import bisect
from collections.abc import Iterable, Sequence
from dataclasses import replace

from kvdash_inference.errors import InputError
from kvdash_inference.logs import runtime, sglang, trtllm, vllm
from kvdash_inference.logs.cleaning import RAISED, RANK, Text, clean
from kvdash_inference.logs.dialect import Dialect, Event
from kvdash_inference.logs.lines import Line, Stage
from kvdash_inference.logs.report import Report
from kvdash_inference.logs.runs import failures_of, is_ready, split_runs
from kvdash_inference.logs.sieve import Anchors, letters_of, sift
from kvdash_inference.logs.summary import summarise

DIALECTS = (vllm.DIALECT, sglang.DIALECT, trtllm.DIALECT)

_NO_DIALECT = Dialect(engine="", marks=(), lines=(), keys={})
_ANY_EXCEPTION = Line("an exception's name opens a line", cause="other", fatal=False)
_LINES = (*runtime.LINES, *(line for dialect in DIALECTS for line in dialect.lines))
_ANCHORS = Anchors([line.anchor for line in _LINES])


def read_log(chunks: Iterable[bytes]) -> Report:
    """The last run that the log says anything decisive about."""
    raw = sift(chunks, _ANCHORS)
    if not raw.strip("\ufeff \t\r\n"):
        raise InputError("The log is empty. Engines write to standard error too: capture both with 2>&1.", field="log")
    text = clean(raw)
    runs = split_runs(_events(text)) or [[]]
    index = next((index for index in reversed(range(len(runs))) if _is_decisive(runs[index])), len(runs) - 1)
    dialect = _dialect_of(runs[index], text)
    known = {*dialect.lines, *runtime.LINES, _ANY_EXCEPTION}
    report = summarise([event for event in runs[index] if event.line in known], dialect, text)
    return replace(report, earlier_runs=index, is_followed_by_start=index < len(runs) - 1)


def _events(text: Text) -> list[Event]:
    """The known lines in order. Where one lies inside another's match, the longer is meant."""
    labels = list(re.finditer(f"{RANK}[^{RANK}]*{RANK}", text.packed))
    label_starts = [label.start() for label in labels]
    letters = letters_of(text.packed.encode())
    found = [(line, *hit) for line in _LINES if line.anchor.encode() in letters for hit in line.matches(text)]
    found += [(_ANY_EXCEPTION, raised, {}) for raised in re.finditer(RAISED, text.packed)]
    events: list[Event] = []
    for line, match, values in sorted(found, key=lambda hit: (hit[1].start(), -hit[1].end())):
        if not events or match.end() > events[-1].stop:
            position = bisect(label_starts, match.start())
            events.append(Event(line, *match.span(), labels[position - 1][0] if position else "", values))
    return events


def _is_decisive(events: Sequence[Event]) -> bool:
    return any(event.line.stage >= Stage.BUDGET or is_ready(event) for event in events) or bool(failures_of(events))


def _dialect_of(events: Sequence[Event], text: Text) -> Dialect:
    """Engines borrow each other's code and with it some lines, so the one with the most kinds of line wins."""
    lines = {event.line for event in events}

    def evidence(dialect: Dialect) -> tuple[int, int]:
        return len(lines.intersection(dialect.lines)), sum(map(text.folded.count, dialect.marks))

    best = max(DIALECTS, key=evidence)
    return best if any(evidence(best)) else _NO_DIALECT
