"""Servers on one card: each must start on what the others leave, in whatever order they start."""

from collections.abc import Mapping
from dataclasses import replace

from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.diff.checked import CheckedServer, ServerCheck
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.result import CheckResult, Notice
from kvdash_inference.hardware.units import MIB, format_bytes

SHARED_CODE = "card_shared"
CONTEXT_BYTES = 512 * MIB
"""What each process holds for CUDA, outside its engine's budget."""
_STARTS = ("fits", "clamped")


def with_companions(check: ServerCheck, checks: Mapping[str, ServerCheck]) -> ServerCheck:
    if not (isinstance(check, CheckedServer) and check.server.sharing and check.result.starts):
        return check
    names = companions(check, checks)
    shares = f"{'may share' if check.server.is_time_sliced else 'shares'} a card with {_listed(check, names)}"
    known = {name: each.alone for name in names if isinstance(each := checks[name], CheckedServer)}
    taken_bytes = _taken_bytes(check, known)
    result = _beside(check, check.request, taken_bytes)
    if not result.starts:
        headline = f"It {shares}, and {format_bytes(taken_bytes)} of the card would be taken."
        notice = Notice(SHARED_CODE, f"{headline} Whichever starts later fails.", "error", headline)
        result = result.refused_for(notice)
        if check.server.is_time_sliced:
            result = replace(
                result, verdict="unknown", warnings=(replace(notice, level="unknown"), *result.warnings[1:])
            )
    elif unknown := [name for name in names if checks[name].verdict == "unknown"]:
        notice = Notice(SHARED_CODE, f"It {shares}, and what {unknown[0]} takes is not known.", "unknown")
        result = replace(check.result.refused_for(notice), verdict="unknown")
    else:
        notice = Notice(SHARED_CODE, f"It {shares}, and was checked beside them.", "note")
        result = replace(check.result, warnings=(*check.result.warnings, notice))
    return replace(check, result=result)


def companions(check: ServerCheck, checks: Mapping[str, ServerCheck]) -> list[str]:
    return list(dict.fromkeys(name for card in check.server.sharing for name in card if name in checks))


def leaves_room(check: CheckedServer, checks: Mapping[str, ServerCheck]) -> bool:
    """Whether it starts beside the others on its cards, and they beside it."""
    revised = {**checks, check.server.name: check}
    members = (revised[name] for name in (check.server.name, *companions(check, checks)))
    starting = (each for each in members if isinstance(each, CheckedServer) and each.alone.starts)
    return all(with_companions(replace(each, result=each.alone), revised).verdict in _STARTS for each in starting)


def divided_card(
    check: CheckedServer, checks: Mapping[str, ServerCheck]
) -> dict[str, tuple[CheckRequest, CheckResult]]:
    """A share for each that lets all start: the least that it needs, and an equal part of the rest."""
    checks = {**checks, check.server.name: check}
    named = (checks[name] for name in dict.fromkeys([check.server.name, *companions(check, checks)]))
    members = {each.server.name: each for each in named if isinstance(each, CheckedServer)}
    least = {name: each.least_percent for name, each in members.items()}
    cards = [(name, *card) for name, each in members.items() for card in each.server.sharing]
    spare = min((100 - sum(least.get(name, 0) for name in card)) // len(card) for card in cards)
    others = {name: each.alone for name, each in checks.items() if isinstance(each, CheckedServer)}
    for extra in range(spare, -1, -1):
        requests = {name: each.with_percent(least[name] + extra) for name, each in members.items()}
        alone = {name: members[name].checker.answer(each) for name, each in requests.items()}
        beside = (_beside(each, requests[name], _taken_bytes(each, others | alone)) for name, each in members.items())
        if all(each.is_assured for each in beside):
            return {name: (requests[name], alone[name]) for name in members}
    return {}


def _taken_bytes(check: CheckedServer, results: Mapping[str, CheckResult]) -> int:
    """On its fullest card."""
    held = {name: each.memory.used_bytes + CONTEXT_BYTES for name, each in results.items() if each.starts}
    return max((sum(held.get(name, 0) for name in card) for card in check.server.sharing), default=0)


def _beside(check: CheckedServer, request: CheckRequest, taken_bytes: int) -> CheckResult:
    device = check.checker.device
    rest = replace(device, free_bytes=max(0, device.usable_bytes - taken_bytes))
    return Checker(request, check.checker.lookup, devices=[rest]).answer(request)


def _listed(check: CheckedServer, names: list[str]) -> str:
    shown = ["its other replicas" if name == check.server.name else name for name in names[:5]]
    return ", ".join(shown) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
