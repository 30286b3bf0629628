"""A spreadsheet saved as text, or the output of `nvidia-smi --format=csv`."""

import re

from kvdash.profiles.importing.rows import HardwareRow, HardwareTable
from kvdash_inference.parsing.tables import find_header, read_records, unescaped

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
_UNIT = re.compile(r"\b[mg]i? ?b\b")
# nvidia-smi's own headings: it prints a line for each card.
_LISTS_SINGLE_CARDS = re.compile(r"memory total( mi ?b)?|uuid|index|serial|pci bus id|driver version")
_SUM = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_NOT_GIVEN = {"", "-", "—", "n/a", "[n/a]", "na", "null", "none"}


def read_table(lines: list[str]) -> HardwareTable | None:
    """None if no line near the top is a header."""
    if not (header := find_header(lines, _field, lambda fields: "name" in fields or "gpu" in fields)):
        return None
    headings = header.headings
    units = ["".join(_UNIT.findall(_words(heading))).replace(" ", "") for heading in headings]
    is_by_card = headings == ["name"] or any(map(_LISTS_SINGLE_CARDS.fullmatch, map(_words, headings)))
    each = {"owned": "1"} if is_by_card else {}
    rows = [
        HardwareRow(line, each | _typed(header.fields, units, cells))
        for line, cells in read_records(lines, header)
        if not _SUM.fullmatch(next(filter(None, cells)))
    ]
    return HardwareTable(rows, tuple(heading for heading in headings if heading and not _field(heading)))


def _typed(fields: list[str | None], units: list[str], cells: list[str]) -> dict[str, str]:
    return {
        field: f"{cell} {unit}" if field == "memory" and cell[-1].isdigit() else unescaped(" ".join(cell.split()))
        for field, unit, cell in zip(fields, units, cells, strict=False)
        if field and cell.lower() not in _NOT_GIVEN
    }


def _words(heading: str) -> str:
    return " ".join(re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", heading[:100]).lower()))


def _field(heading: str) -> str | None:
    words = " ".join(_UNIT.sub("", _words(heading)).split())
    return next((field for field, pattern in _HEADINGS.items() if re.fullmatch(pattern, words)), None)
