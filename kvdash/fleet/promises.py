"""What a check promises, what an engine did when held to it, and where the two differ."""

from dataclasses import dataclass

from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.speed.calibration import Observation


@dataclass(frozen=True)
class Promise:
    length_tokens: int
    requests: int
    """Of that length, at once on one replica."""

    @classmethod
    def of(cls, result: CheckResult) -> "Promise":
        return cls(result.max_model_len or 0, result.running_users // result.replicas)


@dataclass(frozen=True)
class Outcome:
    longest_completed_tokens: int
    longest_s: float
    one_more_was_refused: bool
    requests_sent: int
    requests_completed: int
    most_decoding_at_once: int
    together_s: float
    preemptions: int
    errors: list[str]
    observations: tuple[Observation, ...] = ()
    """The latencies of the longest request, and of those that were sent together."""


def shortfalls(promised: Promise, granted: Promise, outcome: Outcome) -> list[str]:
    """`granted` is what the engine's own measurement allows."""
    faults = []
    if granted.length_tokens < promised.length_tokens:
        promise = f"{promised.length_tokens:,} tokens were promised"
        faults.append(f"{promise}, and the engine granted {granted.length_tokens:,}.")
    if granted.requests < promised.requests:
        promise = f"{promised.requests:,} requests at once were promised"
        faults.append(f"{promise}, and the engine has room for {granted.requests:,}.")
    if outcome.longest_completed_tokens < granted.length_tokens:
        faults.append(f"The request of {granted.length_tokens:,} tokens did not complete.")
    if not outcome.one_more_was_refused:
        faults.append("A request of one token more than was granted was not refused.")
    if outcome.requests_completed < outcome.requests_sent:
        completed, sent = outcome.requests_completed, outcome.requests_sent
        faults.append(f"Only {completed:,} of {sent:,} requests completed.")
    if outcome.preemptions:
        faults.append(f"Requests were preempted {outcome.preemptions:,} times.")
    return faults + outcome.errors
