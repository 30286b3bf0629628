"""A check that wants a remedy, and a change to it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import ceil

from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.remedies.edits import Edit
from kvdash_inference.advice.remedies.goal import Goal
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.dtypes import DTYPE_BYTES
from kvdash_inference.capacity.result import CheckResult, Remedy
from kvdash_inference.capacity.rounding import ceil_div
from kvdash_inference.capacity.settings import given_cache
from kvdash_inference.hardware.units import format_bytes


@dataclass(frozen=True)
class Situation:
    checker: Checker
    request: CheckRequest
    result: CheckResult
    goal: Goal

    def after(self, request: CheckRequest, result: CheckResult) -> "Situation":
        return Situation(self.checker, request, result, self.goal)

    def change(self, edit: Edit) -> "Change":
        return Change(edit.summary, edit.cost, self.request.with_settings(**edit.settings))

    def remedy(self, change: "Change", result: CheckResult | None = None) -> Remedy | None:
        """The change as a remedy, if it reaches the goal. Pass `result` if it is known already."""
        result = result or self.checker.attempt(change.request)
        if result is None or not self.goal.is_met(self.checker, change.request, result):
            return None
        # A clamped start that is at risk in its warm-up may stay so. No remedy may add to that risk.
        was_at_risk = self.result.verdict == "clamped" and self.result.may_run_out
        if result.may_run_out and not (was_at_risk and result.budget_bytes <= self.result.budget_bytes):
            return None
        gain = self._gain(change.request, result)
        return Remedy(f"{change.summary}.", change.request.to_json(), gain, change.cost)

    @cached_property
    def needed_bytes(self) -> int:
        """What each cache needs for the goal."""
        goal, caches = self.goal, self.result.caches
        if not goal.is_for_many:
            return self.result.kv_needed_bytes
        each_bytes = goal.counted(self.checker, self.request, self.result).kv_needed_bytes
        requests = max(goal.requests / caches, ceil_div(goal.users, caches))
        # Concurrency is counted in hundredths, rounded down.
        return max(self.result.kv_needed_bytes, ceil(each_bytes * (requests + 0.01)))

    @cached_property
    def missing_bytes(self) -> int:
        """What the cache lacks at its low end; more where the weights alone overrun the budget."""
        low_bytes = self.result.kv_available_range_bytes[0]
        if low_bytes <= 0 and not self.has_given_cache:
            low_bytes = min(0, self.result.budget_bytes - self.result.memory.beside_cache_bytes)
        return self.needed_bytes - low_bytes

    @property
    def is_beyond_settings(self) -> bool:
        """Whether the weights overflow the device, even as small as a setting can make them."""
        shrinkage = DTYPE_BYTES[self.result.dtype] // (2 if self.is_quantised else 1)
        return self.result.weights_bytes // shrinkage > self.result.memory.device_bytes

    @property
    def is_quantised(self) -> bool:
        return bool(self.checker.shape.quantization or self.request.settings.quantization)

    @property
    def has_given_cache(self) -> bool:
        """Then memory that a change frees does not reach the cache."""
        return given_cache(vars(self.request.settings)) is not None

    @property
    def utilization_percent(self) -> float:
        return round(self.result.settings["gpu_memory_utilization"] * 100, 6)

    def _gain(self, request: CheckRequest, after: CheckResult) -> str:
        before, counted = self.result, self.goal.counted(self.checker, request, after)
        users = f"{counted.users:,} user{'s' * (counted.users != 1)}"
        effects = [f"{counted.asked_max_model_len:,} tokens fit, for {users}"]
        if after.kv_available_bytes != before.kv_available_bytes:
            old, new = (format_bytes(each.kv_available_bytes) for each in (before, after))
            effects.append(f"the cache goes from {old} to {new}")
        if after.kv_needed_bytes < before.kv_needed_bytes:
            old, new = format_bytes(before.kv_needed_bytes), format_bytes(after.kv_needed_bytes)
            effects.append(f"a request needs {new} instead of {old}")
        return "; ".join(effects) + "."


@dataclass(frozen=True)
class Change:
    summary: str
    cost: str
    request: CheckRequest

    def then(self, second: "Change") -> "Change":
        if not self.summary:
            return second
        return Change(*self.words_before(second.summary, second.cost), second.request)

    def words_before(self, summary: str, cost: str) -> tuple[str, str]:
        return f"{self.summary}; {summary[0].lower()}{summary[1:]}", f"{self.cost} {cost}".strip()


Kind = Callable[[Situation], Iterator[Change]]
