"""What a search found."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from operator import attrgetter
from typing import Any

from kvdash_inference.advice.request import MAX_REPLICAS
from kvdash_inference.advice.search.candidate import Candidate
from kvdash_inference.advice.search.demand import Demand
from kvdash_inference.advice.search.layouts import MAX_RANKS, MAX_STAGES
from kvdash_inference.advice.search.load_curve import LoadCurve, load_curve
from kvdash_inference.advice.search.offers import Offer
from kvdash_inference.advice.search.setup import Setup
from kvdash_inference.advice.speed import NO_SPEED_CODE, with_speed
from kvdash_inference.capacity.latency import format_figure
from kvdash_inference.capacity.result import CheckResult, Notice
from kvdash_inference.engines.registry import SIZED_ENGINES
from kvdash_inference.speed.limits import LIMIT_TITLES
from kvdash_inference.speed.ranges import step_error

_NO_ROOM = "Try a shorter context, a quantised checkpoint, or fewer fixed settings."


@dataclass(frozen=True)
class Plan:
    demand: Demand
    """With its engine and its context filled in."""
    probed: CheckResult
    """The check of one card, which shows what would stand in the way on any."""
    setups: list[Setup]
    """In the order of their `SetupOrder`, from their `first_choice` on."""
    cheaper_unusual: Sequence[Setup] = ()
    """Those that would come before it."""
    offers: Sequence[Offer] = ()
    too_slow: Sequence[Candidate] = ()
    """Where nothing serves the traffic, the replicas that at least start."""

    @property
    def engine(self) -> str:
        return self.probed.engine

    @property
    def engine_version(self) -> str | None:
        return self.probed.engine_version

    @property
    def recommended(self) -> Setup | None:
        return self.setups[0] if self.setups else None

    @cached_property
    def load_curve(self) -> LoadCurve | None:
        """Of the recommended set-up."""
        return load_curve(self.recommended) if self.recommended else None

    @property
    def is_unknown(self) -> bool:
        """Whether it found nothing only because no verdict, or no speed, can be given."""
        return bool(not self.setups and (self.probed.obstacle or self._unknown_speed) and not self.probed.objection)

    @cached_property
    def warnings(self) -> tuple[Notice, ...]:
        if self.probed.objection:
            return (self.probed.objection,)
        if self.probed.obstacle and not self.setups:
            return (Notice(self.probed.uncounted[0].code, self.why_empty, "unknown"),)
        return (*self._of_recommended(), *filter(None, [self._unknown_speed]))

    def _of_recommended(self) -> Iterator[Notice]:
        if setup := self.recommended:
            request, load = setup.request, setup.request.load
            checked = with_speed(setup.checker, request, setup.result, load) if load else setup.result
            # The margin says more than the check's warning of a rate near the limit.
            yield from (warning for warning in checked.warnings if warning.code != "rate_near_limit")
            yield from _margin(setup)
            if setup.why_unusual:
                message = f"No usual layout comes near this set-up, but {setup.why_unusual}."
                yield Notice("unusual_layout", message, "note")
        if self.cheaper_unusual:
            yield _cheaper_notice(self.cheaper_unusual[0])

    @property
    def _unknown_speed(self) -> Notice | None:
        names = ", ".join(offer.device.name for offer in self.offers if not offer.has_known_speed)
        message = f"The search left out {names}, for want of bandwidth and TFLOPS. Give them in a hardware profile."
        return Notice(NO_SPEED_CODE, message) if names and self.demand.traffic else None

    @property
    def why_empty(self) -> str:
        if self.probed.obstacle:
            return self.probed.obstacle
        if self._unknown_speed:
            return f"No set-up was found. {self._unknown_speed.message}"
        largest = f"up to {MAX_RANKS} cards and {MAX_STAGES} stages a replica"
        if not SIZED_ENGINES[self.engine].spans_nodes:
            largest = "one machine a replica, which is this engine's limit"
        cards = "the cards that you own" if self.demand.only_owned else largest
        reason = _shortfall(self.too_slow, self.demand) if self.too_slow else _NO_ROOM
        return f"Nothing serves this on {cards}. {reason}"

    def to_json(self, limit: int | None = None) -> dict[str, Any]:
        reach, traffic = self.setups[0].reach() if self.setups else [], self.demand.traffic
        return {
            "engine": self.engine,
            "engine_version": self.engine_version,
            "context": self.demand.context,
            "users": self.demand.users,
            "load": traffic and traffic.load.to_json(),
            "limits": traffic and self.demand.limits.to_json(),
            "count": len(self.setups),
            "setups": [setup.to_json() for setup in self.setups[:limit]],
            "cheaper_unusual": [setup.to_json() for setup in self.cheaper_unusual[:limit]],
            "reach": [{"users": users, "context": context} for users, context in reach],
            "load_curve": self.load_curve and self.load_curve.to_json(),
            "warnings": [warning.to_json() for warning in self.warnings],
        }


def _shortfall(tried: Sequence[Candidate], demand: Demand) -> str:
    """A limit that even a lone request misses, or else the cards that the load would take."""
    missed = []
    for name, title in LIMIT_TITLES.items():
        least_ms, cards = min((each.lone_request_ms[name], each.replica.cards) for each in tried)
        if least_ms > getattr(demand.limits, name):
            missed.append(f"a {title} of {format_figure(least_ms)} ms on {cards}")
    if missed:
        return f"At best, a lone request has {', and '.join(missed)}. Try looser limits or a quantised checkpoint."
    nearest = min(tried, key=attrgetter("least_cards"))
    offer = nearest.replica.offer
    if demand.only_owned and offer.owned < nearest.least_cards < inf:
        return f"This load would take over {int(nearest.least_cards):,} × {offer.device.name}."
    return "Try looser limits, less load, a quantised checkpoint, or fewer fixed settings."


def _cheaper_notice(setup: Setup) -> Notice:
    return Notice(
        "cheaper_unusual",
        f"{setup.cards} as {setup.layout} would cost less, {setup.cost_per_hour:,.2f} an hour, but "
        f"{setup.why_unusual}. To list it, set pipeline_parallel_size to {setup.split.pipeline}.",
        "note",
    )


def _margin(setup: Setup) -> Iterator[Notice]:
    """The limits hold at the likely speed. This says what they take at the slow end of its range."""
    if not (setup.demand.traffic and setup.server):
        return
    error = step_error(setup.server)
    replica = setup.with_replicas(1)
    candidate = Candidate(replica, replica.server or setup.server, setup.demand.traffic, error)
    if not candidate.holds_with(setup.replicas):
        safe = candidate.fewest(MAX_REPLICAS)
        way_out = f"you would need {safe.replicas:,} replicas" if safe else "no number of these replicas would do"
        yield Notice(
            "little_margin",
            f"This holds at the predicted speed. A real server may take {error - 1:.0%} longer for a step, "
            f"and then {way_out}. Measure one before you buy.",
        )
