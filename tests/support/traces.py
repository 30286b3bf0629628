"""Made-up chat traffic in Mooncake's format, and a replay in one line."""

import itertools
import json
import random

from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.replay.reading import read_trace
from kvdash_inference.replay.request import ReplayRequest
from kvdash_inference.replay.run import replay
from kvdash_inference.replay.setup import set_up


def row(timestamp, ids, output_length=1, block_size=512, short_by=0):
    length = len(ids) * block_size - short_by
    return {"timestamp": timestamp, "input_length": length, "output_length": output_length, "hash_ids": list(ids)}


def chat_rows(seed=0, requests=120, block_size=512, gap_ms=200, longest_answer=40):
    """Each request starts a chat after one system prompt, or goes on from some point of an earlier one."""
    rng, ids, rows = random.Random(seed), itertools.count(1), []
    for number in range(requests):
        earlier = rng.choice(rows[-30:])["hash_ids"][:-1] if rows and rng.random() < 0.7 else [0]
        blocks = [*earlier[: rng.choice([12, rng.randint(1, 12)])], *itertools.islice(ids, rng.randint(1, 4))]
        rows.append(row(number * gap_ms, blocks, rng.randint(1, longest_answer), block_size, rng.randrange(block_size)))
    return rows


def as_jsonl(rows):
    return "".join(json.dumps(each) + "\n" for each in rows).encode()


def trace_of(saved):
    """From bytes, text or rows."""
    data = as_jsonl(saved) if isinstance(saved, list) else saved
    return read_trace([data.encode() if isinstance(data, str) else data])


def replayed(data, **asked):
    trace, request = trace_of(data), ReplayRequest.from_json(asked)
    return replay(trace, request, set_up(request, trace, Lookup()))
