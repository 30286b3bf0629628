"""From a file's bytes to one entry for each kind of card."""

from dataclasses import dataclass, replace

from charset_normalizer import from_bytes
from click import unstyle

from kvdash.profiles.hardware import HardwareFields, read_hardware
from kvdash.profiles.importing.nvidia_smi import QUERY, read_nvidia_smi
from kvdash.profiles.importing.rows import Row
from kvdash.profiles.importing.table import read_table
from kvdash_inference.errors import InputError

MAX_LINES = 20_000
MAX_PROFILES = 1000


@dataclass(frozen=True)
class Inventory:
    by_line: dict[int, HardwareFields]
    """Each kind of card, under the line that first names it."""
    ignored_columns: tuple[str, ...]


def read_inventory(content: bytes) -> Inventory:
    decoded = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    # A list that was copied from a chat keeps its code fences, and one from a terminal its colours.
    lines = ["" if line.startswith("```") else line for line in unstyle(str(decoded or "")).splitlines()]
    if len(lines) > MAX_LINES:
        raise InputError(f"The list has {len(lines):,} lines; the limit is {MAX_LINES:,}.")
    found = read_table(lines) or read_nvidia_smi(lines)
    if not found.rows:
        raise InputError(
            f"No card was found. Give a CSV file with a column `name` or `gpu`, or the output of `{QUERY}`."
        )
    return Inventory(_merged(found.rows), found.ignored_columns)


def _merged(rows: list[Row]) -> dict[int, HardwareFields]:
    """Rows that differ only in their count are one kind of card, as in a list by host. One price serves for all."""
    kinds: dict[str, tuple[int, HardwareFields]] = {}
    for row in rows:
        try:
            fields = read_hardware(row.typed)
        except InputError as error:
            raise InputError(f"Line {row.line}: {error}") from error
        first_line, first = kinds.setdefault(fields.name.lower(), (row.line, fields))
        if len(kinds) > MAX_PROFILES:
            raise InputError(f"Line {row.line}: one import takes at most {MAX_PROFILES:,} kinds of card.")
        if first is fields:
            continue
        if first.price_per_hour is None:
            first = replace(first, price_per_hour=fields.price_per_hour)
        elif fields.price_per_hour is None:
            fields = replace(fields, price_per_hour=first.price_per_hour)
        if replace(fields, name=first.name, owned=first.owned) != first:
            raise InputError(f"Lines {first_line} and {row.line} give {first.name} different figures. Name them apart.")
        if fields.owned is not None:
            first = replace(first, owned=(first.owned or 0) + fields.owned)
        kinds[fields.name.lower()] = first_line, first
    return dict(kinds.values())
