"""How many users a set-up holds, and how long their contexts may be. Both at the low end of the budget's range."""

from dataclasses import dataclass

from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.remedies import holds, may_run_out
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.result import CheckResult

# Engines set memory aside by `max_num_seqs` and admit no more than it, so it follows the users. Below the fewest, a
# lower limit frees next to nothing; above the usual, it is worth its logits only if the cache holds that many.
_FEWEST_SEQUENCES, _USUAL_SEQUENCES, _MOST_SEQUENCES = 16, 256, 1024


@dataclass(frozen=True)
class Replica:
    request: CheckRequest
    result: CheckResult
    users: int
    """Whole contexts that the cache holds. `max_num_seqs` may admit fewer."""

    @property
    def running_users(self) -> int:
        return min(self.users, self.result.settings["max_num_seqs"])


def size_replica(checker: Checker, request: CheckRequest, users: int) -> Replica | None:
    """None unless a request of the asked length is sure to run. Chooses `max_num_seqs` if that was left out."""
    if request.settings.max_num_seqs:
        return _replica(request, checker.attempt(request))
    wanted = min(max(_FEWEST_SEQUENCES, users), request.settings.max_num_batched_tokens or _MOST_SEQUENCES)
    wanted = min(wanted, _MOST_SEQUENCES)
    request = request.with_settings(max_num_seqs=min(wanted, _USUAL_SEQUENCES))
    if (result := checker.attempt(request)) is None:
        return None
    replica, held = _replica(request, result), _whole_contexts(result)
    # Where the cache holds requests and the start is still refused, vLLM wants a block of state for each sequence.
    worth_another = held and (replica is None or min(held, wanted) > _USUAL_SEQUENCES)
    if not worth_another:
        return replica
    request = request.with_settings(max_num_seqs=min(held, wanted))
    return _replica(request, checker.attempt(request)) or replica


def _replica(request: CheckRequest, result: CheckResult | None) -> Replica | None:
    if result is None or not holds(result) or may_run_out(result):
        return None
    return Replica(request, result, max(1, _whole_contexts(result)))


def context_by_users(checker: Checker, replica: Replica, replicas: int) -> list[tuple[int, int]]:
    """Points of (users, longest context), for up to as many users as the replicas admit."""
    result, most = replica.result, replica.result.settings["max_num_seqs"]
    counts = {2**power for power in range(most.bit_length())} | {replica.running_users, most}
    points = []
    for users in sorted(counts):
        # Each user's share is checked as a pool of its own, so it gets a null block of its own.
        share = replica.request.with_settings(
            max_model_len="auto",
            kv_cache_memory_bytes=max(1, _assured_bytes(result) // users + _block_bytes(result)),
            max_num_batched_tokens=result.settings["max_num_batched_tokens"] if _is_chunked(result) else None,
        )
        if tokens := checker.answer(share, with_reasons=False).longest_model_len:
            # A prompt that goes through in one step needs activations for all of it, and those were sized already.
            longest = tokens if _is_chunked(result) else min(tokens, result.asked_max_model_len)
            points.append((users * replicas, longest))
    return points


def _is_chunked(result: CheckResult) -> bool:
    return result.settings["enable_chunked_prefill"]


def _whole_contexts(result: CheckResult) -> int:
    return _assured_bytes(result) // result.kv_needed_bytes


def _assured_bytes(result: CheckResult) -> int:
    return max(0, result.kv_available_range_bytes[0] - _block_bytes(result))


def _block_bytes(result: CheckResult) -> int:
    return result.kv_available_bytes // max(1, result.num_blocks)
