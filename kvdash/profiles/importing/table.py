"""A spreadsheet saved as text, or the output of `nvidia-smi --format=csv`."""

import csv
import re
from collections.abc import Iterator

from kvdash.profiles.importing.rows import Row, Rows
from kvdash_inference.errors import InputError

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 30

_HEADINGS = {
    "name": r"name|profile( name)?",
    "gpu": r"(gpu|card|device)( name| model| type)?|model|product( name)?",
    "memory": r"(gpu |total )?(memory|mem|vram)( total| size)?|nvml total",
    "capability": r"compute cap|(compute )?capability",
    "bandwidth_gb_s": r"(memory )?bandwidth( s)?",
    "tflops": r"(.* )?tflops",
    "price_per_hour": r"(hourly )?(price|cost)( usd| eur| gbp)?(( per)?( gpu)? (hour|hr|h))?( usd| eur| gbp)?",
    "owned": r"owned|(gpu )?count|quantity|qty|number( of gpus)?|gpus",
}
_UNIT = re.compile(r"\b[mg]i?b\b")
# nvidia-smi's own headings: it prints a line for each card.
_LISTS_SINGLE_CARDS = re.compile(r"memory total( mi ?b)?|uuid|index|serial|pci bus id|driver version")
_SUM = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_NOT_GIVEN = {"", "-", "—", "n/a", "[n/a]", "na", "null", "none"}


def read_table(lines: list[str]) -> Rows | None:
    """None if no line near the top is a header. Lines above the header are a title."""
    headers = [
        (sum(map(bool, fields)), -number, separator)
        for number, line in enumerate(lines[:HEADER_WITHIN_LINES])
        for separator in SEPARATORS
        if {"name", "gpu"} & set(fields := [_field(cell.strip('" ')) for cell in line.split(separator)])
    ]
    if not headers:
        return None
    _, negated_number, separator = max(headers, key=lambda header: header[:2])
    (_, headings), *records = _records(lines, -negated_number, separator)
    known = [field for field in map(_field, headings) if field]
    if twice := next((field for field in known if known.count(field) > 1), None):
        both = " and ".join(heading for heading in headings if _field(heading) == twice)
        raise InputError(f"The columns {both} both stand for {twice}. Remove or rename one.")
    columns = [(_field(heading), "".join(_UNIT.findall(_words(heading)))) for heading in headings]
    is_by_card = headings == ["name"] or any(map(_LISTS_SINGLE_CARDS.fullmatch, map(_words, headings)))
    each = {"owned": "1"} if is_by_card else {}
    rows = [
        Row(line, each | _typed(line, columns, cells))
        for line, cells in records
        if any(cells) and cells != headings and not _SUM.fullmatch(next(filter(None, cells)))
    ]
    return Rows(rows, tuple(heading for heading in headings if heading and not _field(heading)))


def _records(lines: list[str], start: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader((f"{line}\n" for line in lines[start:]), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            yield start + reader.line_num, [" ".join(cell.split()) for cell in cells]
    except csv.Error as error:
        raise InputError(f"Line {start + reader.line_num} cannot be read: {error}.") from error


def _typed(line: int, columns: list[tuple[str | None, str]], cells: list[str]) -> dict[str, str]:
    if any(cells[len(columns) :]):
        raise InputError(
            f"Line {line} has {len(cells)} values under {len(columns)} headings. Quote a value that holds a comma."
        )
    return {
        field: f"{cell} {unit}" if field == "memory" and cell[-1].isdigit() else cell
        for (field, unit), cell in zip(columns, cells, strict=False)
        if field and cell.lower() not in _NOT_GIVEN
    }


def _words(heading: str) -> str:
    return " ".join(re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", heading[:100]).lower()))


def _field(heading: str) -> str | None:
    words = " ".join(_UNIT.sub("", _words(heading)).split())
    return next((field for field, pattern in _HEADINGS.items() if re.fullmatch(pattern, words)), None)
