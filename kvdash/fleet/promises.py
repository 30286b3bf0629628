"""What a check promises, what an engine did when held to it, and where the two differ."""

from dataclasses import dataclass

from kvdash_inference.capacity.result import CheckResult


@dataclass(frozen=True)
class Promise:
    length_tokens: int
    requests: int
    """Of that length, at once."""

    @classmethod
    def of(cls, result: CheckResult) -> "Promise":
        return cls(result.max_model_len or 0, result.running_users)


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


def shortfalls(promised: Promise, granted: Promise, found: Outcome) -> list[str]:
    """`granted` is what the engine's own measurement allows."""
    tokens, requests = promised.length_tokens, promised.requests
    faults = {
        f"{tokens:,} tokens were promised, and the engine granted {granted.length_tokens:,}.": (
            granted.length_tokens < tokens
        ),
        f"{requests:,} requests at once were promised, and the engine has room for {granted.requests:,}.": (
            granted.requests < requests
        ),
        f"The request of {granted.length_tokens:,} tokens did not complete.": (
            found.longest_completed_tokens < granted.length_tokens
        ),
        "A request of one token more than was granted was not refused.": not found.one_more_was_refused,
        f"Only {found.requests_completed:,} of {found.requests_sent:,} requests completed.": (
            found.requests_completed < found.requests_sent
        ),
        f"Requests were preempted {found.preemptions:,} times.": found.preemptions > 0,
    }
    return [fault for fault, holds in faults.items() if holds] + found.errors
