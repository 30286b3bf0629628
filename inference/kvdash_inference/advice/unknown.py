"""Whether what a check does not count could change its verdict."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import inf

from kvdash_inference.capacity.result import CheckResult, Notice, Uncounted
from kvdash_inference.hardware.units import format_bytes

Refit = Callable[[float], CheckResult]
"""The same check with so many bytes more in use beside the cache, or fewer if negative."""

_WAY_OUT = "To settle it, start the server once and give its log to kvdash doctor."


def weigh_uncounted(result: CheckResult, refit: Refit) -> CheckResult:
    """`unknown` if the verdict could turn; else the same verdict, with room left for the worst."""
    uncounted = result.uncounted
    deciding = [each for each in uncounted if _could_turn(result, [each], refit)]
    if not deciding and len(uncounted) > 1 and _could_turn(result, uncounted, refit):
        deciding = [each for each in uncounted if _push(result, [each])]
    deciding.sort(key=lambda each: not each.is_unbounded)
    notes = [_note(result, each) for each in uncounted if each not in deciding]
    weighed = _at_worst(result, refit)
    if not deciding:
        return replace(weighed, warnings=(*result.warnings, *notes))
    # What would refuse it otherwise is still worth knowing, but is no longer the reason.
    others = (replace(each, level="warning") if each.level == "error" else each for each in result.warnings)
    warnings = (*_reasons(result, deciding), *others, *notes)
    return replace(weighed, verdict="unknown", max_model_len=None, warnings=warnings)


def _could_turn(result: CheckResult, uncounted: Sequence[Uncounted], refit: Refit) -> bool:
    push_bytes = _push(result, uncounted)
    if push_bytes == inf or any(each.changes_need for each in uncounted):
        return True
    return bool(push_bytes) and refit(push_bytes).verdict != result.verdict


def _push(result: CheckResult, uncounted: Sequence[Uncounted]) -> float:
    """The most memory that they move against the verdict."""
    if result.verdict == "refused":
        return -sum(each.frees_bytes for each in uncounted)
    return sum(each.takes_bytes for each in uncounted)


def _at_worst(result: CheckResult, refit: Refit) -> CheckResult:
    """With the low end of the range, at which users and remedies are counted, moved down."""
    if any(each.is_unbounded for each in result.uncounted):
        return replace(result, assured_model_len=0, assured_concurrency=0)
    if not (takes_bytes := sum(each.takes_bytes for each in result.uncounted)):
        return result
    worst = refit(takes_bytes)
    low_bytes, high_bytes = result.kv_available_range_bytes
    low_bytes = min(low_bytes, worst.kv_available_range_bytes[0])
    return replace(
        result,
        kv_available_range_bytes=(low_bytes, high_bytes),
        assured_model_len=min(result.assured_model_len, worst.assured_model_len),
        assured_concurrency=min(result.assured_concurrency, worst.assured_concurrency),
    )


def _reasons(result: CheckResult, deciding: Sequence[Uncounted]) -> Iterator[Notice]:
    asked = f"{result.asked_max_model_len:,} tokens"
    outcome = {"fits": "would fit", "clamped": "would be clamped"}.get(result.verdict, "would be refused")
    for each in deciding:
        headline = f"{each.cause}, which could change the verdict."
        moved_bytes = _push(result, [each])
        size = ""
        if not each.changes_need and abs(moved_bytes) < inf:
            size = f" It may {'take' if moved_bytes > 0 else 'free'} up to {format_bytes(int(abs(moved_bytes)))}."
        without = f"The figures leave it out, and by them {asked} {outcome}."
        yield Notice(each.code, f"{headline}{size} {without} {_WAY_OUT}", "unknown", headline)


def _note(result: CheckResult, uncounted: Uncounted) -> Notice:
    if result.verdict == "refused":
        effect = "It cannot free enough to matter" if uncounted.frees_bytes else "It can only take memory"
        remedies = " No remedy can be checked while it is there." * uncounted.is_unbounded
        message = f"{effect}, so the refusal stands.{remedies}"
    elif uncounted.takes_bytes:
        size = format_bytes(int(uncounted.takes_bytes))
        message = f"The verdict holds even with {size} set aside for it, and users are counted so."
    else:
        message = "It can only free memory, so the verdict holds."
    return Notice(uncounted.code, f"{uncounted.cause}. {message}", "note")
