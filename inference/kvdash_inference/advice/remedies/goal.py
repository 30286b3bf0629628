"""What a remedy must achieve."""

from dataclasses import dataclass

from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.result import CheckResult


@dataclass(frozen=True)
class Goal:
    """By default, that the engine is sure to start with the length that the remedy asks for."""

    context: int = 0
    """The fewest tokens that a remedy may grant, at which users are counted too. 0 for any."""
    users: int = 1
    """Who run at once, on all replicas together."""
    requests: float = 1
    """How many the caches hold, where that is to be more than the users."""
    reserve_bytes: int = 0
    """What an estimated cache must have to spare."""

    @property
    def is_for_many(self) -> bool:
        return self.users > 1 or self.requests > 1

    def counted(self, checker: Checker, request: CheckRequest, result: CheckResult) -> CheckResult:
        """`result` for requests of the goal's context."""
        if self.context and self.is_for_many:
            return checker.for_length(request, result, self.context)
        return result

    def is_met(self, checker: Checker, request: CheckRequest, result: CheckResult) -> bool:
        if not result.is_assured or result.asked_max_model_len < self.context:
            return False
        if not (self.is_for_many or self.reserve_bytes):
            return True
        counted = self.counted(checker, request, result)
        held = counted.held_requests
        if result.basis == "estimated":
            held *= 1 - self.reserve_bytes / result.kv_available_range_bytes[0]
        return counted.running_users >= self.users and held >= max(self.requests, self.users)
