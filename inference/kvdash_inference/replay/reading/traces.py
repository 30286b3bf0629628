"""A file's bytes as a trace: Mooncake's, Azure's or our own."""

import json
import re
from array import array
from collections.abc import Sequence
from itertools import islice

from kvdash_inference.capacity.rounding import ceil_div
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import MIB, parse_count, parse_number
from kvdash_inference.replay.reading.recorded import Stay, fit_pace, steady_times_s
from kvdash_inference.replay.reading.rows import FORMATS, REQUIRED, Row, read_rows
from kvdash_inference.replay.reading.times import read_times_s
from kvdash_inference.replay.trace import Arrival, Trace

MAX_TRACE_BYTES = 256 * MIB
MAX_REQUESTS = 1_000_000
MAX_REQUEST_TOKENS = 2**24

# Mooncake's own size first: a few short requests can suit several.
_BLOCK_SIZES = (512, *(2**power for power in range(17) if power != 9))
_WORK_FIELDS = ("engine_steps_before", "engine_tokens_before", "engine_steps", "engine_tokens")


def read_trace(data: bytes) -> Trace:
    rows = [_checked(row) for row in islice(read_rows(_text(data)), MAX_REQUESTS + 1)]
    if not rows:
        raise InputError("The trace has no requests.", field="trace")
    if len(rows) > MAX_REQUESTS:
        raise InputError(f"The trace has over {MAX_REQUESTS:,} requests. Cut it to a shorter time.", field="trace")
    has_keys = any("hash_ids" in row.fields for row in rows)
    times_s = read_times_s(rows, numbers_are_ms=has_keys)
    order = sorted(range(len(rows)), key=times_s.__getitem__)
    rows = [rows[index] for index in order]
    arrivals = [_arrival(row, times_s[index], has_keys) for row, index in zip(rows, order, strict=True)]
    if not has_keys:
        return Trace("azure", arrivals)
    if "engine_steps" in rows[0].fields:
        return _recorded(rows, arrivals)
    return Trace("mooncake", arrivals, _block_size(rows, arrivals))


def _text(data: bytes) -> str:
    if len(data) > MAX_TRACE_BYTES:
        raise InputError(f"The trace is over {MAX_TRACE_BYTES // MIB} MiB. Cut it to a shorter time.", field="trace")
    text = data.decode(json.detect_encoding(data), errors="replace")
    if "\0" in text[:1024]:
        raise InputError("The trace is not text. Unpack it if it is compressed; save a workbook as CSV.", field="trace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _checked(row: Row) -> Row:
    """With its ids already packed: as Python's lists they would take several times the file's size."""
    fields = row.fields
    for name in REQUIRED:
        if fields.get(name) in (None, ""):
            raise row.error(f"it has no {name}. {FORMATS}")
    if (ids := fields.pop("hash_ids", None)) is not None:
        fields["hash_ids"] = _keys(row, re.findall(r"[-\w]+", ids) if isinstance(ids, str) else ids)
    return row


def _keys(row: Row, ids: object) -> Sequence[int]:
    """Each id is joined to those before it, so a trace may also name blocks by their content alone."""
    if not isinstance(ids, list) or not (types := set(map(type, ids))) <= {int, float, str}:
        raise row.error(f"hash_ids must be a list of ids, such as [0, 1, 2], not {ids!r:.40}.")
    if str in types:
        ids = [int(each) if isinstance(each, str) and re.fullmatch(r"-?[0-9]{1,80}", each) else each for each in ids]
    if -1 in ids:  # Python hashes it as it does -2.
        ids = ["-1" if each == -1 else each for each in ids]
    key = 0
    return array("q", [key := hash((key, block)) for block in ids])


def _arrival(row: Row, time_s: float, has_keys: bool) -> Arrival:
    if has_keys and "hash_ids" not in row.fields:
        raise row.error("it has no hash_ids, though other requests do.")
    # An engine computes at least one token of a prompt, and samples at least one.
    prompt_tokens, output_tokens = _count(row, "input_length") or 1, _count(row, "output_length") or 1
    if prompt_tokens + output_tokens > MAX_REQUEST_TOKENS:
        raise row.error(f"it has {prompt_tokens + output_tokens:,} tokens, and the limit is {MAX_REQUEST_TOKENS:,}.")
    return Arrival(time_s, prompt_tokens, output_tokens, row.fields.get("hash_ids", ()))


def _count(row: Row, name: str) -> int:
    value = row.fields.get(name)
    if type(value) is int and 0 <= value < 2**60:
        return value
    if isinstance(value, str) and re.fullmatch(r"\d{1,3}\.\d{3}", value.strip()):
        raise row.error(f"{name} is {value}, where the dot could mark thousands or decimals. Write it without one.")
    try:
        return parse_count(value, field=name)
    except InputError as error:
        raise row.error(str(error)) from error


def _block_size(rows: Sequence[Row], arrivals: Sequence[Arrival]) -> int:
    """The size at which every prompt has an id for each block, with or without its unfinished one."""
    sizes: Sequence[int] = (_stated_block_size(rows[0]),) if "block_size" in rows[0].fields else _BLOCK_SIZES
    for row, (_, tokens, _, keys) in zip(rows, arrivals, strict=True):
        if not (suited := [size for size in sizes if tokens // size <= len(keys) <= ceil_div(tokens, size)]):
            raise row.error(
                f"it has {len(keys):,} hash_ids for {tokens:,} tokens, and blocks of {sizes[0]} would need "
                f"{ceil_div(tokens, sizes[0]):,}. Give an id for each block, and a block_size if it is no power of two."
            )
        sizes = suited
    return sizes[0]


def _stated_block_size(row: Row) -> int:
    if not 1 <= (size := _count(row, "block_size")) <= max(_BLOCK_SIZES):
        raise row.error(f"block_size must be from 1 to {max(_BLOCK_SIZES):,}, not {size:,}.")
    return size


def _recorded(rows: Sequence[Row], arrivals: Sequence[Arrival]) -> Trace:
    block_size, stays = _stated_block_size(rows[0]), []
    for row, arrival in zip(rows, arrivals, strict=True):
        if (size := _stated_block_size(row)) != block_size:
            raise row.error(f"its blocks have {size} tokens, and earlier ones {block_size}. Split the file here.")
        if len(arrival.keys) > arrival.tokens // block_size:
            raise row.error(f"it has {len(arrival.keys):,} hash_ids, too many for {arrival.tokens:,} tokens.")
        try:
            duration_s = parse_number(row.fields.get("duration_ms"), field="duration_ms") / 1000
        except InputError as error:
            raise row.error(str(error)) from error
        stays.append(Stay(arrival.time_s, duration_s, *(_count(row, name) for name in _WORK_FIELDS)))
    pace = fit_pace(stays)
    times_s = steady_times_s(stays, pace)
    steady = [arrival._replace(time_s=time_s) for arrival, time_s in zip(arrivals, times_s, strict=True)]
    hit_rate = sum(_count(row, "cached_tokens") for row in rows) / sum(each.prompt_tokens for each in arrivals)
    return Trace("kvdash", steady, block_size, pace, hit_rate)
