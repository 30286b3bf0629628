"""Remedies: changes that were checked again, and hold even at the low end of an estimated budget."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from kvdash_inference.advice import changes
from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.hardware_changes import larger_card, largest_card, more_devices
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.advice.situation import Change, Kind, Situation
from kvdash_inference.capacity.result import WARM_UP_CODE, CheckResult, Remedy
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import format_bytes

# These free device memory. That gives the cache more only where the cache takes what is left.
_FREEING: tuple[Kind, ...] = (changes.smaller_batches, changes.smaller_weights)
_SHORTENING: tuple[Kind, ...] = (changes.shorter_length, changes.attention_window)
_OTHER_HARDWARE: tuple[Kind, ...] = (more_devices, larger_card)
_MORE_ROOM: tuple[Kind, ...] = (changes.smaller_budget, changes.no_graphs, changes.smaller_batches)
_LACKS_ROOM = ("device_memory_in_use", "cache_exceeds_device")


def find_remedies(
    checker: Checker, request: CheckRequest, result: CheckResult, *, ran_out: bool = False
) -> tuple[Remedy, ...]:
    now = Situation(checker, request, result)
    if result.verdict == "fits":
        return tuple(_each(now, _MORE_ROOM)) if ran_out or may_run_out(result) else ()
    # No memory helps a length that the model does not have.
    if lowered := changes.model_limit(now):
        return _starting_with(lowered, now)
    if _lacks_room(result):
        remedies = _each(now, (changes.smaller_budget, changes.smaller_weights, *_OTHER_HARDWARE))
    else:
        remedies = _for_more_cache(now)
    if not remedies and (reset := changes.default_budget(now)):
        return _starting_with(reset, now)
    return tuple(remedies or _on_the_largest_cards(now))


def _for_more_cache(now: Situation) -> list[Remedy]:
    """Those that keep both the length and the hardware come first, and weight offload, the slowest, last."""
    batches = (changes.smaller_batches,) if now.result.engine == "vllm" else ()  # vLLM's windows and states follow them
    savings = (changes.fp8_cache, *(batches if now.has_given_cache else _FREEING))
    enlarged, remedies = [], []
    if not now.is_beyond_settings or now.result.host_weights_bytes:
        enlarged = _each(now, (changes.larger_budget,))
        remedies = enlarged + _each(now, savings) or list(_together(now, savings))
        remedies += _each(now, _SHORTENING)
    remedies += _each(now, (more_devices,) if enlarged and now.has_given_cache else _OTHER_HARDWARE)
    return remedies if now.has_given_cache else remedies + _each(now, (changes.weight_offload,))


def _on_the_largest_cards(now: Situation) -> Iterator[Remedy]:
    for moved in largest_card(now):
        result = now.checker.attempt(moved.request)
        if result and (remedy := _finished_by(more_devices, now, moved, Situation(now.checker, moved.request, result))):
            yield remedy


def _each(now: Situation, kinds: Iterable[Kind]) -> list[Remedy]:
    return [remedy for kind in kinds if (remedy := _first_that_holds(now, kind(now)))]


def holds(result: CheckResult) -> bool:
    return result.verdict == "fits" and result.assured_model_len >= result.asked_max_model_len


def _first_that_holds(now: Situation, candidates: Iterable[Change]) -> Remedy | None:
    for change in candidates:
        if (result := now.checker.attempt(change.request)) and _is_remedy(now, result):
            return _as_remedy(now, change, result)
    return None


def _is_remedy(now: Situation, result: CheckResult) -> bool:
    """A clamped start that is at risk in its warm-up may stay so, but no remedy may bring that risk."""
    return holds(result) and (not may_run_out(result) or (now.result.verdict == "clamped" and may_run_out(now.result)))


def _as_remedy(now: Situation, change: Change, result: CheckResult) -> Remedy:
    return Remedy(change.summary + ".", change.request.to_json(), _gain(now.result, result), change.cost)


def _together(start: Situation, kinds: Iterable[Kind]) -> Iterator[Remedy]:
    """Changes piled up until the asked length fits; failing that, where no length did, the length that they allow."""
    now, made = start, Change("", "", start.request)
    for kind in kinds:
        for change in kind(now):
            if (result := now.checker.attempt(change.request)) is None:
                continue
            step = _after(made, change), Situation(now.checker, change.request, result)
            if _is_remedy(start, result):
                yield _as_remedy(start, step[0], result)
                return
            if step[1].missing_bytes < now.missing_bytes:
                made, now = step
                break
        if now is not start and (remedy := _finished_by(changes.larger_budget, start, made, now)):
            yield remedy
            return
    if not start.result.assured_model_len and (remedy := _finished_by(changes.shorter_length, start, made, now)):
        yield remedy


def _finished_by(kind: Kind, start: Situation, made: Change, now: Situation) -> Remedy | None:
    return _first_that_holds(start, (_after(made, change) for change in kind(now)))


def _starting_with(first: Change, now: Situation) -> tuple[Remedy, ...]:
    """That change alone if it is enough, else the remedies of what it leads to."""
    try:
        result = now.checker.answer(first.request)
    except InputError:
        return ()
    if _is_remedy(now, result):
        return (_as_remedy(now, first, result),)
    # What fits, but not for certain, takes the remedies of a refusal.
    further = find_remedies(now.checker, first.request, result if holds(result) else replace(result, verdict="refused"))
    return tuple(
        replace(remedy, summary=f"{first.summary}; {_continued(remedy.summary)}", cost=f"{first.cost} {remedy.cost}")
        if _keeps(remedy, first, now.request)
        else remedy
        for remedy in further
    )


def _keeps(remedy: Remedy, first: Change, before: CheckRequest) -> bool:
    """Whether anything of the first change is left, which is not so where a length is lowered twice."""
    old, new = vars(before.settings), vars(first.request.settings)
    return any(remedy.request["settings"].get(name) == new[name] != old[name] for name in new)


def _after(first: Change, second: Change) -> Change:
    if not first.summary:
        return second
    return Change(f"{first.summary}; {_continued(second.summary)}", f"{first.cost} {second.cost}", second.request)


def _continued(summary: str) -> str:
    return summary[0].lower() + summary[1:]


def may_run_out(result: CheckResult) -> bool:
    return any(warning.code == WARM_UP_CODE for warning in result.warnings)


def _lacks_room(result: CheckResult) -> bool:
    return bool(result.warnings) and result.warnings[0].code in _LACKS_ROOM


def _gain(before: CheckResult, after: CheckResult) -> str:
    effects = [f"{after.asked_max_model_len:,} tokens fit, {after.max_concurrency:,.2f} requests at once"]
    if after.kv_available_bytes != before.kv_available_bytes:
        sizes = format_bytes(before.kv_available_bytes), format_bytes(after.kv_available_bytes)
        effects.append("the cache goes from {} to {}".format(*sizes))
    if after.kv_needed_bytes < before.kv_needed_bytes:
        sizes = format_bytes(after.kv_needed_bytes), format_bytes(before.kv_needed_bytes)
        effects.append("a request needs {} instead of {}".format(*sizes))
    return "; ".join(effects) + "."
