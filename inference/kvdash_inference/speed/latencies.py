"""What simulated requests saw: TTFT and TPOT, as means and percentiles."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from operator import mul
from statistics import fmean
from typing import NamedTuple

from kvdash_inference.capacity.latency import Percentiles
from kvdash_inference.speed.runs import SampledRun


class Latencies(NamedTuple):
    ttft_ms: Percentiles
    tpot_ms: Percentiles
    requests_s: float

    @classmethod
    def of(cls, runs: Sequence[SampledRun]) -> "Latencies":
        requests = [request for run in runs for request in run.requests]
        weights = [weight for run in runs for weight in run.weights]
        ttfts_s = [each.first_token_s - each.sent_s for each in requests]
        tpots_s = [(each.finished_s - each.first_token_s) / (each.output_tokens - 1 or 1) for each in requests]
        requests_s = fmean(run.requests_s for run in runs)
        return cls(_percentiles_ms(ttfts_s, weights), _percentiles_ms(tpots_s, weights), requests_s)


def _percentiles_ms(times_s: Sequence[float], weights: Sequence[float]) -> Percentiles:
    order = sorted(range(len(times_s)), key=times_s.__getitem__)
    below = list(accumulate(map(weights.__getitem__, order)))
    mean_s = sum(map(mul, times_s, weights)) / below[-1]
    others_s = (times_s[order[bisect_left(below, share * below[-1])]] for share in (0.5, 0.9, 0.99))
    return Percentiles(*(rounded(1000 * time_s) for time_s in (mean_s, *others_s)))


def rounded(value: float) -> float:
    return float(f"{value:.5g}")
