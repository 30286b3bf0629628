"""Times as `3 hours ago` or `in 90 days`, and the way back from such words to times."""

from bisect import bisect
from collections.abc import Iterator
from datetime import timedelta
from functools import cache
from typing import NamedTuple

_MINUTE, _DAY = timedelta(minutes=1), timedelta(days=1)
# Each unit, and the first and last count of it that is used.
_UNITS = (
    ("minute", _MINUTE, 1, 59),
    ("hour", 60 * _MINUTE, 1, 23),
    ("day", _DAY, 1, 99),
    ("month", 365 * _DAY / 12, 3, 23),
    ("year", 365 * _DAY, 2, 100),
)


class Span(NamedTuple):
    """The offsets from now that read as `text`, from `start` up to `end`. The past is negative."""

    start: timedelta
    end: timedelta
    text: str


def describe(offset: timedelta) -> str:
    spans = _spans()
    return spans[bisect(spans, offset, hi=len(spans) - 1, key=lambda span: span.end)].text


def spans_reading(word: str) -> list[tuple[timedelta, timedelta]]:
    """The offsets whose text has this word. A number must be whole: 3 is not in `13 days ago`."""
    joined: list[tuple[timedelta, timedelta]] = []
    for start, end, text in _spans():
        if word not in (text.split() if word.isdecimal() else text):
            continue
        if joined and joined[-1][1] == start:
            start = joined.pop()[0]
        joined.append((start, end))
    return joined


@cache
def _spans() -> list[Span]:
    future = [Span(start, end, f"in {amount}") for start, end, amount in _amounts()]
    past = [Span(-end, -start, f"{amount} ago") for start, end, amount in _amounts()]
    return [*reversed(past), Span(-_MINUTE, _MINUTE, "just now"), *future]


def _amounts() -> Iterator[tuple[timedelta, timedelta, str]]:
    """Counts are rounded to the nearest: a token for 90 days has a moment less than that left."""
    start = _MINUTE
    for unit, length, first, last in _UNITS:
        for count in range(first, last + 1):
            end = (count + 0.5) * length
            yield start, end, f"{count} {unit}{'s' if count > 1 else ''}"
            start = end
