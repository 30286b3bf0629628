"""Remedies that a check has confirmed, on the log's own budget where it measured one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kvdash_inference.advice.diagnosis.logged_check import LoggedCheck
from kvdash_inference.advice.diagnosis.out_of_memory_checks import for_room
from kvdash_inference.advice.diagnosis.result import Proposal
from kvdash_inference.advice.diagnosis.trials import basis_of, changed_by, offered, run_check
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.engines.logs import format_of
from kvdash_inference.hardware.units import GIB
from kvdash_inference.logs.startup_log import StartupLog

_NEED_TOLERANCE = 0.05


def verify(proposals: Sequence[Proposal], log: StartupLog, logged: LoggedCheck) -> list[Proposal]:
    """For a lack of cache a check finds its own remedies. Otherwise it tries the proposals."""
    if logged.request is None:
        return list(proposals)
    if log.lacks_cache:
        found = _for_cache(proposals, log, logged, logged.request)
    elif log.cause == "out_of_memory":
        found = for_room(proposals, log, logged, logged.request)
    else:
        found = [each for proposal in proposals for each in _tried(proposal, log, logged, logged.request)]
    return found or list(proposals)


def _for_cache(
    proposals: Sequence[Proposal], log: StartupLog, logged: LoggedCheck, request: CheckRequest
) -> list[Proposal]:
    result = run_check(request, logged)
    if result is None or not _agrees(result, log):
        return []
    found = offered(result, request, logged)
    if log.version is None:  # the check is for the newest, whose default share an older one does not have
        found = [each for each in found if each.changes.get(format_of(log).fraction.name, 1) is not None]
    # The engine's own limit is exact, while a check has only a rounded budget.
    limit = "max_num_seqs" if "state_blocks" in log.figures else "max_model_len"
    stated = [each for each in proposals if each.basis == "log" and limit in each.changes]
    if stated and ({"longest_model_len", "state_blocks"} & log.figures.keys() or logged.measurement is None):
        return [*stated, *(each for each in found if each.changes.keys() != {limit})]
    return found


def _agrees(result: CheckResult, log: StartupLog) -> bool:
    """A check that does not reproduce the failure has missed something, as would its remedies."""
    needed_gib = log.figures.get("kv_needed_gib")
    error_gib = abs(result.kv_needed_bytes / GIB - (needed_gib or 0))
    if needed_gib and error_gib > needed_gib * _NEED_TOLERANCE + 0.01:
        return False
    return not (result.assured_model_len if log.cause == "no_memory_for_cache" else result.is_assured)


def _tried(proposal: Proposal, log: StartupLog, logged: LoggedCheck, request: CheckRequest) -> Iterator[Proposal]:
    """A proposal that would only reach the next refusal is carried on until it fits."""
    changed = changed_by(request, proposal)
    result = run_check(changed, logged)
    if result is None:
        return
    if result.is_assured:
        yield replace(proposal, basis=basis_of(result), gain=result.summary, request=changed.to_json())
        return
    for further in offered(result, changed, logged):
        is_undone = further.changes.keys() & proposal.changes.keys()
        if not is_undone or log.cause == "length_over_model_limit":
            summary = f"{proposal.summary} Also: {further.summary[0].lower()}{further.summary[1:]}"
            changes = {**proposal.changes, **further.changes}
            cost = f"{proposal.cost} {further.cost}".strip()
            yield replace(further, summary=summary, changes=changes, cost=cost)
            return
