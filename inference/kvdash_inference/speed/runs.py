"""A load as short runs of requests on one copy of the server."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

from kvdash_inference.errors import InputError
from kvdash_inference.speed import draws
from kvdash_inference.speed.batch import SimulatedRequest
from kvdash_inference.speed.load import Load
from kvdash_inference.speed.server import Server
from kvdash_inference.speed.simulation import LoadSimulation, ServerActivity
from kvdash_inference.speed.steady_state import SteadyState
from kvdash_inference.speed.step import StepCost

MAX_UNDER_WAY = 16_384
OVERLOAD_REQUESTS = 1000
"""How many stand for a queue that never stops growing. `vllm bench serve` sends as many."""

# A longer run is cut to about so many requests, and a shorter one is drawn several times.
_SAMPLE_REQUESTS = 300
_MOST_DRAWS = 6
_FEWEST_WAVES = 4
# Near its limit a queue swings slowly, and takes this many times the requests to show it.
_LONGEST_STRETCH = 10


class SampledRun(NamedTuple):
    requests: Sequence[SimulatedRequest]
    weights: Sequence[float]
    """How many requests of the load each one stands for."""
    requests_s: float
    activity: ServerActivity


class LoadRun:
    def __init__(self, server: Server, load: Load) -> None:
        self.server, self.load = server, load
        self.cost = StepCost(server, load.acceptance_rate)
        self.steady = SteadyState(server, self.cost, load)
        self.copies = min(server.copies, load.clients or load.requests or server.copies)
        """Those that get any request. The fullest is simulated."""
        self.rate = (load.request_rate or 0) / self.copies
        self.clients = ceil((load.clients or 0) / self.copies)
        self.total = ceil((load.requests or 0) / self.copies)
        """0 for a steady state."""
        self.utilization = self.rate and self.rate / self.steady.max_rate
        self._reused_tokens = server.reused_tokens(load.shared_prefix_len)

    def sample(self) -> list[SampledRun]:
        _require_bounded(self.clients)
        is_random = self.rate or self.load.range_ratio
        count = min(_MOST_DRAWS, _SAMPLE_REQUESTS // self.total) if self.total and is_random else 1
        run = self._open if self.rate else self._closed if self.total else self._steady_closed
        return [run(str(seed)) for seed in range(count or 1)]

    def _closed(self, seed: str) -> SampledRun:
        """The opening burst and the end count once. The middle stands for all that is left out."""
        clients, total = self.clients, self.total
        waves = max(_FEWEST_WAVES, _SAMPLE_REQUESTS // clients)
        requests = self._draw(min(total, waves * clients), seed)
        activity = self._simulate(requests)
        weights, duration_s = [1.0] * len(requests), activity.duration_s
        if left_out := total - len(requests):
            middle = requests[clients:-clients]
            weights[clients:-clients] = [1 + left_out / len(middle)] * len(middle)
            duration_s += left_out * _mean_latency_s(middle) / clients
        return SampledRun(requests, weights, (self.load.requests or 0) / duration_s, activity)

    def _steady_closed(self, seed: str) -> SampledRun:
        """Clients start together, and drift apart unless all requests are alike."""
        clients = self.clients
        under_way = min(clients, int(self.steady.most_decoding)) if self.load.range_ratio else 0
        counted = clients * max(1, _SAMPLE_REQUESTS // clients - 2)
        requests = self._under_way(under_way) + self._draw(2 * clients + counted - under_way, seed)
        activity = self._simulate(requests)
        middle = requests[clients:-clients]
        return SampledRun(middle, [1] * counted, (self.load.clients or 0) / _mean_latency_s(middle), activity)

    def _open(self, seed: str) -> SampledRun:
        total = self.total
        if self.utilization >= 1:
            total = min(total or OVERLOAD_REQUESTS, OVERLOAD_REQUESTS)
        decoding = round(self.steady.decoding_at(self.rate))
        _require_bounded(decoding)
        stretch = 0.3 / max(1 - self.utilization, 0.3 / _LONGEST_STRETCH)
        counted = max(decoding, round(_SAMPLE_REQUESTS * max(1, stretch)))
        if total and total <= _FEWEST_WAVES * counted:
            requests = self._arriving(total, seed)
            activity = self._simulate(requests)
            return SampledRun(requests, [1] * total, self.copies * total / activity.duration_s, activity)
        # The last ones only keep up the load while the others finish.
        requests = self._arriving(counted + decoding, seed)
        activity = self._simulate(self._under_way(decoding) + requests)
        return SampledRun(requests[:counted], [1] * counted, self.copies * self.rate, activity)

    def _simulate(self, requests: Sequence[SimulatedRequest]) -> ServerActivity:
        return simulate(self.server, self.cost, requests, self._reused_tokens, self.clients or None)

    def _draw(self, count: int, seed: str) -> list[SimulatedRequest]:
        load = self.load
        prompts = draws.lengths(load.input_len, load.range_ratio, count, f"prompts {seed}")
        outputs = draws.lengths(load.output_len, load.range_ratio, count, f"answers {seed}")
        return list(map(SimulatedRequest, prompts, outputs))

    def _arriving(self, count: int, seed: str) -> list[SimulatedRequest]:
        requests = self._draw(count, seed)
        for request, time_s in zip(requests, draws.poisson_times_s(count, seed), strict=True):
            request.sent_s = time_s / self.rate
        return requests

    def _under_way(self, count: int) -> list[SimulatedRequest]:
        """Requests at every stage of their answers, so that a run starts in its steady state."""
        requests = self._draw(count, "under way")
        for request, share in zip(requests, draws.even_draws(count, "stages"), strict=True):
            request.generated = int(share * request.output_tokens)
            request.computed = request.prompt_tokens + request.generated - 1
        return requests


def simulate(
    server: Server,
    cost: StepCost,
    requests: Sequence[SimulatedRequest],
    shared_tokens: int = 0,
    clients: int | None = None,
) -> ServerActivity:
    """With the waits for a first token corrected by any measurement."""
    activity = LoadSimulation(server, cost, shared_tokens).run(requests, clients)
    if (factor := cost.efficiency.first_token_time) == 1:
        return activity
    delays_s = [(factor - 1) * (request.first_token_s - request.sent_s) for request in requests]
    for request, delay_s in zip(requests, delays_s, strict=True):
        request.sent_s -= delay_s
    # A client that waits longer also sends its next request later.
    return activity._replace(duration_s=activity.duration_s + sum(delays_s) / clients) if clients else activity


def _require_bounded(requests: int) -> None:
    if requests > MAX_UNDER_WAY:
        raise InputError(
            f"This load has {requests:,} requests under way on one server, and kvdash predicts at "
            f"most {MAX_UNDER_WAY:,}. Lower it, or share it among replicas.",
            field="load",
        )


def _mean_latency_s(requests: Sequence[SimulatedRequest]) -> float:
    return sum(request.finished_s - request.sent_s for request in requests) / len(requests)
