"""A check that wants a remedy, and a change to it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.dtypes import DTYPE_BYTES
from kvdash_inference.capacity.result import CheckResult


@dataclass(frozen=True)
class Situation:
    checker: Checker
    request: CheckRequest
    result: CheckResult

    @cached_property
    def missing_bytes(self) -> int:
        """What the cache lacks at the low end of its range; more where the weights alone overrun the budget."""
        result, memory = self.result, self.result.memory
        low_bytes = result.kv_available_range_bytes[0]
        if low_bytes <= 0 and not self.has_given_cache:
            budget_bytes = int(memory.device_bytes * result.settings["gpu_memory_utilization"])
            low_bytes = min(0, budget_bytes - (memory.used_bytes - memory.cache_bytes))
        return result.kv_needed_bytes - low_bytes

    @property
    def is_beyond_settings(self) -> bool:
        """Whether the weights alone overflow the device, even at the fewest bytes that a setting can bring them to."""
        is_quantised = self.checker.shape.quantization or self.request.settings.quantization
        shrinkage = DTYPE_BYTES[self.result.dtype] // (2 if is_quantised else 1)
        return self.result.weights_bytes // shrinkage > self.result.memory.device_bytes

    @property
    def has_given_cache(self) -> bool:
        """Then memory that a change frees does not reach the cache."""
        return bool(self.request.settings.kv_cache_memory_bytes)

    @property
    def utilization_percent(self) -> float:
        return round(self.result.settings["gpu_memory_utilization"] * 100, 6)


@dataclass(frozen=True)
class Change:
    summary: str
    cost: str
    request: CheckRequest


Kind = Callable[[Situation], Iterator[Change]]
