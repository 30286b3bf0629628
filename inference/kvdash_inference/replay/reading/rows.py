"""A trace's rows, one at a time, from JSON objects or a table, under Mooncake's field names."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import parse_count, parse_number
from kvdash_inference.parsing.errors import LineError
from kvdash_inference.parsing.tables import HEADER_WITHIN_LINES, Header, find_header, read_records
from kvdash_inference.parsing.text import split_lines

MAX_ROW_CHARACTERS = 8 * 2**20
REQUIRED = ("timestamp", "input_length", "output_length")
WORK_FIELDS = ("engine_steps_before", "engine_tokens_before", "engine_steps", "engine_tokens")
FORMATS = (
    "A trace has a JSON object on each line with timestamp, input_length, output_length and "
    "hash_ids (Mooncake, or kvdash serve --record-trace), or is a table with TIMESTAMP, "
    "ContextTokens and GeneratedTokens (Azure)."
)

_FIELDS = (*REQUIRED, *WORK_FIELDS, "hash_ids", "block_size", "cached_tokens", "duration_ms")
_AZURE_NAMES = {"contexttokens": "input_length", "generatedtokens": "output_length"}
_NAMES = {name.replace("_", ""): name for name in _FIELDS} | _AZURE_NAMES
_FIRST_OBJECT = re.compile(r"[\s\[]*+\{")
# What may lie between two objects: the punctuation of an array, and comments.
_BETWEEN_OBJECTS = re.compile(r"(?:[\s,\[\]\ufeff\x1a]+|(?:#|//|```).*)*+")


class TraceRow(NamedTuple):
    line: int
    fields: dict[str | None, Any]

    def error(self, problem: str) -> LineError:
        return LineError(self.line, problem)

    def whole_number(self, name: str) -> int:
        value = self.fields.get(name)
        if type(value) is int and 0 <= value < 2**60:
            return value
        if isinstance(value, str):
            if len(value) < 18 and value.isascii() and value.isdigit():
                return int(value)
            if re.fullmatch(r"\d{1,3}\.\d{3}", value.strip()):
                raise self.error(f"{name} is {value}, where the dot could mark thousands or decimals. Remove it.")
        try:
            return parse_count(value, field=name)
        except InputError as error:
            raise self.error(str(error)) from error

    def number(self, name: str) -> float:
        value: Any = self.fields.get(name)
        if type(value) in (int, float) and 0 <= value < 2**63:
            return value
        try:
            return parse_number(value, field=name)
        except InputError as error:
            raise self.error(str(error)) from error


def read_rows(chunks: Iterator[str]) -> Iterator[TraceRow]:
    """Lines above the first object, or above the header, are a title."""
    start = ""
    for chunk in chunks:
        start += chunk
        if start.count("\n") >= HEADER_WITHIN_LINES or len(start) > MAX_ROW_CHARACTERS:
            break
    if "\0" in start[:1024]:
        raise InputError(
            "The trace is not text in UTF-8, or in UTF-16 with its byte-order mark. "
            "Unpack it if it is compressed; save a workbook as CSV."
        )
    lines = start.split("\n", HEADER_WITHIN_LINES)[:HEADER_WITHIN_LINES]
    objects = (number for number, line in enumerate(lines) if _FIRST_OBJECT.match(line))
    above = next(objects, len(lines))
    if header := find_header(lines[:above], _field, lambda fields: fields.issuperset(REQUIRED)):
        return _table(chain([start], chunks), header)
    if above < len(lines):
        return _objects(start.split("\n", above)[-1], chunks, above + 1)
    raise InputError(f"This is not a trace. {FORMATS}")


def _objects(text: str, chunks: Iterator[str], line: int) -> Iterator[TraceRow]:
    """`text` is what has been read so far, and `line` is that of `position` in it."""
    decode, position, has_more = json.JSONDecoder().raw_decode, 0, True
    while between := _BETWEEN_OBJECTS.match(text, position):
        start = between.end()
        first_line = line + text.count("\n", position, start)
        try:
            found, end = decode(text, start)
        except (ValueError, RecursionError) as error:
            # The text so far may end inside an object or a comment, so try again with more.
            text, line = text[max(position, text.rfind("\n", position, start) + 1) :], first_line
            if has_more and len(text) <= MAX_ROW_CHARACTERS:
                more = _read_at_least(chunks, len(text))
                text, position, has_more = text + more, 0, bool(more)
                continue
            if not has_more and _BETWEEN_OBJECTS.fullmatch(text):
                return
            message = "it is not whole JSON. Mend it, or remove it if it was cut short."
            raise LineError(line, message) from error
        if not isinstance(found, dict):
            raise LineError(first_line, f"it is not a JSON object. {FORMATS}")
        yield TraceRow(first_line, {_field(name): value for name, value in found.items()})
        line, position = first_line + text.count("\n", start, end), end


def _read_at_least(chunks: Iterator[str], characters: int) -> str:
    more = []
    for chunk in chunks:
        more.append(chunk)
        characters -= len(chunk)
        if characters < 0:
            break
    return "".join(more)


def _table(chunks: Iterator[str], header: Header) -> Iterator[TraceRow]:
    for line, cells in read_records(_short_lines(chunks), header):
        if not cells[0].startswith("#"):
            yield TraceRow(line, dict(zip(header.fields, cells, strict=False)))


def _short_lines(chunks: Iterator[str]) -> Iterator[str]:
    for number, line in enumerate(split_lines(chunks, MAX_ROW_CHARACTERS), start=1):
        if len(line) > MAX_ROW_CHARACTERS:
            raise LineError(number, f"it is longer than {MAX_ROW_CHARACTERS:,} characters.")
        yield line


@lru_cache(maxsize=256)
def _field(name: str) -> str | None:
    return _NAMES.get(re.sub(r"[\W_]", "", name.lower()))
