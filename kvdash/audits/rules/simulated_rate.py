"""The highest rate of a set-up, by a model that is held to its peak. That takes about ten simulations."""

from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple

from kvdash_inference.advice.promise import BusyHour, ModelError
from kvdash_inference.speed.limits import LatencyLimits, highest_rate
from kvdash_inference.speed.load import Load
from kvdash_inference.speed.server import Server


class SimulatedRate(NamedTuple):
    error: ModelError
    rate: float


def simulated_rate(server: Server, load: Load, peak: BusyHour | None, limits: LatencyLimits) -> SimulatedRate:
    """Remembered, since a set-up and its week's peak seldom change between two runs of an audit."""
    digest = sha256(repr((server, peak)).encode()).digest()
    return _simulated_rate(_SetupAtPeak(digest, server, peak), load, limits)


@dataclass(frozen=True)
class _SetupAtPeak:
    """Neither can be hashed, so their digest stands for them."""

    digest: bytes
    server: Server = field(compare=False)
    peak: BusyHour | None = field(compare=False)


@lru_cache(maxsize=2048)
def _simulated_rate(setup: _SetupAtPeak, load: Load, limits: LatencyLimits) -> SimulatedRate:
    error = ModelError.of(setup.server, setup.peak, limits) if setup.peak else ModelError()
    return SimulatedRate(error, highest_rate(error.scaled(setup.server), load, error.tightened(limits)))
