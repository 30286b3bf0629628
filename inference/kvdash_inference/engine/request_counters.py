"""Counts finished requests, their lengths, and their TTFT and TPOT."""

import time
from bisect import bisect_left
from itertools import pairwise
from math import inf

from kvdash_inference.engine.generation import Generation
from kvdash_inference.metrics.histogram import LATENCIES, SUM, bucket_counter, histogram_counters
from kvdash_inference.metrics.reading import REQUEST_COUNTERS

# From 1 ms to 700 s, each at most 1.5 times the one before.
BOUNDS_S = (*(step * 10**power / 10_000 for power in range(6) for step in (10, 15, 20, 30, 40, 50, 70)), inf)
BUCKETS = {name: [bucket_counter(name, *ends) for ends in pairwise((0, *BOUNDS_S))] for name in LATENCIES}


class RequestCounters:
    def __init__(self) -> None:
        self.counters = dict.fromkeys(REQUEST_COUNTERS, 0)
        """It gains no key later, so another thread may copy it."""
        for latency in LATENCIES:
            self.counters |= histogram_counters(latency, dict.fromkeys(BOUNDS_S, 0), 0)

    def count_first_token(self, generation: Generation) -> None:
        generation.first_token_s = time.monotonic()
        self._observe("ttft", generation.first_token_s - generation.created_s)

    def count_finished(self, generation: Generation) -> None:
        self.counters["requests"] += 1
        self.counters["input_tokens"] += len(generation.prompt)
        self.counters["output_tokens"] += generation.token_count
        if generation.token_count > 1:
            self._observe("tpot", (time.monotonic() - generation.first_token_s) / (generation.token_count - 1))

    def _observe(self, latency: str, time_s: float) -> None:
        self.counters[f"{latency} {SUM}"] += round(1e6 * time_s)
        self.counters[BUCKETS[latency][bisect_left(BOUNDS_S, time_s)]] += 1
