"""What a search found."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from kvdash_inference.advice.request import MAX_REPLICAS
from kvdash_inference.advice.search.candidate import Candidate
from kvdash_inference.advice.search.demand import Demand
from kvdash_inference.advice.search.layouts import MAX_RANKS, MAX_STAGES
from kvdash_inference.advice.search.load_curve import LoadCurve, load_curve
from kvdash_inference.advice.search.offers import Offer
from kvdash_inference.advice.search.setup import Setup
from kvdash_inference.advice.speed import NO_SPEED_CODE, with_speed
from kvdash_inference.capacity.result import CheckResult, Notice
from kvdash_inference.speed.ranges import step_error


@dataclass(frozen=True)
class Plan:
    demand: Demand
    """With its engine and its context filled in."""
    probed: CheckResult
    """The check of one card, which shows what would stand in the way on any."""
    setups: list[Setup]
    """In the order of their `SetupOrder`."""
    offers: Sequence[Offer] = ()

    @property
    def engine(self) -> str:
        return self.probed.engine

    @property
    def engine_version(self) -> str | None:
        return self.probed.engine_version

    @cached_property
    def recommended(self) -> Setup | None:
        """The first with a usual layout. An unusual one of known cost goes before any unpriced one."""
        alike = (setup for setup in self.setups if setup.order.is_unpriced == self.setups[0].order.is_unpriced)
        return min(alike, key=lambda setup: setup.order.is_unusual, default=None)

    @property
    def cheaper(self) -> Setup | None:
        """The first set-up, where that is not the recommended one."""
        return self.setups[0] if self.setups and self.setups[0] is not self.recommended else None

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
        cards = "the cards that you own" if self.demand.only_owned else largest
        less = "looser limits, less load" if self.demand.traffic else "a shorter context, fewer users"
        return f"Nothing serves this on {cards}. Try {less}, a quantised checkpoint, or fewer fixed settings."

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
            "recommended": self.recommended and self.recommended.to_json(),
            "reach": [{"users": users, "context": context} for users, context in reach],
            "load_curve": self.load_curve and self.load_curve.to_json(),
            "warnings": [warning.to_json() for warning in self.warnings],
        }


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
