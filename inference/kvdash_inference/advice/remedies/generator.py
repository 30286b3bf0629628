"""Which kinds of change are tried for which trouble, and how they are combined."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.remedies import feature_changes as features
from kvdash_inference.advice.remedies import setting_changes as changes
from kvdash_inference.advice.remedies.goal import Goal
from kvdash_inference.advice.remedies.hardware_changes import larger_card, largest_card, more_devices, other_split
from kvdash_inference.advice.remedies.objections import without_objection
from kvdash_inference.advice.remedies.situation import Change, Kind, Situation
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.result import FEW_BLOCKS_CODE, CheckResult, Remedy
from kvdash_inference.errors import InputError

_SHORTENING: tuple[Kind, ...] = (changes.shorter_length, changes.attention_window)
_OTHER_HARDWARE: tuple[Kind, ...] = (more_devices, larger_card)
_LESS_SERVICE: tuple[Kind, ...] = (features.fewer_adapters, features.no_speculation, features.text_only)
_MORE_ROOM: tuple[Kind, ...] = (changes.smaller_budget, changes.no_graphs, changes.smaller_batches)
_LACKS_ROOM = ("device_memory_in_use", "cache_exceeds_device")
_TO_START = Goal()


def find_remedies(
    checker: Checker, request: CheckRequest, result: CheckResult, goal: Goal = _TO_START
) -> tuple[Remedy, ...]:
    """The mildest change of each kind that reaches the goal."""
    found = _find(Situation(checker, request, result, goal))
    return tuple(replace(each, summary=request.syntax.in_own_terms(each.summary)) for each in found)


def _find(now: Situation) -> tuple[Remedy, ...]:
    result, goal = now.result, now.goal
    if result.objection:
        return next((found for change in without_objection(now) if (found := _starting_with(change, now))), ())
    if result.obstacle:
        return ()
    if raised := changes.raised_limits(now):
        return _starting_with(raised, now)
    if result.verdict == "fits" and not goal.is_for_many:
        return tuple(_each(now, _MORE_ROOM)) if result.may_run_out else ()
    return _for_shortfall(now)


def _for_shortfall(now: Situation) -> tuple[Remedy, ...]:
    # No memory helps a length that the model does not have.
    if lowered := changes.model_limit(now):
        return _starting_with(lowered, now)
    reason = now.result.warnings[0].code if now.result.warnings else None
    if reason in _LACKS_ROOM:
        remedies = _each(now, (changes.smaller_budget, changes.smaller_weights, *_OTHER_HARDWARE))
    elif reason == FEW_BLOCKS_CODE and (fewer := _each(now, (changes.fewer_sequences,))):
        remedies = fewer + _each(now, (changes.larger_budget, *_OTHER_HARDWARE))
    else:
        remedies = _for_more_cache(now)
    if not remedies and (reset := changes.default_budget(now)):
        return _starting_with(reset, now)
    return tuple(remedies or _on_the_largest_cards(now))


def _for_more_cache(now: Situation) -> list[Remedy]:
    """Those that keep the length and the hardware come first, and slow weight offload last."""
    savings: list[Kind] = [features.engine_flags, features.windows_kept, changes.fp8_cache]
    # Smaller batches and weight offload slow a server down, which no busy one wants.
    may_slow_down = not now.goal.is_for_many
    if may_slow_down:
        savings.append(changes.smaller_batches)
    # Freed memory reaches the cache only where that takes what is left.
    if not now.has_given_cache:
        savings.append(changes.smaller_weights)
    enlarged, remedies = [], []
    if not now.is_beyond_settings or now.result.host_weights_bytes:
        enlarged = _each(now, (changes.larger_budget,))
        remedies = enlarged + _each(now, (*savings, *_LESS_SERVICE)) or _together(
            now, [features.fewer_adapters, *savings]
        )
        remedies += _each(now, _SHORTENING)
    remedies += _each(now, (other_split,))
    remedies += _each(now, (more_devices,) if enlarged and now.has_given_cache else _OTHER_HARDWARE)
    if may_slow_down and not now.has_given_cache:
        remedies += _each(now, (changes.weight_offload,))
    return remedies


def _on_the_largest_cards(now: Situation) -> Iterator[Remedy]:
    for moved in largest_card(now):
        if result := now.checker.attempt(moved.request):
            yield from _finished_by(more_devices, now, moved, now.after(moved.request, result))


def _each(now: Situation, kinds: Iterable[Kind]) -> list[Remedy]:
    return [remedy for kind in kinds for remedy in _first_remedy(now, kind(now))]


def _first_remedy(now: Situation, candidates: Iterable[Change]) -> list[Remedy]:
    for change in candidates:
        if remedy := now.remedy(change):
            return [remedy]
    return []


def _together(start: Situation, kinds: Iterable[Kind]) -> list[Remedy]:
    """Changes added up until the goal is reached, or else until some length fits."""
    now, made = start, Change("", "", start.request)
    for kind in kinds:
        for change in kind(now):
            if (result := now.checker.attempt(change.request)) is None:
                continue
            if remedy := start.remedy(made.then(change), result):
                return [remedy]
            if (changed := now.after(change.request, result)).missing_bytes < now.missing_bytes:
                now, made = changed, made.then(change)
                break
        if now is not start and (finished := _finished_by(changes.larger_budget, start, made, now)):
            return finished
    if start.result.assured_model_len:
        return []
    return _finished_by(changes.shorter_length, start, made, now)


def _finished_by(kind: Kind, start: Situation, made: Change, now: Situation) -> list[Remedy]:
    return _first_remedy(start, map(made.then, kind(now)))


def _starting_with(first: Change, now: Situation) -> tuple[Remedy, ...]:
    """That change alone if it is enough, else the remedies of what it leads to."""
    try:
        result = now.checker.answer(first.request)
    except InputError:
        return ()
    if remedy := now.remedy(first, result):
        return (remedy,)
    if result.obstacle:
        return ()
    changed = now.after(first.request, result)
    is_only_at_risk = now.goal.is_met(now.checker, first.request, result)
    further = _each(changed, _MORE_ROOM) if is_only_at_risk else _for_shortfall(changed)
    return tuple(_following(first, remedy, now.request) for remedy in further)


def _following(first: Change, remedy: Remedy, before: CheckRequest) -> Remedy:
    """The first change is named only if any of it is left: a length may be lowered twice."""
    old, new, last = vars(before.settings), vars(first.request.settings), remedy.request["settings"]
    is_setting = replace(first.request, settings=before.settings) == before
    if is_setting and not any(last.get(name) == new[name] != old[name] for name in new):
        return remedy
    summary, cost = first.words_before(remedy.summary, remedy.cost)
    return replace(remedy, summary=summary, cost=cost)
