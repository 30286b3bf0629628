"""Predictions against measurements."""

from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import NamedTuple

from benchmarks.latency.measured import MeasuredRun
from kvdash_inference.capacity.latency import Speed


class Score(NamedTuple):
    """In percent."""

    tpot_error: float
    ttft_error: float
    tpot_in_range: float
    ttft_in_range: float


def score(speeds: Mapping[MeasuredRun, Speed]) -> Score:
    pairs = speeds.items()
    return Score(
        mean_error((run, "tpot_ms", speed.tpot_ms.mean) for run, speed in pairs),
        mean_error((run, "ttft_ms", speed.ttft_ms.mean) for run, speed in pairs),
        share_inside((run, "tpot_ms", speed.tpot_range_ms) for run, speed in pairs),
        share_inside((run, "ttft_ms", speed.ttft_range_ms) for run, speed in pairs),
    )


def mean_error(predictions: Iterable[tuple[MeasuredRun, str, float]]) -> float:
    return 100 * fmean(abs(value / float(run.row[column]) - 1) for run, column, value in predictions)


def share_inside(ranges: Iterable[tuple[MeasuredRun, str, tuple[float, float]]]) -> float:
    return 100 * fmean(low <= float(run.row[column]) <= high for run, column, (low, high) in ranges)
