"""A set-up's latency under less and more of the same traffic."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from kvdash_inference.advice.search.setup import Setup
from kvdash_inference.errors import InputError
from kvdash_inference.speed.limits import LatencyLimits

_SHARES_OF_MOST = (0.05, 0.2, 0.35, 0.5, 0.65, 0.78, 0.88, 0.96)
_TIMES_THE_CLIENTS = (0.125, 0.25, 0.5, 1.5, 2, 3, 4)
_LEAST_RISE = 1.5


class LoadPoint(NamedTuple):
    requests_s: float
    ttft_ms: float
    tpot_ms: float
    """Both at the demand's percentile."""


class LoadCurve(NamedTuple):
    points: Sequence[LoadPoint]
    """By rising load. The demand's own is among them."""

    @property
    def knee(self) -> LoadPoint | None:
        """Where TTFT turns upwards: the point farthest below the line from the first to the last."""
        first, last = self.points[0], self.points[-1]
        if last.ttft_ms < _LEAST_RISE * first.ttft_ms:
            return None
        slope = (last.ttft_ms - first.ttft_ms) / ((last.requests_s - first.requests_s) or 1)
        return min(self.points, key=lambda point: point.ttft_ms - slope * point.requests_s)

    def to_json(self) -> dict[str, Any]:
        return {"points": [point._asdict() for point in self.points], "knee": self.knee and self.knee._asdict()}


def load_curve(setup: Setup) -> LoadCurve | None:
    traffic, server, statistic = setup.demand.traffic, setup.server, setup.demand.limits.statistic
    if not (traffic and server):
        return None
    utilization = traffic.least_servers(server, LatencyLimits())
    factors = _TIMES_THE_CLIENTS if traffic.load.clients else [share / utilization for share in _SHARES_OF_MOST]
    points = []
    for factor in sorted({1, *factors}):
        with suppress(InputError):  # more requests under way on one server than are simulated
            if served := setup.served if factor == 1 else traffic.scaled(factor).served_by(server):
                latencies_ms = (getattr(each, statistic) for each in (served.ttft_ms, served.tpot_ms))
                points.append(LoadPoint(served.requests_s, *latencies_ms))
    return LoadCurve(points)
