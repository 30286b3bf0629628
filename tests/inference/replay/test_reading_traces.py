import gzip
import itertools
import json
import sqlite3
import tracemalloc
from contextlib import closing, suppress
from dataclasses import fields

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.errors import InputError
from kvdash_inference.replay.packing import pack, unpack
from kvdash_inference.replay.reading import read_trace, traces
from kvdash_inference.replay.request import ReplayRequest
from kvdash_inference.replay.run import replay
from kvdash_inference.replay.setup import set_up
from support.project import ROOT
from support.traces import as_jsonl, chat_rows, replayed, row, trace_of

ROWS = [row(1000, [0, 1, 2], 7, short_by=36), row(3500, [0, 3], 9)]
MOONCAKE = as_jsonl(ROWS).decode()
AZURE = (
    "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 23:59:59.0000000,1500,7\n2023-11-17 00:00:01.5000000,1024,9\n"
)
WORK = {"engine_steps_before": 0, "engine_tokens_before": 0, "engine_steps": 7, "engine_tokens": 1506}
RECORDED = as_jsonl([row(5, [4, 5]) | WORK | {"block_size": 512, "cached_tokens": 0, "duration_ms": 70}]).decode()
LENGTHS = [(0, 1500, 7), (2.5, 1024, 9)]


def contents(trace):
    return {field.name: np.asarray(getattr(trace, field.name)).tolist() for field in fields(trace)}


@pytest.mark.parametrize(
    "saved",
    [
        MOONCAKE.encode("utf-8-sig"),
        MOONCAKE.replace("\n", "\r\n\r\n").encode("utf-16"),
        f"Monday's traffic\n# by the gateway\n{MOONCAKE}// end".encode(),
        json.dumps(ROWS, indent=2).encode(),
        as_jsonl(ROWS[::-1]),
        MOONCAKE.replace("input_length", "Input Length").replace("[0, 3]", '["0", "3"]').replace("9", '"9"').encode(),
        b'timestamp;input_length;output_length;hash_ids\n1000,0;1500;7;[0, 1, 2]\n3500;1024;9;"0 3"\n',
    ],
)
def test_a_mooncake_trace_reads_the_same_however_it_was_saved(saved):
    trace = trace_of(saved)
    byte_by_byte = read_trace(bytes([byte]) for byte in saved)

    assert contents(trace) == contents(byte_by_byte) == contents(trace_of(MOONCAKE))
    assert (trace.format, trace.block_size) == ("mooncake", 512)
    assert [arrival[:3] for arrival in trace.arrivals()] == LENGTHS


@pytest.mark.parametrize(
    "saved",
    [
        AZURE.replace("\n", "\r\n"),
        "Azure, November\n\n" + AZURE.lower().replace(",", ";").replace(".", ",") + ";;\n",
        AZURE.replace("1500", '"1,500"').replace("0000,", "0000+01:00,"),
        AZURE.replace("2023-11-16", "16.11.2023").replace("2023-11-17", "17.11.2023"),
        AZURE.replace("2023-11-16 23:59:59.0000000", "11/16/23 11:59:59 PM").replace(
            "2023-11-17 00:00:01.5000000", "11/17/23 12:00:01.5 AM"
        ),
    ],
)
def test_an_azure_trace_reads_the_same_however_it_was_saved(saved):
    trace = trace_of(saved)

    assert (trace.format, trace.block_size) == ("azure", None)
    assert [arrival[:3] for arrival in trace.arrivals()] == LENGTHS


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("", "not a trace"),
        (AZURE.split("\n")[0], "no requests"),
        (MOONCAKE[:-20], "Line 2 .* not whole JSON"),
        (MOONCAKE.replace("1024", "-1"), "Line 2 .* cannot be negative"),
        (MOONCAKE.replace("1024", "4000"), "Line 2 .* 2 hash_ids for 4,000 tokens"),
        (MOONCAKE.replace("[0, 3]", "[[0], 3]"), "Line 2 .* list of ids"),
        (MOONCAKE.replace(', "hash_ids": [0, 3]', ""), "Line 2 .* no hash_ids"),
        (MOONCAKE.replace("3500", "1e15"), "Line 2 .* ten years"),
        (AZURE.replace("1024", "1e9"), "Line 3 .* limit is 16,777,216"),
        (AZURE.replace("1500", "1.500"), "Line 2 .* thousands or decimals"),
        (AZURE.replace("1500", "1,500"), "Line 2 .* 4 values under 3 headings"),
        (AZURE.replace("2023-11-16", "01/02/2023").replace("2023-11-17", "02/02/2023"), "day or the month first"),
        (AZURE.replace("2023-11-16 23:59:59", "45246"), "Line 2 .* bare number"),
        (AZURE.replace("2023-11-17 00:", ""), "Line 3 .* not a date and time"),
        (RECORDED + RECORDED.replace("512", "16"), "Line 2 .* Split the file"),
        (gzip.compress(MOONCAKE.encode(), mtime=0), "Unpack it"),
    ],
)
def test_a_broken_or_ambiguous_trace_names_the_line_and_the_cause(saved, message):
    with pytest.raises(InputError, match=message):
        trace_of(saved)


@pytest.mark.parametrize("limit", ["MAX_REQUESTS", "MAX_TRACE_BYTES", "MAX_IDS"])
def test_a_trace_past_a_limit_is_refused(monkeypatch, limit):
    monkeypatch.setattr(traces, limit, 1)

    with pytest.raises(InputError, match="Cut it to a shorter time"):
        trace_of(MOONCAKE)


def test_the_block_size_follows_from_the_lengths():
    assert trace_of([row(0, range(9), block_size=16, short_by=3)]).block_size == 16


def test_an_equal_id_after_another_prefix_is_another_block():
    first, second = trace_of([row(0, [1, 2, 2]), row(1, [3, 2])]).arrivals()

    assert len({*first.keys, *second.keys}) == 5


@pytest.mark.parametrize("saved", [MOONCAKE, RECORDED, AZURE])
def test_a_packed_trace_comes_back_whole(saved):
    trace = trace_of(saved)

    assert contents(unpack(pack(trace))) == contents(trace)


PIECES = ["", "0", "-", "1e400", "NaN", "null", "true", '"', ",", "\n", "[", "]", "{", "\0", "9" * 30, "/", "\\ud800"]
EDITS = st.lists(st.tuples(st.integers(0, 220), st.integers(0, 5), st.sampled_from(PIECES)), max_size=3)


@settings(max_examples=250, derandomize=True, deadline=None, database=None)
@given(st.sampled_from([MOONCAKE, AZURE, RECORDED]), EDITS)
def test_a_damaged_trace_is_replayed_or_refused(text, edits):
    for start, length, piece in edits:
        text = text[:start] + piece + text[start + length :]

    with suppress(InputError):
        assert 0 <= replayed(text.encode(), device_blocks=5, settings={"block_size": 512}).hit_rate <= 1


def test_ids_of_any_kind_and_size_name_different_blocks():
    ids = [-1, -2, 0, 2**63, 2**64, 2**61 - 1, "a1f", "a1e", 0.5]
    trace = trace_of([row(0, [each]) for each in [*ids, "0", 0.0, str(2**64)]])

    assert len(set(trace.keys[: len(ids)])) == len(set(trace.keys)) == len(ids)


@pytest.mark.parametrize("chunk_bytes", [1, 7, 100])
def test_a_line_is_named_rightly_wherever_the_file_is_cut_into_chunks(chunk_bytes):
    saved = f"{MOONCAKE * 20}\n// a comment {{\n{json.dumps(ROWS, indent=1)}\n{MOONCAKE[:30]}\n".encode()
    chunks = (saved[start : start + chunk_bytes] for start in range(0, len(saved), chunk_bytes))

    with pytest.raises(InputError, match=f"Line {len(saved.splitlines())} .* not whole JSON"):
        read_trace(chunks)


@pytest.mark.parametrize("start", [MOONCAKE[:-20], AZURE + "x,y,z\n", AZURE + "0"])
def test_a_bad_line_is_refused_without_reading_an_endless_rest(start):
    rest = itertools.repeat(b"1" * 2**18 if start.endswith("0") else b"1\n" * 2**17)

    with pytest.raises(InputError, match=r"Line [24] of the trace"):
        read_trace(itertools.chain([start.encode()], rest))


def test_reading_takes_about_the_memory_of_the_file():
    lines = as_jsonl(chat_rows(requests=5000)).splitlines(keepends=True)
    tracemalloc.start()
    read_trace(lines)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak_bytes < 2 * sum(map(len, lines))


def test_a_trace_that_the_first_release_stored_is_unpacked(tmp_path):
    path = tmp_path / "stored.db"
    path.write_bytes(gzip.decompress((ROOT / "tests/project/releases/0.1.0.db.gz").read_bytes()))
    with closing(sqlite3.connect(path)) as database:
        query = "SELECT packed, request, report FROM planning_storedtrace t JOIN planning_replay ON trace_id = t.id"
        packed, asked, report = database.execute(f"{query} WHERE report IS NOT NULL").fetchone()
    trace, request = unpack(packed), ReplayRequest.from_json(json.loads(asked))

    assert replay(trace, request, set_up(request, trace, Lookup())).hit_rate == json.loads(report)["hit_rate"] > 0
