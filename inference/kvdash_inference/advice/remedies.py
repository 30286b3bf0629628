"""Remedies: changes that were checked again, and hold even at the low end of an estimated budget."""

from collections.abc import Iterable, Iterator

from kvdash_inference.advice import changes
from kvdash_inference.advice.changes import Change, Kind, Situation
from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.result import CheckResult, Remedy
from kvdash_inference.errors import InputError
from kvdash_inference.foreign.vllm.notices import WARM_UP_CODE
from kvdash_inference.hardware.units import format_bytes

_FOR_MORE_CACHE: tuple[Kind, ...] = (
    changes.larger_budget,
    changes.fp8_cache,
    changes.shorter_length,
    changes.attention_window,
    changes.smaller_batches,
    changes.smaller_weights,
    changes.more_devices,
    changes.larger_card,
    changes.weight_offload,
)
_FOR_MORE_ROOM: tuple[Kind, ...] = (changes.smaller_budget, changes.no_graphs, changes.smaller_batches)
# What to try in turn, each on top of the last, when not even a shorter length fits.
_TOGETHER: tuple[Kind, ...] = (
    changes.smaller_batches,
    changes.smaller_weights,
    changes.fp8_cache,
)
_ON_OTHER_HARDWARE: tuple[Kind, ...] = (changes.larger_card, changes.more_devices)
_LACKS_ROOM = ("device_memory_in_use", "cache_exceeds_device", WARM_UP_CODE)


def find_remedies(
    checker: Checker, request: CheckRequest, result: CheckResult, *, ran_out: bool = False
) -> tuple[Remedy, ...]:
    reason = result.warnings[0].code if result.warnings else None
    if result.verdict == "fits" and not (ran_out or may_run_out(result)):
        return ()
    now = Situation(checker, request, result)
    if reason == "length_over_model_limit":
        return _within_model_limit(now)
    if result.verdict == "fits":
        kinds = _FOR_MORE_ROOM
    elif reason in _LACKS_ROOM:
        kinds = (changes.smaller_budget, changes.smaller_weights, changes.more_devices, changes.larger_card)
    else:
        kinds = _FOR_MORE_CACHE
    remedies = [remedy for kind in kinds if (remedy := _first_that_holds(now, kind(now)))]
    if result.verdict == "refused" and not result.assured_model_len and kinds is _FOR_MORE_CACHE:
        alone = [remedy.request for remedy in remedies]
        remedies += [remedy for remedy in _together(now, _TOGETHER) if remedy.request not in alone]
    if result.verdict != "fits" and not remedies:
        remedies += _together(now, (*_TOGETHER, *_ON_OTHER_HARDWARE))
    return tuple(remedies)


def holds(result: CheckResult) -> bool:
    return result.verdict == "fits" and result.assured_model_len >= result.asked_max_model_len


def _first_that_holds(now: Situation, candidates: Iterable[Change]) -> Remedy | None:
    # A start that is at risk for another reason stays so, but no remedy may bring that risk.
    tolerates_risk = now.result.verdict != "fits" and may_run_out(now.result) and not _lacks_room(now.result)
    for change in candidates:
        result = _try(now.checker, change.request)
        if result and holds(result) and (tolerates_risk or not may_run_out(result)):
            return Remedy(change.summary + ".", change.request.to_json(), _gain(now.result, result), change.cost)
    return None


def _together(start: Situation, kinds: Iterable[Kind]) -> Iterator[Remedy]:
    """Changes piled up until the asked length fits, and on the way each pile with the length that it allows."""
    now, made = start, Change("", "", start.request)
    for kind in kinds:
        candidates = [_after(made, change) for change in kind(now)]
        if remedy := _first_that_holds(start, candidates):
            yield remedy
            return
        if candidates and (result := _try(now.checker, candidates[-1].request)):
            made = candidates[-1]
            now = Situation(now.checker, made.request, result)
            if remedy := _first_that_holds(start, [_after(made, change) for change in changes.shorter_length(now)]):
                yield remedy


def _within_model_limit(now: Situation) -> tuple[Remedy, ...]:
    """No memory helps a length that the model does not have, so every remedy starts from the model's own limit."""
    request = now.request.with_settings(max_model_len=None)
    limit = now.checker.answer(request).asked_max_model_len
    request = request.with_settings(max_model_len=limit)
    summary, cost = (
        f"Lower max_model_len to the model's limit, {limit:,}",
        f"Requests over {limit:,} tokens are refused.",
    )
    if remedy := _first_that_holds(now, [Change(summary, cost, request)]):
        return (remedy,)
    return tuple(
        remedy
        if remedy.request["settings"]["max_model_len"] != limit
        else Remedy(f"{summary}; {_continued(remedy.summary)}", remedy.request, remedy.gain, f"{cost} {remedy.cost}")
        for remedy in find_remedies(now.checker, request, now.checker.answer(request))
    )


def _after(first: Change, second: Change) -> Change:
    if not first.summary:
        return second
    return Change(f"{first.summary}; {_continued(second.summary)}", f"{first.cost} {second.cost}", second.request)


def _continued(summary: str) -> str:
    return summary[0].lower() + summary[1:]


def _try(checker: Checker, request: CheckRequest) -> CheckResult | None:
    try:
        return checker.answer(request)
    except InputError:
        return None  # a change that the engine would reject is no remedy


def may_run_out(result: CheckResult) -> bool:
    return any(warning.code == WARM_UP_CODE for warning in result.warnings)


def _lacks_room(result: CheckResult) -> bool:
    return result.warnings[0].code in _LACKS_ROOM


def _gain(before: CheckResult, after: CheckResult) -> str:
    effects = [f"{after.asked_max_model_len:,} tokens fit, {after.max_concurrency:,.2f} requests at once"]
    if after.kv_available_bytes != before.kv_available_bytes:
        sizes = format_bytes(before.kv_available_bytes), format_bytes(after.kv_available_bytes)
        effects.append("the cache goes from {} to {}".format(*sizes))
    if after.kv_needed_bytes < before.kv_needed_bytes:
        sizes = format_bytes(after.kv_needed_bytes), format_bytes(before.kv_needed_bytes)
        effects.append("a request needs {} instead of {}".format(*sizes))
    return "; ".join(effects) + "."
