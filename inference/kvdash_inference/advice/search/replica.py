"""One replica of a set-up: its checker, and the `max_num_seqs` that suits its users."""

from collections.abc import Callable, Iterable

from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.capacity.rounding import ceil_div

# Engines set memory aside by `max_num_seqs` and admit no more than it, so it follows the users.
# Below the fewest, a lower limit frees next to nothing; above the usual, it is worth its logits
# only if the cache holds that many.
_FEWEST_SEQUENCES, USUAL_SEQUENCES, MOST_SEQUENCES = 16, 256, 1024
# SGLang's default leaves a third of a small card free. Other engines' are as high as these.
LARGER_SHARES = (0.9, 0.85, 0.8)

Checked = tuple[CheckRequest, CheckResult]


def with_measurements(
    checker: Checker, probe: CheckRequest, splits: Iterable[Parallelism]
) -> Callable[[CheckRequest], Checker]:
    """The checker for each card and split, which uses a saved measurement as a check would."""
    saved = checker.lookup.measurements(probe, splits)

    def checker_for(request: CheckRequest) -> Checker:
        measurement = saved.get((request.hardware.gpu, request.parallelism)) if saved else None
        return Checker(request, checker.lookup, measurement) if measurement else checker

    return checker_for


def size_replica(checker: Checker, request: CheckRequest, users: int) -> Checked | None:
    """None unless the asked length is sure to run. Chooses `max_num_seqs` if it was left out.

    Where the engine's default share of the card is too small for that, it tries larger ones.
    """
    if (checked := _with_sequences(checker, request, users)) or request.settings.gpu_memory_utilization:
        return checked
    default = checker.attempt(request)
    shares = (share for share in LARGER_SHARES if default and _is_worth_trying(share, default))
    raised = (request.with_settings(gpu_memory_utilization=share) for share in shares)
    return next(filter(None, (_with_sequences(checker, each, users) for each in raised)), None)


def _is_worth_trying(share: float, default: CheckResult) -> bool:
    needed_bytes = default.weights_bytes + default.kv_needed_bytes
    return share > default.settings["gpu_memory_utilization"] and share * default.memory.device_bytes > needed_bytes


def _with_sequences(checker: Checker, request: CheckRequest, users: int) -> Checked | None:
    if request.settings.max_num_seqs:
        return _if_safe(request, checker.attempt(request))
    most = min(request.settings.max_num_batched_tokens or MOST_SEQUENCES, MOST_SEQUENCES)
    # Attention groups have a cache each, and share the sequences out evenly.
    copies, groups = request.parallelism.data, request.parallelism.attention_data
    wanted = min(max(_FEWEST_SEQUENCES, groups * ceil_div(users, copies * groups)), most)
    request = request.with_settings(max_num_seqs=min(wanted, USUAL_SEQUENCES))
    if (result := checker.attempt(request)) is None:
        return None
    checked, sequences = _if_safe(request, result), min(groups * int(result.assured_concurrency), wanted)
    # If the cache holds requests and the start is still refused, each sequence costs memory.
    if not sequences or (checked and sequences <= USUAL_SEQUENCES):
        return checked
    request = request.with_settings(max_num_seqs=sequences)
    return _if_safe(request, checker.attempt(request)) or checked


def _if_safe(request: CheckRequest, result: CheckResult | None) -> Checked | None:
    return (request, result) if result and result.is_assured and not result.may_run_out else None
