"""One replica that might serve the traffic, and how many of it that takes."""

from dataclasses import replace
from functools import cached_property
from math import ceil, inf, sqrt

from kvdash_inference.advice.search.order import SetupOrder
from kvdash_inference.advice.search.setup import Setup
from kvdash_inference.advice.search.traffic import SearchTraffic
from kvdash_inference.errors import InputError
from kvdash_inference.speed.server import Server
from kvdash_inference.speed.steady_state import SteadyState
from kvdash_inference.speed.step import StepCost

STEP_TOKENS = (2048, 8192)
"""Tried beside the engine's own `max_num_batched_tokens`."""

# The simulation mostly asks for this much more than the bound.
_USUAL_EXCESS = 1.25
# A guess is seldom far off, so the next try lies within this factor of it.
_FIRST_STEP = 1.1
# A layout that beats the best so far mostly does so narrowly.
_LEAST_STEP = 1.02
_ANY_NUMBER = 2**30


class Candidate:
    """More replicas are taken to serve no worse than fewer."""

    def __init__(self, replica: Setup, server: Server, traffic: SearchTraffic, slowdown: float = 1) -> None:
        """With a `slowdown`, simulated steps take so many times as long as predicted."""
        self.replica, self._server, self._traffic = replica, server, traffic
        self._limits, self._slowdown = replica.demand.limits, slowdown
        is_too_slow = traffic.misses_ttft(server, self._limits)
        self._bound = inf if is_too_slow else traffic.least_servers(server, self._limits)
        self._too_few = max(0, ceil(self._bound) - 1) if self._bound < inf else inf
        self._held: Setup | None = None

    @property
    def least_cards(self) -> float:
        return self._bound * self.replica.gpu_count

    @cached_property
    def least_cards_with_room(self) -> float:
        """If cache and batch had no limit. No depth or length of step takes fewer."""
        server, scheduling = self._server, self._server.scheduling
        longest_steps = max(scheduling.step_tokens, *STEP_TOKENS)
        scheduling = scheduling._replace(max_requests=_ANY_NUMBER, step_tokens=longest_steps)
        roomy = replace(server, pool=server.pool._replace(blocks=_ANY_NUMBER), scheduling=scheduling)
        return self.replica.gpu_count * self._traffic.least_servers(roomy, self._limits)

    @cached_property
    def _steady(self) -> SteadyState:
        load = self._traffic.load
        return SteadyState(self._server, StepCost(self._server, load.acceptance_rate), load)

    @property
    def lone_request_ms(self) -> dict[str, float]:
        """By the limit's name, for a request of the mean lengths."""
        return {"ttft_ms": 1000 * self._steady.least_ttft_s, "tpot_ms": 1000 * self._steady.least_tpot_s}

    @cached_property
    def likely_replicas(self) -> int:
        """Where to start."""
        if self._bound == inf:
            return _ANY_NUMBER
        if self._limits.ttft_ms == self._limits.tpot_ms == inf:
            return max(1, ceil(self._bound))
        return max(1, ceil(self._bound * _USUAL_EXCESS), ceil(self._likely_servers() / self._server.copies))

    def _likely_servers(self) -> float:
        """What the bound leaves out: prompts queue for each other, and clients do not slow down for TPOT."""
        load, limits, steady = self._traffic.load, self._limits, self._steady
        prompt_s, ttft_s = steady.least_ttft_s, limits.ttft_ms / 1000
        if not load.clients:
            busy_share = max(0.05, 1 - prompt_s / ttft_s)
            return (load.request_rate or 0) * prompt_s / busy_share / self._server.lanes
        # Clients whose requests are all alike send their prompts at the same time.
        colliding = inf if load.range_ratio else self._server.lanes * ttft_s / prompt_s
        return load.clients / max(1, min(colliding, steady.decoding_within(limits.tpot_ms / 1000)))

    @cached_property
    def likely_order(self) -> SetupOrder:
        return self.replica.order_with(self.likely_replicas)

    def fewest(self, most: int, within: float = 0) -> Setup | None:
        """Of at most so many replicas. It may have more than it needs by the share `within`."""
        growth = _FIRST_STEP
        while not self._held:
            if self._too_few >= most:
                return None
            if not self._holds(min(most, max(self.likely_replicas, ceil(self._too_few * growth)))):
                growth *= growth if self._too_few > self.likely_replicas else 1
                if growth > 2 and not self._holds_when_idle:
                    self._too_few = inf
        if self._too_few < self.likely_replicas < self._held.replicas:
            self._holds(self.likely_replicas)
        shrink = _FIRST_STEP if self._held.replicas == self.likely_replicas else _LEAST_STEP
        while (held := self._held.replicas) > (self._too_few + 1) * (1 + within):
            middle = int(sqrt((self._too_few + 1) * held))
            self._holds(max(middle, int(held / shrink)))
            shrink = min(shrink**2, held)
        return self._held if self._held.replicas <= most else None

    def holds_with(self, replicas: int) -> bool:
        if self._held and self._held.replicas <= replicas:
            return True
        return replicas > self._too_few and self._holds(replicas)

    def _holds(self, replicas: int) -> bool:
        setup = self._simulated(replicas)
        if setup:
            self._held = setup
        else:
            self._too_few = replicas
        return setup is not None

    @cached_property
    def _holds_when_idle(self) -> bool:
        return self._simulated(1000 * self.likely_replicas) is not None

    def _simulated(self, replicas: int) -> Setup | None:
        """None if it misses a limit."""
        setup = self.replica.with_replicas(replicas)
        server = setup.server or self._server  # a user's measurements count by the load on each replica
        try:
            served = self._traffic.served_by(server.scaled(decode=self._slowdown, prefill=self._slowdown))
        except InputError:  # more requests under way on one server than are simulated
            return None
        if served is None or not served.holds(self._limits):
            return None
        return replace(setup, served=served)
