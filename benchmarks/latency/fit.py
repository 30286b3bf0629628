"""The constants that best explain measured runs, held near their priors.

Errors and constants are logarithms, in which predictions are nearly linear. So the slopes are
taken once, at the shipped constants, and each fit solves that linear problem.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from benchmarks.latency.measured import MeasuredRun
from benchmarks.latency.priors import DEFAULTS, PRIORS
from kvdash_inference.speed.efficiency import Efficiency, Factors
from kvdash_inference.speed.latencies import Latencies
from kvdash_inference.speed.runs import LoadRun
from kvdash_inference.speed.server import Server

Floats = NDArray[np.float64]

CONSTANTS = [(table, name) for table, priors in PRIORS.items() for name in priors]
_EXPECTED = np.log([PRIORS[table][name][0] for table, name in CONSTANTS])
_PRECISION = np.array([PRIORS[table][name][1] ** -2 for table, name in CONSTANTS])

_TRUST = {"own": 40, "high": 12, "medium": 1.5}
_TTFT_WEIGHT = 0.5
_STEP = 0.12
_STEEPEST = 4
# Smaller errors count by their square. Larger ones count by their size, and outliers for less.
_SMALL_ERROR, _OUTLIER = 0.03, 0.5


def with_constants(server: Server, constants: Floats) -> Server:
    tables: dict[str, dict[str, float]] = defaultdict(dict)
    for (table, name), value in zip(CONSTANTS, np.exp(constants).tolist(), strict=True):
        tables[table][name] = value / Efficiency._field_defaults[name] if table == DEFAULTS else value
    names = [DEFAULTS, *(factors.name for factors in server.factors)]
    return replace(server, factors=tuple(Factors(name, tables[name]) for name in names))


class Fit:
    def __init__(self, runs: Sequence[MeasuredRun]) -> None:
        self._runs = [(run, run.server) for run in runs if run.server]
        shipped = {factors.name: factors.values for _, server in self._runs for factors in server.factors}
        shipped[DEFAULTS] = Efficiency._field_defaults
        self._shipped = np.log([shipped.get(table, {}).get(name, 1) for table, name in CONSTANTS])
        self._errors = np.array([_errors(run, server) for run, server in self._runs])
        self._slopes = np.array([self._slopes_of(*pair) for pair in self._runs])
        # Runs of one server share their errors, so a hundred of them count as ten.
        series = [(run.row["source"], run.row["engine"], run.row["gpu"], run.architecture) for run, _ in self._runs]
        sizes = Counter(series)
        weights = [
            _TRUST[run.trust] / max(sizes[key], 6) ** 0.5 for key, (run, _) in zip(series, self._runs, strict=True)
        ]
        self._weights = np.outer(weights, [_TTFT_WEIGHT, 1])

    def constants(self, uses: Callable[[MeasuredRun], bool] = lambda run: True) -> Floats:
        used = np.array([uses(run) for run, _ in self._runs])
        slopes = self._slopes[used].reshape(-1, len(CONSTANTS))
        errors, weights = self._errors[used].ravel(), self._weights[used].ravel()
        move = np.zeros(len(CONSTANTS))
        for _ in range(25):
            left = errors + slopes @ move
            pull = weights / np.hypot(left, _SMALL_ERROR) / (1 + abs(left) / _OUTLIER)
            curvature = slopes.T @ (slopes * pull[:, None]) + np.diag(_PRECISION)
            move = np.linalg.solve(curvature, -slopes.T @ (pull * errors) - _PRECISION * (self._shipped - _EXPECTED))
        return self._shipped + move

    def left_out(self, group_of: Callable[[MeasuredRun], Hashable]) -> dict[MeasuredRun, Server]:
        """Each run's server, with constants from a fit that had no run of its group."""
        groups = {group_of(run) for run, _ in self._runs}
        fitted = {group: self.constants(lambda run: group_of(run) != group) for group in groups}  # noqa: B023
        return {run: with_constants(server, fitted[group_of(run)]) for run, server in self._runs}

    def _slopes_of(self, run: MeasuredRun, server: Server) -> Floats:
        tables = {DEFAULTS, *(factors.name for factors in server.factors)}
        errors, slopes = _errors(run, server), {}
        # A field moves the prediction alike, whichever table multiplies it.
        for name in {name for table, name in CONSTANTS if table in tables}:
            moved = replace(server, factors=(*server.factors, Factors("step", {name: np.exp(_STEP).item()})))
            slopes[name] = np.clip((_errors(run, moved) - errors) / _STEP, -_STEEPEST, _STEEPEST)
        return np.transpose([slopes[name] if table in tables else (0, 0) for table, name in CONSTANTS])


def _errors(run: MeasuredRun, server: Server) -> Floats:
    seen = Latencies.of(LoadRun(server, run.load).sample())
    return np.log([seen.ttft_ms.mean / float(run.row["ttft_ms"]), seen.tpot_ms.mean / float(run.row["tpot_ms"])])
