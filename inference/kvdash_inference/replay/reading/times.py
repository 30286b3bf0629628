"""A trace's timestamps, as seconds from the earliest."""

import math
import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial

from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import parse_number
from kvdash_inference.replay.reading.rows import Row

_LONGEST_TRACE_S = 10 * 365 * 86_400
_NUMBER = re.compile(r"[-+]?[\d.,\s]+([eE][-+]?\d+)?")
_LOCAL_DATE = re.compile(
    r"(\d{1,4})[./-](\d\d?)[./-](\d{1,4}),?\s+(\d\d?):(\d\d):(\d\d(?:[.,]\d+)?)\s*([AP]M)?", re.IGNORECASE | re.ASCII
)


def read_times_s(rows: Sequence[Row], *, numbers_are_ms: bool) -> list[float]:
    first = rows[0].fields["timestamp"]
    if isinstance(first, str) and not _NUMBER.fullmatch(first):
        times_s = _dates_s(rows)
    elif numbers_are_ms:
        times_s = _from_zero([_milliseconds(row) / 1000 for row in rows])
    else:
        raise rows[0].error(
            f"the time {first!r:.40} is a bare number, which could count seconds, milliseconds or days. Write it as "
            "2023-11-16 18:15:46.68, or add a hash_ids column, with which it counts milliseconds."
        )
    if (last_s := max(times_s)) > _LONGEST_TRACE_S:
        raise rows[times_s.index(last_s)].error("it comes over ten years after the first. Times count milliseconds.")
    return times_s


def _milliseconds(row: Row) -> float:
    value = row.fields["timestamp"]
    if type(value) in (int, float) and 0 <= value < 2**63:
        return value
    try:
        return parse_number(value, field="timestamp")
    except InputError as error:
        raise row.error(str(error)) from error


def _dates_s(rows: Sequence[Row]) -> list[float]:
    """01/02/2024 is read both ways, and accepted if only one reading works or both give the same gaps."""
    readings, errors = [], []
    for day_first in (True, False):
        try:
            readings.append(_read_all(rows, partial(_date_s, day_first=day_first)))
        except InputError as error:
            errors.append(error)
    if not readings:
        raise errors[0]
    for row, one, other in zip(rows, readings[0], readings[-1], strict=True):
        if not math.isclose(one, other, abs_tol=1):
            raise row.error(f"{row.fields['timestamp']} could have the day or the month first. Write it as 2023-11-16.")
    return readings[0]


def _read_all(rows: Sequence[Row], read: Callable[[str], float]) -> list[float]:
    times_s = []
    for row in rows:
        try:
            times_s.append(read(str(row.fields["timestamp"]).strip()))
        except ValueError as error:
            value = row.fields["timestamp"]
            raise row.error(f"{value!r:.40} is not a date and time such as 2023-11-16 18:15:46.68.") from error
    return _from_zero(times_s)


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
    return datetime(year, month, day, hour, minute, tzinfo=UTC).timestamp() + float(parts[6].replace(",", "."))


def _from_zero(times_s: list[float]) -> list[float]:
    start_s = min(times_s)
    return [round(time_s - start_s, 6) for time_s in times_s]
