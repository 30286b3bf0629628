"""A trace as compact bytes for storing: times, lengths and ids, and nothing else of its file."""

import io
import json
from dataclasses import asdict
from operator import itemgetter
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np

from kvdash_inference.replay.trace import Trace, TraceLengths
from kvdash_inference.speed.pace import Pace

Packed = bytes | memoryview

_NAMED = ("format", "block_size", "recorded_hit_rate")


def pack(trace: Trace) -> bytes:
    head = {name: getattr(trace, name) for name in _NAMED}
    head["pace"] = trace.pace and asdict(trace.pace)
    lengths = np.stack([trace.prompt_tokens, trace.output_tokens, trace.id_counts], axis=1)
    parts: dict[str, Any] = {"head": json.dumps(head), "times_s": trace.times_s, "lengths": lengths, "keys": trace.ids}
    packed = io.BytesIO()
    # As np.savez_compressed, whose level takes several times as long.
    with ZipFile(packed, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for name, part in parts.items():
            with archive.open(f"{name}.npy", "w") as file:
                np.save(file, part)
    return packed.getvalue()


def unpack(packed: Packed) -> Trace:
    return Trace(**vars(unpack_lengths(packed)), ids=np.load(io.BytesIO(packed))["keys"])


def unpack_lengths(packed: Packed) -> TraceLengths:
    parts = np.load(io.BytesIO(packed))
    head = json.loads(parts["head"].item())
    prompt_tokens, output_tokens, id_counts = np.ascontiguousarray(parts["lengths"].T)
    return TraceLengths(
        **{name: head[name] for name in _NAMED},
        pace=head["pace"] and Pace(*itemgetter("step_s", "token_s", "source")(head["pace"])),
        times_s=parts["times_s"].astype(float),
        prompt_tokens=prompt_tokens,
        output_tokens=output_tokens,
        id_counts=id_counts,
    )
