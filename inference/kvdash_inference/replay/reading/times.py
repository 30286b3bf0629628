"""A trace's timestamps, as seconds from the earliest."""

import re
from array import array
from datetime import UTC, datetime

import numpy as np

from kvdash_inference.parsing.errors import LineError
from kvdash_inference.replay.columns import Column
from kvdash_inference.replay.reading.rows import TraceRow

_LONGEST_TRACE_S = 10 * 365 * 86_400
_NUMBER = re.compile(r"[-+]?[\d.,\s]+([eE][-+]?\d+)?")
_LOCAL_DATE = re.compile(
    r"(\d{1,4})[./-](\d\d?)[./-](\d{1,4}),?\s+(\d\d?):(\d\d):(\d\d(?:[.,]\d+)?)\s*([AP]M)?", re.IGNORECASE | re.ASCII
)


class Times:
    """01/02/2024 is read both ways, and accepted if only one works or both give the same gaps."""

    def __init__(self, first: TraceRow, *, numbers_are_ms: bool) -> None:
        value = first.fields["timestamp"]
        self._are_dates = isinstance(value, str) and not _NUMBER.fullmatch(value)
        if not (self._are_dates or numbers_are_ms):
            raise first.error(
                f"the time {value!r:.40} is a bare number, which could count seconds, "
                "milliseconds or days. Write it as 2023-11-16 18:15:46.68, or add a hash_ids "
                "column, with which it counts milliseconds."
            )
        self._lines = array("q")
        orders = (True, False) if self._are_dates else (True,)
        self._by_day_first = {day_first: array("d") for day_first in orders}

    def add(self, row: TraceRow) -> None:
        self._lines.append(row.line)
        if not self._are_dates:
            self._by_day_first[True].append(row.number("timestamp") / 1000)
            return
        text = str(row.fields["timestamp"]).strip()
        for day_first, times_s in list(self._by_day_first.items()):
            try:
                times_s.append(_date_s(text, day_first=day_first))
            except ValueError:
                del self._by_day_first[day_first]
        if not self._by_day_first:
            raise row.error(f"{text!r:.40} is not a date and time such as 2023-11-16 18:15:46.68.")

    def seconds(self) -> Column:
        readings = [np.round(np.asarray(each) - min(each), 6) for each in self._by_day_first.values()]
        times_s = readings[0]
        if (differs := np.abs(times_s - readings[-1]) > 1).any():
            line = self._lines[differs.argmax()]
            message = "its date could have the day or the month first. Write it as 2023-11-16."
            raise LineError(line, message)
        if times_s.max() > _LONGEST_TRACE_S:
            line = self._lines[times_s.argmax()]
            message = "it comes over ten years after the first. Times count milliseconds."
            raise LineError(line, message)
        return times_s


def _date_s(text: str, *, day_first: bool) -> float:
    if not (parts := _LOCAL_DATE.fullmatch(text)):
        moment = datetime.fromisoformat(text.removesuffix(" UTC"))
        if len(text) < len("20231116T181546"):
            raise ValueError("a day with no time")
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    first, second, third, hour, minute = map(int, parts.groups()[:5])
    if len(parts[1]) == 4:
        year, month, day = first, second, third
    else:
        year = third if third > 99 else 2000 + third
        day, month = (first, second) if day_first else (second, first)
    if parts[7]:
        hour = hour % 12 + 12 * (parts[7].upper() == "PM")
    seconds = float(parts[6].replace(",", "."))
    return datetime(year, month, day, hour, minute, tzinfo=UTC).timestamp() + seconds
