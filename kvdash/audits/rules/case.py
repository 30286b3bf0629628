"""One set-up under audit, and the checks that its rules share."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from kvdash.audits.rules.policy import Policy
from kvdash.audits.rules.target import AuditedSetup, Offers
from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.remedies import find_remedies
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.budget import Measured
from kvdash_inference.capacity.result import CheckResult, Remedy
from kvdash_inference.engines.kvdash.fit import fit

_CACHE_SETTINGS = dict.fromkeys(("max_model_len", "gpu_memory_utilization", "kv_cache_memory_bytes", "kv_cache_dtype"))
_EVIDENCE = ("verdict", "basis", "asked_max_model_len", "longest_model_len", "kv_needed_bytes", "kv_available_bytes")


class ProfiledChecker(Checker):
    """Uses what our engine measured, for every request that changes only the cache."""

    def __init__(self, setup: AuditedSetup, profile: Measured) -> None:
        super().__init__(setup.request, setup.lookup)
        self._profile, self._profiled = profile, setup.request.with_settings(**_CACHE_SETTINGS)

    def answer(self, request: CheckRequest, *, with_reasons: bool = True) -> CheckResult:
        if request.with_settings(**_CACHE_SETTINGS) != self._profiled:
            return super().answer(request, with_reasons=with_reasons)
        count = request.hardware.count
        return fit(self.shape, request.settings, self.device, count, [self._profile], with_reasons=with_reasons)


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
        """For a refusal or a clamp. One that shortens the context to less than the policy's is none."""
        least = self.policy.least_context or 0

        def is_too_short(remedy: Remedy) -> bool:
            length = remedy.request["settings"].get("max_model_len")
            return isinstance(length, int) and length < min(least, self.result.asked_max_model_len)

        return tuple(each for each in find_remedies(self.checker, self.request, self.result) if not is_too_short(each))

    @cached_property
    def predicted(self) -> CheckResult:
        """As if nothing had been measured."""
        if not (self.setup.measurement or self.setup.profile):
            return self.result
        return Checker(self.request, self.setup.lookup).answer(self.request, with_reasons=False)

    def under(self, version: str) -> "Case":
        """After a change of vLLM's version, a measured cache moves as the estimate does."""
        setup = replace(self.setup, request=replace(self.request, engine_version=version))
        if measurement := setup.measurement:
            then = Checker(setup.request, setup.lookup).answer(setup.request, with_reasons=False)
            size_bytes = measurement.kv_available_bytes + then.kv_available_bytes - self.predicted.kv_available_bytes
            setup = replace(setup, measurement=replace(measurement, kv_available_bytes=max(0, size_bytes)))
        return Case(setup, self.policy, self.offers)


def figures(result: CheckResult) -> dict[str, Any]:
    return {name: getattr(result, name) for name in _EVIDENCE}
