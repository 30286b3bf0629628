"""One set-up under audit, and the checks that its rules share."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from kvdash.audits.rules.policy import Policy
from kvdash.audits.rules.target import AuditedSetup, Offers
from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.remedies import Goal, find_remedies
from kvdash_inference.advice.remedies.situation import Situation
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.budget import Measured
from kvdash_inference.capacity.result import CheckResult, Remedy

_CACHE_SETTINGS = dict.fromkeys(("max_model_len", "gpu_memory_utilization", "kv_cache_memory_bytes", "kv_cache_dtype"))
_EVIDENCE = ("verdict", "basis", "asked_max_model_len", "longest_model_len", "kv_needed_bytes", "kv_available_bytes")


class ProfiledChecker(Checker):
    """Uses what our engine measured, for every request that changes only the cache."""

    def __init__(self, setup: AuditedSetup, profile: Measured) -> None:
        super().__init__(setup.request, setup.lookup)
        self._profile, self._profiled = profile, setup.request.with_settings(**_CACHE_SETTINGS)

    def measured(self, request: CheckRequest) -> Sequence[Measured]:
        return [self._profile] if request.with_settings(**_CACHE_SETTINGS) == self._profiled else []


class Case:
    def __init__(self, setup: AuditedSetup, policy: Policy, offers: Offers) -> None:
        self.setup, self.policy, self.offers, self.request = setup, policy, offers, setup.request
        self.checker = (
            ProfiledChecker(setup, setup.profile)
            if setup.profile
            else Checker(setup.request, setup.lookup, setup.measurement)
        )
        self.result = self.checker.answer(setup.request)
        self.running = setup.started or self.result
        """What serves now; for a set-up that does not run, what would."""

    @cached_property
    def remedies(self) -> tuple[Remedy, ...]:
        """For a refusal or a clamp. None shortens the context to less than the policy's."""
        least = min(self.policy.least_context or 0, self.result.asked_max_model_len)
        return find_remedies(self.checker, self.request, self.result, Goal(context=least))

    def remedies_for(self, goal: Goal) -> tuple[Remedy, ...]:
        """For a set-up that starts, but holds too little."""
        now = self.situation(goal)
        return find_remedies(self.checker, now.request, now.result, now.goal)

    def situation(self, goal: Goal) -> Situation:
        """At the length that it serves, which a clamp may have cut."""
        request = self.request.with_settings(max_model_len=self.running.max_model_len)
        # Whatever makes the measured cache smaller than predicted may follow it to other devices.
        unexplained_bytes = max(0, self.predicted.kv_available_bytes - self.result.kv_available_bytes)
        goal = replace(goal, reserve_bytes=unexplained_bytes)
        return Situation(self.checker, request, self.checker.answer(request), goal)

    @cached_property
    def predicted(self) -> CheckResult:
        """As if nothing had been measured."""
        if not (self.setup.measurement or self.setup.profile):
            return self.result
        return Checker(self.request, self.setup.lookup).answer(self.request, with_reasons=False)

    def under(self, version: str) -> "Case":
        """After a change of version, a measured cache moves as the estimate does."""
        setup = replace(self.setup, request=replace(self.request, engine_version=version))
        if measurement := setup.measurement:
            then = Checker(setup.request, setup.lookup).answer(setup.request, with_reasons=False)
            size_bytes = measurement.kv_available_bytes + then.kv_available_bytes - self.predicted.kv_available_bytes
            settings = measurement.settings or self.request.settings  # it is no longer this very start's
            moved = replace(measurement, kv_available_bytes=max(0, size_bytes), settings=settings)
            setup = replace(setup, measurement=moved)
        return Case(setup, self.policy, self.offers)


def figures(result: CheckResult) -> dict[str, Any]:
    return {name: getattr(result, name) for name in _EVIDENCE}
