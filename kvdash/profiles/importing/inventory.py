"""From a file's bytes to one entry for each kind of card."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from kvdash.profiles.hardware import HardwareFields, StatedHardware, name_key, read_stated
from kvdash.profiles.importing.amd_smi import ROCM_QUERY, read_amd_smi
from kvdash.profiles.importing.nvidia_smi import QUERY, read_nvidia_smi
from kvdash.profiles.importing.rows import HardwareRow
from kvdash.profiles.importing.table import read_table
from kvdash.profiles.importing.terminal import without_terminal_lines
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import MIB
from kvdash_inference.parsing.errors import LineError
from kvdash_inference.parsing.text import decode

MAX_LINES = 20_000
MAX_PROFILES = 1000

_SAME_CARD_WITHIN = 0.1
_SAME_IN_ALL_ROWS = {
    "gpu": "cards",
    "capability": "capabilities",
    "bandwidth_gb_s": "bandwidths",
    "tflops": "TFLOPS",
    "price_per_hour": "prices",
}

Kind = dict[int, StatedHardware]
"""The rows of one profile, by their lines."""


@dataclass(frozen=True)
class Inventory:
    by_line: dict[int, StatedHardware]
    """Each kind of card, under the line that first names it."""
    ignored_columns: tuple[str, ...]
    warnings: list[str]


def read_inventory(content: bytes, profiles: Iterable[HardwareFields] = ()) -> Inventory:
    """A row may name one of `profiles` in place of a card."""
    lines = without_terminal_lines(decode(content))
    if len(lines) > MAX_LINES:
        raise InputError(f"The list has {len(lines):,} lines; the limit is {MAX_LINES:,}.")
    found = read_amd_smi(lines) or read_table(lines) or read_nvidia_smi(lines)
    if not found.rows:
        raise InputError(
            f"No card was found. Give a CSV file with a column `name` or `gpu`, or the output of `{QUERY}` "
            f"or `{ROCM_QUERY}`."
        )
    kinds = _kinds(found.rows, {name_key(profile.name): profile for profile in profiles})
    warnings = [warning for kind in kinds for warning in _warnings(kind)]
    return Inventory({min(kind): _merged(kind) for kind in kinds}, found.ignored_columns, warnings)


def _kinds(rows: list[HardwareRow], profiles: dict[str, HardwareFields]) -> list[Kind]:
    kinds: dict[str, Kind] = {}
    for row in rows:
        try:
            stated = read_stated(row.typed, profiles)
        except InputError as error:
            raise LineError(row.line, str(error)) from error
        kinds.setdefault(name_key(stated.name), {})[row.line] = stated
        if len(kinds) > MAX_PROFILES:
            raise LineError(row.line, f"one import takes at most {MAX_PROFILES:,} kinds of card.")
    return list(kinds.values())


def _merged(kind: Kind) -> StatedHardware:
    """As in a list by host: counts add up, and a figure in one row holds for all."""
    merged: dict[str, Any] = {}
    for field, plural in _SAME_IN_ALL_ROWS.items():
        lines = _lines_by_value(kind, field)
        if len(lines) > 1:
            raise _differing(kind, lines.values(), plural)
        merged[field] = next(iter(lines), None)
    counts = [row.owned for row in kind.values() if row.owned is not None]
    return replace(kind[min(kind)], **merged, total_bytes=_smallest_size(kind), owned=sum(counts) if counts else None)


def _smallest_size(kind: Kind) -> int | None:
    """Equal cards can report unequal totals, by ECC and driver. The smallest holds for them all."""
    lines = _lines_by_value(kind, "total_bytes")
    if lines and min(lines) < max(lines) * (1 - _SAME_CARD_WITHIN):
        raise _differing(kind, (lines[min(lines)], lines[max(lines)]), "sizes")
    return min(lines, default=None)


def _warnings(kind: Kind) -> Iterator[str]:
    if len(sizes := _lines_by_value(kind, "total_bytes")) > 1:
        yield (
            f"The {kind[min(kind)].name} cards have from {min(sizes) // MIB:,} to "
            f"{max(sizes) // MIB:,} MiB. The profile has the smallest size, so that a check holds "
            "for all of them."
        )


def _lines_by_value(kind: Kind, field: str) -> dict[Any, int]:
    """Each value that is stated, with the first line that has it."""
    return {value: line for line, row in reversed(kind.items()) if (value := getattr(row, field)) is not None}


def _differing(kind: Kind, lines: Iterable[int], plural: str) -> InputError:
    first, second = sorted(lines)[:2]
    return InputError(f"Lines {first} and {second} give {kind[first].name} different {plural}. Name them apart.")
