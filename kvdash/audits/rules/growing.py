"""Remedies for a set-up that starts, but holds too little. Each is checked at the low end of its budget."""

from collections.abc import Iterator
from dataclasses import replace

from kvdash.audits.rules.case import Case
from kvdash_inference.advice.remedies import holds, may_run_out
from kvdash_inference.advice.request import CheckRequest, Hardware
from kvdash_inference.advice.situation import Change
from kvdash_inference.capacity.result import CheckResult, Remedy

_FULLEST_UTILIZATION = 0.95
_MOST_DEVICES = 16


def more_room(case: Case, context: int, requests: float, users: int = 1) -> tuple[Remedy, ...]:
    """Ways to hold `requests` of `context` tokens at once and admit `users`: the first of each kind that does."""
    if not case.setup.is_modelled:
        return ()
    start = _limits(case, context, users)
    if start.summary and (remedy := _checked(case, start, context, requests)):
        return (remedy,)
    remedies = []
    for kind in (_larger_budget, _fp8_cache, _more_devices, _larger_card):
        changes = (_after(start, change) for change in kind(case, start.request))
        if remedy := next(filter(None, (_checked(case, change, context, requests) for change in changes)), None):
            remedies.append(remedy)
    return tuple(remedies)


def requests_held(case: Case, request: CheckRequest, result: CheckResult, context: int) -> float:
    """How many requests of `context` tokens fit the cache of `result`."""
    if context >= (result.max_model_len or 0):
        return result.max_concurrency
    shorter = case.checker.attempt(request.with_settings(max_model_len=context))
    if not (shorter and shorter.kv_available_bytes):
        return result.max_concurrency
    return shorter.max_concurrency * (result.kv_available_bytes / shorter.kv_available_bytes)


def assured(case: Case, request: CheckRequest, context: int, requests: float) -> CheckResult | None:
    """The request's result, if it is sure to start and to hold so many."""
    result = case.checker.attempt(request)
    if not (result and holds(result)) or may_run_out(result):
        return None
    # Whatever makes the measured cache smaller than predicted may well follow it to other devices.
    unexplained_bytes = max(0, case.predicted.kv_available_bytes - case.result.kv_available_bytes)
    low_bytes = result.kv_available_range_bytes[0] - unexplained_bytes * (result.basis == "estimated")
    low_share = low_bytes / result.kv_available_bytes
    return result if requests_held(case, request, result, context) * low_share >= requests else None


def as_remedy(summary: str, cost: str, request: CheckRequest, result: CheckResult) -> Remedy:
    return Remedy(f"{summary}.", request.to_json(), result.summary, cost)


def on_devices(request: CheckRequest, gpu: str, count: int) -> CheckRequest:
    """A given cache and the parallel sizes were chosen for the former devices, so they are left out."""
    memory_gib = request.hardware.memory_gib if gpu == request.hardware.gpu else None
    request = request.with_settings(tensor_parallel_size=None, pipeline_parallel_size=None, kv_cache_memory_bytes=None)
    return replace(request, hardware=Hardware(gpu, count, memory_gib))


def _checked(case: Case, change: Change, context: int, requests: float) -> Remedy | None:
    result = assured(case, change.request, context, requests)
    return as_remedy(change.summary, change.cost, change.request, result) if result else None


def _limits(case: Case, context: int, users: int) -> Change:
    """Raises the settings that forbid what is wanted, however much memory there is."""
    length = case.running.max_model_len or 0
    raised = {"max_model_len": context} if context > length else {}
    raised |= {"max_num_seqs": users} if users > case.result.settings["max_num_seqs"] else {}
    summary = " and ".join(f"{name} to {value:,}" for name, value in raised.items())
    return Change(summary and f"Set {summary}", "", case.request.with_settings(**{"max_model_len": length} | raised))


def _after(first: Change, second: Change) -> Change:
    return replace(second, summary=f"{first.summary}. {second.summary}") if first.summary else second


def _larger_budget(case: Case, request: CheckRequest) -> Iterator[Change]:
    cost = "Less is left for anything else on the device."
    if given_bytes := request.settings.kv_cache_memory_bytes:
        for size_bytes in (2 * given_bytes, 4 * given_bytes, 8 * given_bytes):
            larger = request.with_settings(kv_cache_memory_bytes=size_bytes)
            yield Change(f"Raise kv_cache_memory_bytes to {size_bytes:,}", cost, larger)
    elif case.checker.device.is_cpu:
        size_bytes = 2 * case.result.kv_available_bytes
        larger = request.with_settings(kv_cache_memory_bytes=size_bytes)
        yield Change(f"Set kv_cache_memory_bytes to {size_bytes:,}", cost, larger)
    elif case.result.settings["gpu_memory_utilization"] < _FULLEST_UTILIZATION:
        larger = request.with_settings(gpu_memory_utilization=_FULLEST_UTILIZATION)
        yield Change(f"Raise gpu_memory_utilization to {_FULLEST_UTILIZATION}", cost, larger)


def _fp8_cache(case: Case, request: CheckRequest) -> Iterator[Change]:
    is_fp8 = case.result.settings["kv_cache_dtype"] == "fp8"
    if not is_fp8:
        cost = "Keys and values are rounded: test the answers' quality."
        yield Change("Set kv_cache_dtype to fp8", cost, request.with_settings(kv_cache_dtype="fp8"))


def _more_devices(case: Case, request: CheckRequest) -> Iterator[Change]:
    gpu, now = request.hardware.gpu, request.hardware.count
    for count in (2 * now, 4 * now, 8 * now):
        if count <= _MOST_DEVICES and not case.checker.device.is_cpu:
            yield Change(f"Use {count} × {gpu}", f"{count - now} more of these cards.", on_devices(request, gpu, count))


def _larger_card(case: Case, request: CheckRequest) -> Iterator[Change]:
    device, count = case.checker.device, request.hardware.count
    for card in case.setup.lookup.larger_cards():
        if card.memory_bytes > device.memory_bytes and not device.is_cpu:
            yield Change(f"Move to {count} × {card.name}", "Other hardware.", on_devices(request, card.name, count))
