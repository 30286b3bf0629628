"""Replay's speed: `python -m benchmarks.replay [conversation_trace.jsonl]`.

The trace is Mooncake's, from FAST25-release/traces of github.com/kvcache-ai/Mooncake.
"""

import io
import json
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.report import median_s, show
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.parsing.text import read_chunks
from kvdash_inference.replay.reading import read_trace
from kvdash_inference.replay.report import Report
from kvdash_inference.replay.request import ReplayRequest
from kvdash_inference.replay.run import replay
from kvdash_inference.replay.setup import set_up

TRACE = Path(__file__).parents[2] / "shared" / "data" / "traces" / "conversation_trace.jsonl"
CURVE = {"device_blocks": 4000, "serial": True}
SCHEDULED = {
    "4,000 device blocks": {"device_blocks": 4000},
    "4,000 device and 12,000 host blocks": {"device_blocks": 4000, "host_blocks": 12_000},
    "Gemma 3 27B, 8 H100, 1 TiB of host tier": {
        "model": "google/gemma-3-27b-it",
        "hardware": {"gpu": "H100-80GB", "count": 8},
        "settings": {"kv_offloading_size": 1024},
    },
}


def chunks(data: bytes) -> Iterator[bytes]:
    return read_chunks(io.BytesIO(data))


def run(data: bytes, asked: dict) -> Report:
    trace, request = read_trace(chunks(data)), ReplayRequest.from_json(asked)
    return replay(trace, request, set_up(request, trace, Lookup()))


def repeated(data: bytes, times: int) -> bytes:
    """The same traffic again and again, from new users."""
    rows = [json.loads(line) for line in data.splitlines()]
    length_ms, ids = rows[-1]["timestamp"], 1 + max(max(row["hash_ids"]) for row in rows)
    copies = (
        row | {"timestamp": row["timestamp"] + n * length_ms, "hash_ids": [i + n * ids for i in row["hash_ids"]]}
        for n in range(times)
        for row in rows
    )
    return "\n".join(map(json.dumps, copies)).encode()


def once_s(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def main(path: Path) -> None:
    data = path.read_bytes()
    tenfold, clock_s = repeated(data, 10), read_trace(chunks(data)).duration_s
    curve_s = median_s(partial(run, data, CURVE))
    show("The whole curve, with reading the file", curve_s, "s", at_most=0.6)
    # Its ids are longer, so its file is over ten times as large.
    for_each_byte = median_s(partial(run, tenfold, CURVE)) / len(tenfold) / (curve_s / len(data))
    show("  ten times the trace takes, for each byte", for_each_byte, "times", at_most=1.1)
    times_s = {name: once_s(partial(run, data, asked)) for name, asked in SCHEDULED.items()}
    for name, time_s in times_s.items():
        show(f"Scheduler, {name}", clock_s / time_s, "x clock", at_least=100)
    name, asked = next(iter(SCHEDULED.items()))
    show("  ten times the trace takes", once_s(partial(run, tenfold, asked)) / times_s[name], "times", at_most=11)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else TRACE)
