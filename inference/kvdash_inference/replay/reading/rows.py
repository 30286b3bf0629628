"""A trace's rows, from JSON objects or a table, with their fields under Mooncake's names."""

import csv
import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from kvdash_inference.errors import InputError

REQUIRED = ("timestamp", "input_length", "output_length")
FORMATS = (
    "A trace has a JSON object on each line with timestamp, input_length, output_length and hash_ids (Mooncake, or "
    "kvdash serve --record-trace), or is a table with TIMESTAMP, ContextTokens and GeneratedTokens (Azure)."
)

_NAMES = {
    "inputlength": "input_length",
    "contexttokens": "input_length",
    "outputlength": "output_length",
    "generatedtokens": "output_length",
    "hashids": "hash_ids",
    "timestamp": "timestamp",
}
_START_WITHIN_LINES = 30
_SEPARATORS = ",;\t|"
# What may lie between two objects: the punctuation of an array, and comments.
_BETWEEN_OBJECTS = re.compile(r"(?:[\s,\[\]\ufeff\x1a]+|(?:#|//|```).*)*+")


class Row(NamedTuple):
    line: int
    fields: dict[str, Any]

    def error(self, problem: str) -> InputError:
        return InputError(f"Line {self.line} of the trace: {problem}", field="trace")


def read_rows(text: str) -> Iterator[Row]:
    """Lines above the first object, or above the header, are a title."""
    lines = text.split("\n", _START_WITHIN_LINES)[:_START_WITHIN_LINES]
    for number, line in enumerate(lines):
        if re.match(r"[\s\[]*+\{", line):
            return _objects(text, sum(map(len, lines[:number])) + number)
        for separator in _SEPARATORS:
            if set(REQUIRED) <= set(map(_field, line[:10_000].split(separator))):
                return _table(text.split("\n"), number, separator)
    raise InputError(f"This is not a trace. {FORMATS}", field="trace")


def _objects(text: str, position: int) -> Iterator[Row]:
    decode, line, counted = json.JSONDecoder().raw_decode, 1, 0
    while (between := _BETWEEN_OBJECTS.match(text, position)) and (position := between.end()) < len(text):
        line, counted = line + text.count("\n", counted, position), position
        try:
            found, position = decode(text, position)
        except (ValueError, RecursionError) as error:
            raise Row(line, {}).error("it is not whole JSON. Mend it, or remove it if it was cut short.") from error
        if not isinstance(found, dict):
            raise Row(line, {}).error(f"it is not a JSON object. {FORMATS}")
        yield Row(line, {_field(name): value for name, value in found.items()})


def _table(lines: list[str], start: int, separator: str) -> Iterator[Row]:
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    try:
        headings = [cell.strip() for cell in next(reader)]
        names = list(map(_field, headings))
        if twice := next((name for name in (*REQUIRED, "hash_ids") if names.count(name) > 1), None):
            raise Row(start + 1, {}).error(f"two columns stand for {twice}. Remove one.")
        for record in reader:
            cells = [cell.strip() for cell in record]
            row = Row(start + reader.line_num, dict(zip(names, cells, strict=False)))
            if any(cells[len(names) :]):
                raise row.error(f"it has {len(cells)} values under {len(names)} headings. Quote a value with a comma.")
            if any(cells) and cells != headings and not cells[0].startswith(("#", "```")):
                yield row
    except csv.Error as error:
        raise Row(start + reader.line_num, {}).error(f"it cannot be read: {error}.") from error


@lru_cache(maxsize=256)
def _field(name: str) -> str:
    return _NAMES.get(re.sub(r"[\W_]", "", name.lower()), name.strip())
