"""A file's bytes as a trace: Mooncake's, Azure's or our own. Rows go straight into columns."""

import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from hashlib import blake2b
from itertools import chain

import numpy as np

from kvdash_inference.capacity.rounding import ceil_div
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import MIB
from kvdash_inference.parsing.errors import LineError
from kvdash_inference.parsing.text import decode_stream
from kvdash_inference.replay.columns import ranges, starts
from kvdash_inference.replay.reading.recorded import RecordedRequest, fit_pace, steady_times_s
from kvdash_inference.replay.reading.rows import FORMATS, REQUIRED, WORK_FIELDS, TraceRow, read_rows
from kvdash_inference.replay.reading.times import Times
from kvdash_inference.replay.trace import Format, Trace

MAX_TRACE_BYTES = 256 * MIB
MAX_REQUESTS = 1_000_000
MAX_IDS = 50_000_000
MAX_REQUEST_TOKENS = 2**24

# Mooncake's own size first: a few short requests can suit several.
_BLOCK_SIZES = (512, *(2**power for power in range(17) if power != 9))
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,80}")


def read_trace(chunks: Iterable[bytes]) -> Trace:
    try:
        rows = read_rows(decode_stream(_within_limit(chunks)))
        if not (first := next(rows, None)):
            raise InputError("The trace has no requests.")
        columns = _Columns(first)
        for row in chain([first], rows):
            columns.add(row)
        return columns.trace()
    except LineError as error:
        message = f"Line {error.line} of the trace: {error.problem}"
        raise InputError(message, field="trace") from error
    except InputError as error:
        raise InputError(str(error), field="trace") from error


class _Columns:
    """The first row says which format all of them have."""

    def __init__(self, first: TraceRow) -> None:
        _require_fields(first)
        self._has_ids = first.fields.get("hash_ids") is not None
        self._format: Format = "azure"
        self._block_sizes: Sequence[int] = _BLOCK_SIZES
        if self._has_ids:
            self._format = "kvdash" if "engine_steps" in first.fields else "mooncake"
            if self._format == "kvdash" or "block_size" in first.fields:
                self._block_sizes = [_stated_block_size(first)]
        self._first_line, self._times = first.line, Times(first, numbers_are_ms=self._has_ids)
        self._lengths, self._ids, self._work = array("q"), array("q"), array("q")
        self._durations_s = array("d")
        self._requests = self._cached_tokens = 0

    def add(self, row: TraceRow) -> None:
        _require_fields(row)
        # An engine computes at least one token of a prompt, and samples at least one.
        prompt_tokens = row.whole_number("input_length") or 1
        output_tokens = row.whole_number("output_length") or 1
        if (tokens := prompt_tokens + output_tokens) > MAX_REQUEST_TOKENS:
            raise row.error(f"it has {tokens:,} tokens, and the limit is {MAX_REQUEST_TOKENS:,}.")
        self._times.add(row)
        id_count = self._add_ids(row)
        self._lengths.extend((prompt_tokens, output_tokens, id_count))
        if self._format == "mooncake":
            self._narrow_block_sizes(row, prompt_tokens, id_count)
        elif self._format == "kvdash":
            self._add_recorded(row, tokens, id_count)
        self._requests += 1
        if self._requests > MAX_REQUESTS:
            raise _too_large(f"has over {MAX_REQUESTS:,} requests")

    def trace(self) -> Trace:
        times_s = self._times.seconds()
        order = np.argsort(times_s, kind="stable")
        lengths, ids = np.asarray(self._lengths).reshape(-1, 3), np.asarray(self._ids)
        prompt_tokens, output_tokens, id_counts = np.ascontiguousarray(lengths[order].T)
        if (np.diff(order) < 0).any():
            ids = ids[ranges(starts(lengths[:, 2])[order], id_counts)]
        trace = Trace(
            format=self._format,
            block_size=self._block_sizes[0] if self._has_ids else None,
            pace=None,
            recorded_hit_rate=None,
            times_s=times_s[order],
            prompt_tokens=prompt_tokens,
            output_tokens=output_tokens,
            id_counts=id_counts,
            ids=ids,
        )
        if self._format != "kvdash":
            return trace
        durations_s = np.asarray(self._durations_s)[order]
        work = np.asarray(self._work).reshape(-1, 4)[order]
        pace = fit_pace(work[:, 2:], durations_s)
        counts = (column.data for column in work.T)
        requests = map(RecordedRequest, trace.times_s.data, durations_s.data, *counts)
        hit_rate = self._cached_tokens / int(prompt_tokens.sum())
        times_s = steady_times_s(requests, pace)
        return replace(trace, times_s=times_s, pace=pace, recorded_hit_rate=hit_rate)

    def _add_ids(self, row: TraceRow) -> int:
        ids = row.fields.get("hash_ids")
        if (ids is not None) != self._has_ids:
            line = row.line if self._has_ids else self._first_line
            raise LineError(line, "it has no hash_ids, though other requests do.")
        if ids is None:
            return 0
        listed = re.findall(r"[-\w]+", ids) if isinstance(ids, str) else ids
        try:
            self._ids.fromlist(listed)
        except (TypeError, OverflowError):
            if not isinstance(listed, list) or not set(map(type, listed)) <= {int, float, str}:
                message = f"hash_ids must be a list of ids, such as [0, 1, 2], not {ids!r:.40}."
                raise row.error(message) from None
            self._ids.extend(map(_in_64_bits, listed))
        if len(self._ids) > MAX_IDS:
            raise _too_large(f"has over {MAX_IDS:,} hash_ids")
        return len(listed)

    def _narrow_block_sizes(self, row: TraceRow, tokens: int, id_count: int) -> None:
        """To the sizes at which every prompt has an id for each block, or for each whole one."""
        likeliest = self._block_sizes[0]
        self._block_sizes = [size for size in self._block_sizes if abs(id_count * size - tokens) < size]
        if not self._block_sizes:
            raise row.error(
                f"it has {id_count:,} hash_ids for {tokens:,} tokens, and blocks of {likeliest} "
                f"would need {ceil_div(tokens, likeliest):,}. Give an id for each block, and a "
                "block_size if it is no power of two."
            )

    def _add_recorded(self, row: TraceRow, tokens: int, id_count: int) -> None:
        [block_size] = self._block_sizes
        if (size := _stated_block_size(row)) != block_size:
            raise row.error(f"its blocks have {size} tokens, and earlier ones {block_size}. Split the file here.")
        if id_count > tokens // block_size:
            raise row.error(f"it has {id_count:,} hash_ids, too many for {tokens:,} tokens.")
        self._durations_s.append(row.number("duration_ms") / 1000)
        self._work.extend(map(row.whole_number, WORK_FIELDS))
        self._cached_tokens += row.whole_number("cached_tokens")


def _require_fields(row: TraceRow) -> None:
    for name in REQUIRED:
        if row.fields.get(name) in (None, ""):
            raise row.error(f"it has no {name}. {FORMATS}")


def _in_64_bits(block: int | float | str) -> int:
    """7, 7.0 and "7" are one id. Any other text, or a larger number, is hashed."""
    if _WHOLE_NUMBER.fullmatch(block) if isinstance(block, str) else block % 1 == 0:
        block = int(block)
        if -(2**63) <= block < 2**63:
            return block
    return int.from_bytes(blake2b(ascii(block).encode(), digest_size=8).digest(), signed=True)


def _stated_block_size(row: TraceRow) -> int:
    if not 1 <= (size := row.whole_number("block_size")) <= max(_BLOCK_SIZES):
        raise row.error(f"block_size must be from 1 to {max(_BLOCK_SIZES):,}, not {size:,}.")
    return size


def _within_limit(chunks: Iterable[bytes]) -> Iterator[bytes]:
    size_bytes = 0
    for chunk in chunks:
        size_bytes += len(chunk)
        if size_bytes > MAX_TRACE_BYTES:
            raise _too_large(f"is over {MAX_TRACE_BYTES // MIB} MiB")
        yield chunk


def _too_large(how: str) -> InputError:
    return InputError(f"The trace {how}. Cut it to a shorter time.")
