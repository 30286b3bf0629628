"""What a search simulates on each set-up: a steady load here, or a trace in `replay`."""

from dataclasses import dataclass, replace
from math import ceil, inf
from typing import Any, NamedTuple, Protocol

from kvdash_inference.capacity.latency import Percentiles
from kvdash_inference.errors import InputError
from kvdash_inference.speed.latencies import Latencies, rounded
from kvdash_inference.speed.limits import LatencyLimits, is_prompt_too_slow, rate_bound
from kvdash_inference.speed.load import Load
from kvdash_inference.speed.runs import LoadRun
from kvdash_inference.speed.server import Server
from kvdash_inference.speed.steady_state import SteadyState
from kvdash_inference.speed.step import StepCost

# `rate_bound` goes by the mean TPOT. The few requests that many prompts stall lift it far above the median.
_LEAST_OVER_MEAN = {"p50": 0.5, "mean": 1, "p90": 1.1, "p99": 1.1}


class Served(NamedTuple):
    """What requests see. For a load, these are the figures of its check."""

    ttft_ms: Percentiles
    tpot_ms: Percentiles
    requests_s: float
    output_tokens_s: float

    def holds(self, limits: LatencyLimits) -> bool:
        return limits.are_held_by(Latencies(self.ttft_ms, self.tpot_ms, self.requests_s))

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"ttft_ms": self.ttft_ms._asdict(), "tpot_ms": self.tpot_ms._asdict()}


class SearchTraffic(Protocol):
    @property
    def load(self) -> Load:
        """Its rate and its mean lengths."""

    @property
    def checked_load(self) -> Load | None:
        """The load under which a check shows the same figures, if there is one."""

    @property
    def longest_tokens(self) -> int: ...

    def within(self, context: int) -> "SearchTraffic":
        """For a server that takes no longer request. Raises `InputError` if that makes no sense."""

    def scaled(self, factor: float) -> "SearchTraffic":
        """So many times as much of it."""

    def misses_ttft(self, server: Server, limits: LatencyLimits) -> bool:
        """Whether it does so even when it is idle."""

    def least_servers(self, server: Server, limits: LatencyLimits) -> float:
        """Fewer cannot hold the limits. It takes no simulation, and is infinite if no number can."""

    def served_by(self, server: Server) -> Served | None:
        """None if the queue would grow without end."""


@dataclass(frozen=True)
class SteadyTraffic:
    load: Load

    @classmethod
    def from_json(cls, given: object) -> "SteadyTraffic":
        load = Load.from_json(given)
        if load.requests:
            raise InputError(
                "A search is for a load that lasts, so it takes no burst and no num_prompts. Give "
                "request_rate or max_concurrency, and try a short run in the set-up's check.",
                field="burst" if load.burst else "num_prompts",
            )
        return cls(load)

    def __str__(self) -> str:
        return str(self.load)

    @property
    def checked_load(self) -> Load:
        return self.load

    @property
    def longest_tokens(self) -> int:
        return ceil((self.load.input_len + self.load.output_len) * (1 + self.load.range_ratio))

    def within(self, context: int) -> "SteadyTraffic":
        if (tokens := self.load.input_len + self.load.output_len) > context:
            message = f"The load's requests have {tokens:,} tokens, and the context has room for {context:,}."
            raise InputError(message, field="input_len")
        return self

    def scaled(self, factor: float) -> "SteadyTraffic":
        rate, clients = self.load.request_rate, self.load.max_concurrency
        scaled = {"request_rate": rate and rate * factor, "max_concurrency": clients and ceil(clients * factor)}
        return SteadyTraffic(replace(self.load, **scaled))  # type: ignore[arg-type]

    def misses_ttft(self, server: Server, limits: LatencyLimits) -> bool:
        return is_prompt_too_slow(SteadyState(server, StepCost(server), self.load), limits)

    def least_servers(self, server: Server, limits: LatencyLimits) -> float:
        load = self.load
        # A client that is answered within the limits sends again at least this often.
        longest_ms = limits.ttft_ms + load.output_len * limits.tpot_ms
        rate = load.request_rate or 1000 * (load.clients or 0) / longest_ms
        mean_tpot_ms = limits.tpot_ms / _LEAST_OVER_MEAN[limits.statistic]
        most = rate_bound(server, load, LatencyLimits(tpot_ms=mean_tpot_ms))
        if not most:
            return inf
        if load.clients and limits.ttft_ms == inf:
            # With no limit on their wait, clients are served only if all can decode at once.
            running = SteadyState(server, StepCost(server, load.acceptance_rate), load).most_decoding
            return load.clients / running / server.copies
        return rate / most

    def served_by(self, server: Server) -> Served | None:
        run = LoadRun(server, self.load)
        if run.utilization >= 1:
            return None
        ttft_ms, tpot_ms, requests_s = Latencies.of(run.sample())
        return Served(ttft_ms, tpot_ms, rounded(requests_s), rounded(requests_s * self.load.output_len))
