"""What a user's measurement says of a set-up's steps, and how it corrects the prediction of a load."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import exp, hypot, inf, log, sqrt
from statistics import fmean
from typing import Any, NamedTuple

from kvdash_inference.errors import InputError
from kvdash_inference.speed.efficiency import Factors
from kvdash_inference.speed.latencies import Latencies
from kvdash_inference.speed.load import Load
from kvdash_inference.speed.runs import LoadRun
from kvdash_inference.speed.server import Correction, Server
from kvdash_inference.speed.step import StepCost

# A measurement that needs steps of less or more than so many times the estimate is of another set-up.
_SLOWDOWNS_ON_GPU, _SLOWDOWNS_ON_CPU = (0.25, 20), (0.02, 10_000)
_TTFT_FACTORS = 0.01, 1000
_TRIES, _TOLERANCE = 14, 0.002
# Distances between loads are logarithms. Another kind of arrivals counts like half the requests.
_OTHER_ARRIVALS = log(2)
_FAR = log(4)


class Observation(NamedTuple):
    """The means that a load saw on a real server."""

    load: Load
    ttft_ms: float
    tpot_ms: float

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"load": self.load.to_json()}


@dataclass(frozen=True)
class SpeedCalibration:
    """It holds times and not factors, so that it stays true when the estimate changes."""

    observed: Observation
    replicas: int
    step_s: float
    """What `_typical_step_s` must give for the model to see the observed TPOT."""
    ttft_factor: float
    """The observed TTFT over the one that such steps explain. It also holds the network and the client."""

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"observed": self.observed.to_json()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "SpeedCalibration":
        observed = Observation(**stored["observed"] | {"load": Load(**stored["observed"]["load"])})
        return cls(**{**stored, "observed": observed})


def calibrate(server: Server, observed: Observation) -> SpeedCalibration:
    """`server` is the one that was measured, with no correction."""
    _require_telling(server, observed)
    slowdown, seen = _match_tpot(server, observed)
    ttft_factor = observed.ttft_ms / seen.ttft_ms.mean
    if not _TTFT_FACTORS[0] < ttft_factor < _TTFT_FACTORS[1]:
        raise _implausible("TTFT", observed.ttft_ms, observed.load, is_too_long=ttft_factor > 1)
    replicas = server.sized.replicas
    step_s = slowdown * _typical_step_s(StepCost(server), observed, replicas)
    return SpeedCalibration(observed, replicas, step_s, ttft_factor)


def corrected(server: Server, calibrations: Sequence[SpeedCalibration], load: Load | None) -> Server:
    """The nearer a measured load is to `load`, the more it counts. With no load, all count alike."""
    if not calibrations:
        return server
    distances = [_distance(each, load, server.sized.replicas) if load else _FAR for each in calibrations]
    weights = [1 / (distance**2 + 1e-6) for distance in distances]
    cost = StepCost(server)
    slowdowns = [each.step_s / _typical_step_s(cost, each.observed, each.replicas) for each in calibrations]
    slowdown = _geometric_mean(slowdowns, weights)
    # What the steps do not explain may be particular to that load, so it fades with the distance.
    faded = [each.ttft_factor ** exp(-distance / _FAR) for each, distance in zip(calibrations, distances, strict=True)]
    times = {"decode_time": slowdown, "prefill_time": slowdown, "first_token_time": _geometric_mean(faded, weights)}
    nearest = calibrations[distances.index(min(distances))].observed.load
    correction = Correction(slowdown, len(calibrations), nearest, doubt=min(1, min(distances) / _FAR))
    return replace(server, factors=(*server.factors, Factors("measured", times)), correction=correction)


def _geometric_mean(values: Sequence[float], weights: Sequence[float]) -> float:
    return exp(fmean(map(log, values), weights))


def _require_telling(server: Server, observed: Observation) -> None:
    if observed.load.output_len < 2 or not (0 < observed.tpot_ms < inf and 0 < observed.ttft_ms < inf):
        raise InputError("A measurement needs a TTFT and a TPOT above 0, from answers of at least 2 tokens.")
    if server.drafting and observed.load.acceptance_rate is None:
        raise InputError("This server drafts tokens, and the measurement does not say how many were accepted.")


def _match_tpot(server: Server, observed: Observation) -> tuple[float, Latencies]:
    """By how many times all steps must be longer, and what the load then sees."""
    least, most = _SLOWDOWNS_ON_CPU if server.device.is_cpu else _SLOWDOWNS_ON_GPU
    slowdown, low, high, tried = 1.0, 0.0, inf, []
    for _ in range(_TRIES):
        seen = Latencies.of(LoadRun(server.scaled(decode=slowdown, prefill=slowdown), observed.load).sample())
        miss = observed.tpot_ms / seen.tpot_ms.mean
        tried.append((abs(log(miss)), slowdown, seen))
        if abs(miss - 1) < _TOLERANCE:
            break
        low, high = (slowdown, high) if miss > 1 else (low, slowdown)
        if low >= most or high <= least:
            raise _implausible("TPOT", observed.tpot_ms, observed.load, is_too_long=miss > 1)
        # TPOT grows in step with the slowdown, except near a queue, where that guess overshoots.
        slowdown = sqrt(low * high) if low and high < inf else min(max(slowdown * miss, least), most)
    return min(tried)[1:]


def _implausible(figure: str, time_ms: float, load: Load, *, is_too_long: bool) -> InputError:
    return InputError(
        f"A {figure} of {time_ms:,.5g} ms is far too {'long' if is_too_long else 'short'} for this set-up with "
        f"{load}. Check that the model, the cards and their number are those that were measured."
    )


def _typical_step_s(cost: StepCost, observed: Observation, replicas: int) -> float:
    """The device's time for a decode step of that load, and for its share of the prompts."""
    load, forward, attention = observed.load, cost.forward, cost.attention
    requests = max(1, _under_way(load, observed.tpot_ms) / replicas)
    contexts_s = requests * attention.decode_s(load.input_len + load.output_len / 2)
    prompt_s = forward.time_s(load.input_len, load.input_len, 1) + attention.prefill_s(load.input_len)
    return forward.time_s(requests, requests, requests) + contexts_s + prompt_s * (requests - 1) / load.output_len


def _under_way(load: Load, tpot_ms: float) -> float:
    return load.clients or (load.request_rate or 0) * load.output_len * tpot_ms / 1000


def _distance(calibration: SpeedCalibration, load: Load, replicas: int) -> float:
    """A step's time depends on its batch more than on the lengths."""
    measured, tpot_ms = calibration.observed.load, calibration.observed.tpot_ms
    asked_requests = max(1, _under_way(load, tpot_ms) / replicas)
    measured_requests = max(1, _under_way(measured, tpot_ms) / calibration.replicas)
    is_alike = (load.burst is None, load.clients is None) == (measured.burst is None, measured.clients is None)
    return hypot(
        log(asked_requests / measured_requests),
        log(load.input_len / measured.input_len) / 2,
        log(load.output_len / measured.output_len) / 2,
        0 if is_alike else _OTHER_ARRIVALS,
    )
