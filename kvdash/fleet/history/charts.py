"""One workload's past as columns to draw, with the moments worth a mark."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby, islice
from typing import Any, Literal

from kvdash.fleet.history.queries import samples_of
from kvdash.fleet.history.requests import REQUEST_FIGURES, request_stats_of, request_stats_together
from kvdash.fleet.history.tiers import DAY_S, HOUR_S, MINUTE_S, tier_for
from kvdash.fleet.workloads import KINDS, WorkloadKey
from kvdash.fleet.workloads.base import Mark
from kvdash_inference.capacity.latency import Percentiles
from kvdash_inference.metrics.histogram import LATENCIES
from kvdash_inference.metrics.reading import hit_rate
from kvdash_inference.metrics.request_stats import RequestStats

Range = Literal["5m", "1h", "6h", "24h", "7d", "30d", "90d"]
RANGES_S: dict[Range, int] = {
    "5m": 5 * MINUTE_S,
    "1h": HOUR_S,
    "6h": 6 * HOUR_S,
    "24h": DAY_S,
    "7d": 7 * DAY_S,
    "30d": 30 * DAY_S,
    "90d": 90 * DAY_S,
}
DRAWN = ("usage", "peak_usage", "cached_usage", "host_usage", "running", "waiting", "preemptions", "peak_request_rate")
HIT_FIGURES = ("host_cached_tokens", "reported_hit_rate")
BURST_PREEMPTIONS = 5
MAX_MARKS = 100


@dataclass(frozen=True)
class Chart:
    start_s: float
    end_s: float
    step_s: int
    columns: dict[str, list[float | None]]
    """`time_s`, then a list as long for each figure. A step with no reading is left out."""
    marks: list[Mark]


def chart(key: WorkloadKey, range_name: Range, now_s: float) -> Chart:
    span_s = RANGES_S[range_name]
    tier, start_s = tier_for(span_s), now_s - span_s
    samples = samples_of(key, tier, span_s, now_s)
    rows = list(samples.values_list("start_s", "restarts", *DRAWN, *HIT_FIGURES, *REQUEST_FIGURES, named=True))
    columns = {
        "time_s": [row.start_s for row in rows],
        **{name: [getattr(row, name) for row in rows] for name in DRAWN},
        "hit_rate": [hit_rate(row.cached_tokens, row.prompt_tokens, row.reported_hit_rate) for row in rows],
        "host_hit_rate": [hit_rate(row.host_cached_tokens, row.prompt_tokens) for row in rows],
        **_request_columns(list(_last_minutes(rows))),
    }
    kind = KINDS[key.kind]
    events = islice(kind.read_events(key.id, datetime.fromtimestamp(start_s, UTC)), MAX_MARKS)
    restarts = _restarts(rows) if kind.counts_restarts else []
    marks = sorted([*events, *restarts, *_bursts(rows)], key=lambda mark: mark.time_s)
    return Chart(start_s, now_s, tier.step_s, columns, marks[-MAX_MARKS:])


def _request_columns(steps: Sequence[RequestStats]) -> dict[str, list[float | None]]:
    columns = {name: [getattr(step, name) for step in steps] for name in ("request_rate", "input_len", "output_len")}
    for latency in LATENCIES:
        timed = [getattr(step, f"{latency}_ms") for step in steps]
        for statistic in Percentiles._fields:
            columns[f"{latency}_{statistic}_ms"] = [each and getattr(each, statistic) for each in timed]
    return columns


def _last_minutes(rows: Sequence[Any]) -> Iterator[RequestStats]:
    """The minute that ends with each step, as alerts see it, or a longer step. Scrapes do not fall evenly into less."""
    minute: deque[Any] = deque()
    for row in rows:
        while minute and minute[0].start_s <= row.start_s - MINUTE_S:
            minute.popleft()
        if row.counted_s:
            minute.append(row)
        yield request_stats_together(minute) if row.counted_s else request_stats_of(row)


def _restarts(rows: Sequence[Any]) -> list[Mark]:
    message = "Its counters began again from zero."
    return [Mark(row.start_s, "restarted", message) for row in rows if row.restarts]


def _bursts(rows: Sequence[Any]) -> Iterator[Mark]:
    """One mark for each unbroken run of samples with preemptions."""
    for _, run in groupby(rows, key=lambda row: bool(row.preemptions)):
        samples = list(run)
        if (count := sum(row.preemptions or 0 for row in samples)) >= BURST_PREEMPTIONS:
            message = f"{count:,} requests were paused for lack of blocks."
            yield Mark(samples[0].start_s, "preempting", message)
