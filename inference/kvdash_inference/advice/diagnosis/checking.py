"""Remedies that a check has confirmed, on the log's own budget where it measured one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kvdash_inference.advice.check import check
from kvdash_inference.advice.diagnosis.logged_check import LoggedCheck
from kvdash_inference.advice.diagnosis.result import Basis, Proposal
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.result import CheckResult, Remedy
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import GIB
from kvdash_inference.logs.startup_log import StartupLog

_NEED_TOLERANCE = 0.05


def verify(proposals: Sequence[Proposal], log: StartupLog, logged: LoggedCheck) -> list[Proposal]:
    """For a lack of memory a check finds its own remedies. Otherwise it tries the proposals."""
    if logged.request is None:
        return list(proposals)
    if log.cause in ("kv_cache_too_small", "no_memory_for_cache", "out_of_memory"):
        return _for_memory(proposals, log, logged, logged.request)
    tried = [each for proposal in proposals for each in _tried(proposal, log, logged, logged.request)]
    return tried or list(proposals)


def _for_memory(
    proposals: Sequence[Proposal], log: StartupLog, logged: LoggedCheck, request: CheckRequest
) -> list[Proposal]:
    ran_out = log.cause == "out_of_memory" and logged.measurement is not None
    result = _run(request, logged, ran_out=ran_out)
    if result is None or not _agrees(result, log, ran_out=ran_out):
        return list(proposals)
    found = [_as_proposal(remedy, request, logged) for remedy in _offered(result, logged)]
    # The engine's own limit on the length is exact, while a check has only a rounded budget.
    stated = [each for each in proposals if each.basis == "log" and "max_model_len" in each.changes]
    if stated and ("longest_model_len" in log.figures or logged.measurement is None):
        return [*stated, *(each for each in found if each.changes.keys() != {"max_model_len"})]
    return found or list(proposals)


def _agrees(result: CheckResult, log: StartupLog, *, ran_out: bool) -> bool:
    """A check that does not reproduce the failure has missed something, as would its remedies."""
    needed_gib = log.figures.get("kv_needed_gib")
    error_gib = abs(result.kv_needed_bytes / GIB - (needed_gib or 0))
    if needed_gib and error_gib > needed_gib * _NEED_TOLERANCE + 0.01:
        return False
    return ran_out or not result.is_assured


def _tried(proposal: Proposal, log: StartupLog, logged: LoggedCheck, request: CheckRequest) -> Iterator[Proposal]:
    """A proposal that would only reach the next refusal is carried on until it fits."""
    changed = request.with_settings(**proposal.changes)
    hardware = replace(changed.hardware, count=changed.settings.parallelism().ranks)
    changed = replace(changed, hardware=hardware)
    result = _run(changed, logged)
    if result is None:
        return
    if result.is_assured:
        basis: Basis = "measured" if result.basis == "measured" else "estimated"
        yield replace(proposal, basis=basis, gain=result.summary, request=changed.to_json())
        return
    for remedy in _offered(result, logged):
        further = _as_proposal(remedy, changed, logged)
        is_undone = further.changes.keys() & proposal.changes.keys()
        if not is_undone or log.cause == "length_over_model_limit":
            summary = f"{proposal.summary} Also: {further.summary[0].lower()}{further.summary[1:]}"
            changes = {**proposal.changes, **further.changes}
            cost = f"{proposal.cost} {further.cost}".strip()
            yield replace(further, summary=summary, changes=changes, cost=cost)
            return


def _run(request: CheckRequest, logged: LoggedCheck, *, ran_out: bool = False) -> CheckResult | None:
    try:
        result = check(request, logged.lookup, measured=logged.measurement, ran_out=ran_out)
    except InputError:
        return None
    # The start got further than that, so the model or the version is not quite the log's.
    return None if result.objection else result


def _offered(result: CheckResult, logged: LoggedCheck) -> list[Remedy]:
    """A card that was only inferred is no ground for buying another."""
    gpu = logged.request.hardware.gpu if logged.request else None
    if logged.is_card_known:
        return list(result.remedies)
    return [remedy for remedy in result.remedies if remedy.request["hardware"]["gpu"] == gpu]


def _as_proposal(remedy: Remedy, request: CheckRequest, logged: LoggedCheck) -> Proposal:
    before, after = request.settings.to_json(), remedy.request["settings"]
    changes = {key: after.get(key) for key in before | after if after.get(key) != before.get(key)}
    if "gpu_memory_utilization" in changes and (log_format := request.sized_engine.logs):
        changes[log_format.fraction.name] = changes.pop("gpu_memory_utilization")
    is_measured = logged.measurement and not logged.measurement.is_upper_bound
    on_same_ranks = remedy.request["hardware"] == request.hardware.to_json()
    basis: Basis = "measured" if is_measured and on_same_ranks else "estimated"
    return Proposal(remedy.summary, changes, remedy.cost, basis, remedy.gain, request=remedy.request)
