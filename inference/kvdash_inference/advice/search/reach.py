"""How many users a set-up holds, and how long their contexts may be. Both at the low end of the budget's range."""

from dataclasses import dataclass

from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.remedies import holds, may_run_out
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.foreign.vllm.notices import TOO_FEW_BLOCKS_CODE

MOST_SEQUENCES = 1024
# Below this a lower limit frees next to nothing, and would queue short requests that the cache has room for.
_FEWEST_SEQUENCES = 16


@dataclass(frozen=True)
class Replica:
    request: CheckRequest
    result: CheckResult
    users: int
    """Whole contexts that the cache holds. `max_num_seqs` may admit fewer."""

    @property
    def running_users(self) -> int:
        return min(self.users, self.result.settings["max_num_seqs"])


def sequences_for(users: int, settings: Settings) -> int:
    """Engines set memory aside by `max_num_seqs` and admit no more than it, so it follows the users."""
    most = min(MOST_SEQUENCES, settings.max_num_batched_tokens or MOST_SEQUENCES)
    return settings.max_num_seqs or min(most, max(_FEWEST_SEQUENCES, users))


def size_replica(checker: Checker, request: CheckRequest, *, may_lower_sequences: bool = True) -> Replica | None:
    """None unless a request of the asked length is sure to run."""
    result = checker.answer(request)
    if may_lower_sequences and any(warning.code == TOO_FEW_BLOCKS_CODE for warning in result.warnings):
        request = request.with_settings(max_num_seqs=max(1, _whole_contexts(result)))
        result = checker.answer(request)
    if not holds(result) or may_run_out(result):
        return None
    return Replica(request, result, max(1, _whole_contexts(result)))


def context_by_users(checker: Checker, replica: Replica, replicas: int) -> list[tuple[int, int]]:
    """Points of (users, longest context), for up to as many users as the replicas admit."""
    result, most = replica.result, replica.result.settings["max_num_seqs"]
    counts = {round(2 ** (half_power / 2)) for half_power in range(2 * most.bit_length())} | {replica.running_users}
    points = []
    for users in sorted(count for count in counts | {most} if count <= most):
        # Each user's share is checked as a pool of its own, so it gets a null block of its own.
        share_bytes = _assured_bytes(result) // users + _block_bytes(result)
        share = replica.request.with_settings(
            max_model_len="auto",
            kv_cache_memory_bytes=max(1, share_bytes),
            max_num_batched_tokens=result.settings["max_num_batched_tokens"] if _is_chunked(result) else None,
        )
        if tokens := checker.answer(share).longest_model_len:
            # A prompt that goes through in one step needs activations for all of it, and those were sized already.
            points.append(
                (users * replicas, tokens if _is_chunked(result) else min(tokens, result.asked_max_model_len))
            )
    return points


def _is_chunked(result: CheckResult) -> bool:
    return result.settings["enable_chunked_prefill"]


def _whole_contexts(result: CheckResult) -> int:
    return _assured_bytes(result) // result.kv_needed_bytes


def _assured_bytes(result: CheckResult) -> int:
    return max(0, result.kv_available_range_bytes[0] - _block_bytes(result))


def _block_bytes(result: CheckResult) -> int:
    return result.kv_available_bytes // max(1, result.num_blocks)
