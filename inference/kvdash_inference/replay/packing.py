"""A trace as compact bytes for storing: times, lengths and keys, and nothing else that its file held."""

import io
import json
from array import array
from dataclasses import asdict

import numpy as np

from kvdash_inference.replay.pace import Pace
from kvdash_inference.replay.trace import Arrival, Trace


def pack(trace: Trace) -> bytes:
    head = vars(trace) | {"arrivals": None, "pace": trace.pace and asdict(trace.pace)}
    packed = io.BytesIO()
    np.savez(
        packed,
        head=json.dumps(head),
        times_s=[arrival.time_s for arrival in trace.arrivals],
        lengths=[(arrival.prompt_tokens, arrival.output_tokens, len(arrival.keys)) for arrival in trace.arrivals],
        keys=np.concatenate([np.asarray(arrival.keys, np.int64) for arrival in trace.arrivals]),
    )
    return packed.getvalue()


def unpack(packed: bytes | memoryview) -> Trace:
    parts = np.load(io.BytesIO(packed))
    head, keys = json.loads(parts["head"].item()), array("q", parts["keys"].tobytes())
    arrivals, start = [], 0
    for time_s, (prompt, output, count) in zip(parts["times_s"].tolist(), parts["lengths"].tolist(), strict=True):
        arrivals.append(Arrival(time_s, prompt, output, keys[start : start + count]))
        start += count
    return Trace(**head | {"arrivals": arrivals, "pace": head["pace"] and Pace(**head["pace"])})
