"""A spreadsheet saved as text: with any usual separator, perhaps a title, and empty rows."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from kvdash_inference.parsing.errors import LineError

HEADER_WITHIN_LINES = 30
FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
"""A spreadsheet runs a cell that starts so. Exports put an apostrophe first; reading drops it."""

_SEPARATORS = ",;\t|"
_LONGEST_HEADER = 10_000


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    headings: list[str]
    fields: list[str | None]
    """What each column stands for; None where the reader has no use for it."""


def find_header(
    lines: Sequence[str], field_of: Callable[[str], str | None], is_enough: Callable[[set[str | None]], bool]
) -> Header | None:
    """The first of the lines near the top that names the most fields, if those are enough."""
    candidates = []
    for number, line in enumerate(lines[:HEADER_WITHIN_LINES], start=1):
        for separator in _SEPARATORS:
            _, headings = next(_records([line[:_LONGEST_HEADER]], separator, number))
            header = Header(number, separator, headings, [field_of(heading) for heading in headings])
            if is_enough(set(header.fields)):
                candidates.append(header)
    best = max(candidates, key=lambda header: sum(map(bool, header.fields)), default=None)
    if best:
        _require_distinct_fields(best)
    return best


def read_records(lines: Iterable[str], header: Header) -> Iterator[tuple[int, list[str]]]:
    """The line and the cells of each row below the header. Files that were joined repeat it."""
    width = len(header.headings)
    below = islice(lines, header.line, None)
    for line, cells in _records(below, header.separator, header.line + 1):
        if any(cells[width:]):
            raise LineError(line, f"it has {len(cells)} values under {width} headings. Quote a value with a comma.")
        if any(cells) and cells != header.headings and not cells[0].startswith("```"):
            yield line, cells


def unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def _records(lines: Iterable[str], separator: str, first_line: int) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            stripped = [cell.strip().lstrip("\N{BYTE ORDER MARK}") for cell in cells]
            yield first_line + reader.line_num - 1, stripped
    except csv.Error as error:
        raise LineError(first_line + reader.line_num - 1, f"it cannot be read: {error}.") from error


def _require_distinct_fields(header: Header) -> None:
    seen: dict[str, str] = {}
    for heading, field in zip(header.headings, header.fields, strict=True):
        if field in seen:
            problem = f"the columns {seen[field]} and {heading} both stand for {field}."
            raise LineError(header.line, f"{problem} Remove or rename one.")
        if field:
            seen[field] = heading
