"""Many checks from a file of JSON lines. A bad line gets its own error, and the rest go on."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from kvdash_inference.advice.check import check
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.pasted import read_check
from kvdash_inference.errors import InputError
from kvdash_inference.parsing.text import decode_stream, split_lines

MAX_LINE_CHARACTERS = 4 * 2**20


def check_batch(chunks: Iterable[bytes], lookup: Lookup) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(split_lines(decode_stream(chunks), MAX_LINE_CHARACTERS), start=1):
        if not line.strip():
            continue
        row: dict[str, Any] = {}
        try:
            row = _read_row(line, number)
            result = check(read_check(row.get("request"), lookup), lookup)
        except InputError as error:
            yield {"id": row.get("id"), "error": str(error)}
        else:
            yield {"id": row.get("id"), "result": result.to_json()}


def _read_row(line: str, number: int) -> dict[str, Any]:
    if len(line) > MAX_LINE_CHARACTERS:
        raise InputError(f"Line {number} is longer than {MAX_LINE_CHARACTERS:,} characters.")
    form = 'Each line is one object, {"id": ..., "request": {...}}, in UTF-8.'
    try:
        # JSON has no NaN, and one that came in as an id would go out again.
        # Files joined by `cat` keep their marks.
        row = json.loads(line.removeprefix("\ufeff"), parse_constant=str)
    except (ValueError, RecursionError) as error:
        raise InputError(f"Line {number} is not JSON ({error}). {form}") from None
    if not isinstance(row, dict):
        raise InputError(f"Line {number} is not an object. {form}")
    return row
