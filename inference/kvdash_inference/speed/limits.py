"""Limits on latency, and the highest request rate at which a server holds them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from math import inf
from typing import Any, Literal, NamedTuple, get_args

from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import parse_number
from kvdash_inference.speed.latencies import Latencies
from kvdash_inference.speed.load import Load
from kvdash_inference.speed.runs import LoadRun
from kvdash_inference.speed.server import Server
from kvdash_inference.speed.steady_state import SteadyState
from kvdash_inference.speed.step import StepCost

Statistic = Literal["mean", "p50", "p90", "p99"]
LIMIT_TITLES = {"ttft_ms": "TTFT", "tpot_ms": "TPOT"}
LIMIT_FIELDS = (*LIMIT_TITLES, "percentile")

# Means alone put a rate within a few percent of the simulation's. This makes a bound of it.
_SLACK = 1.15
_LOWEST_SHARE = 0.002


class LatencyLimits(NamedTuple):
    ttft_ms: float = inf
    tpot_ms: float = inf
    statistic: Statistic = "p90"

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "LatencyLimits":
        """Other fields are the caller's."""
        limits = {name: parse_limit_ms(fields[name], field=name) for name in LIMIT_TITLES if name in fields}
        return cls(**limits, statistic=parse_percentile(fields.get("percentile", 90), field="percentile"))

    def to_json(self) -> dict[str, Any]:
        return self._given | {"percentile": self.statistic}

    def __str__(self) -> str:
        """Empty where there are none."""
        limits = " and ".join(f"{LIMIT_TITLES[name]} within {limit:,g} ms" for name, limit in self._given.items())
        return limits and f"{self.statistic} {limits}"

    @property
    def _given(self) -> dict[str, float]:
        return {name: limit for name in LIMIT_TITLES if (limit := getattr(self, name)) < inf}

    def are_held_by(self, seen: Latencies) -> bool:
        ttft_ms, tpot_ms = (getattr(each, self.statistic) for each in (seen.ttft_ms, seen.tpot_ms))
        return bool(ttft_ms <= self.ttft_ms and tpot_ms <= self.tpot_ms)


def parse_time_ms(value: object, *, field: str) -> float:
    """`500`, `500 ms` or `0.5 s`."""
    text = str(value).strip().lower()
    number = text.removesuffix("ms")
    number, unit_ms = (number[:-1], 1000) if number.endswith("s") else (number, 1)
    if not text.endswith("%"):
        with suppress(InputError):
            return unit_ms * parse_number(number, field=field)
    raise InputError(f"{field} must be a time, such as 500, 500 ms or 2 s, not {value!r:.64}.", field=field)


def parse_limit_ms(value: object, *, field: str) -> float:
    if not (limit_ms := parse_time_ms(value, field=field)):
        raise InputError(f"{field} must be above 0, or be left out.", field=field)
    return limit_ms


def parse_percentile(value: object, *, field: str) -> Statistic:
    wanted = str(value).strip().lower().removeprefix("p")
    statistics: tuple[Statistic, ...] = get_args(Statistic)
    for statistic in statistics:
        if statistic.removeprefix("p") == wanted:
            return statistic
    raise InputError(f"{field} must be 50, 90, 99 or mean, not {value!r:.64}.", field=field)


def holds(server: Server, load: Load, limits: LatencyLimits) -> bool:
    """By one simulation, with no range."""
    run = LoadRun(server, load)
    return run.utilization < 1 and limits.are_held_by(Latencies.of(run.sample()))


def is_prompt_too_slow(steady: SteadyState, limits: LatencyLimits) -> bool:
    """Even on an idle server."""
    return 1000 * steady.least_ttft_s > _SLACK * limits.ttft_ms


def rate_bound(server: Server, load: Load, limits: LatencyLimits) -> float:
    """No less than `highest_rate`, with no simulation. Only the load's lengths count."""
    steady = SteadyState(server, StepCost(server, load.acceptance_rate), load)
    if is_prompt_too_slow(steady, limits):
        return 0
    decoding = steady.decoding_within(_SLACK * limits.tpot_ms / 1000)
    return decoding and server.copies * min(steady.max_rate, _SLACK * steady.rate(decoding))


def highest_rate(server: Server, load: Load, limits: LatencyLimits, within: float = 0.03) -> float:
    """Of Poisson arrivals in a steady state, on all replicas; 0 if an idle server misses a limit.

    The rate that is returned holds, and one that is higher by the share `within` does not.
    """
    steady = replace(load, max_concurrency=None, burst=None, num_prompts=None)
    bound = high = rate_bound(server, load, limits)
    low = 0.0
    while high > low * (1 + within) and high > _LOWEST_SHARE * bound:
        # The answer is mostly near the bound, so the first tries are too.
        rate = (low + high) / 2 if low else high * (0.8 if high > bound / 2 else 0.3)
        low, high = (rate, high) if holds(server, replace(steady, request_rate=rate), limits) else (low, rate)
    return low
