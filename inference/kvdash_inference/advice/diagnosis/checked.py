"""Remedies that a check has confirmed, on the log's own budget where it measured one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from kvdash_inference.advice.check import check
from kvdash_inference.advice.diagnosis.result import Basis, Proposal
from kvdash_inference.advice.diagnosis.setup import Setup
from kvdash_inference.advice.remedies import holds
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.result import CheckResult, Remedy
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import GIB
from kvdash_inference.logs import Report

_NEED_TOLERANCE = 0.05


def verify(proposals: Sequence[Proposal], report: Report, setup: Setup) -> list[Proposal]:
    """For a lack of memory the check finds its own remedies. For other causes it tries those that were proposed."""
    if setup.request is None:
        return list(proposals)
    if report.cause in ("kv_cache_too_small", "no_memory_for_cache", "out_of_memory"):
        return _for_memory(proposals, report, setup, setup.request)
    return [each for proposal in proposals for each in _tried(proposal, report, setup, setup.request)] or list(
        proposals
    )


def _for_memory(proposals: Sequence[Proposal], report: Report, setup: Setup, request: CheckRequest) -> list[Proposal]:
    ran_out = report.cause == "out_of_memory" and setup.measurement is not None
    result = _run(request, setup, ran_out=ran_out)
    if result is None or not _agrees(result, report, ran_out=ran_out):
        return list(proposals)
    found = [_as_proposal(remedy, request, setup) for remedy in _offered(result, setup)]
    # The engine's own limit on the length is exact, where a check has only a rounded budget to go by.
    stated = [each for each in proposals if each.basis == "log" and "max_model_len" in each.changes]
    if stated and ("longest_model_len" in report.figures or setup.measurement is None):
        return [*stated, *(each for each in found if each.changes.keys() != {"max_model_len"})]
    return found or list(proposals)


def _agrees(result: CheckResult, report: Report, *, ran_out: bool) -> bool:
    """A check that does not reproduce the failure has missed something, and its remedies would miss it too."""
    needed_gib = report.figures.get("kv_needed_gib")
    if needed_gib and abs(result.kv_needed_bytes / GIB - needed_gib) > needed_gib * _NEED_TOLERANCE + 0.01:
        return False
    return ran_out or not holds(result)


def _tried(proposal: Proposal, report: Report, setup: Setup, request: CheckRequest) -> Iterator[Proposal]:
    """A proposal that would only reach the next refusal is carried on until it fits."""
    changed = request.with_settings(**proposal.changes)
    tp, pp = changed.settings.parallelism()
    changed = replace(changed, hardware=replace(changed.hardware, count=tp * pp))
    result = _run(changed, setup)
    if result is None:
        return
    if holds(result):
        yield replace(proposal, basis=_basis(result.basis), gain=result.summary, request=changed.to_json())
        return
    for remedy in _offered(result, setup):
        further = _as_proposal(remedy, changed, setup)
        if not further.changes.keys() & proposal.changes.keys() or report.cause == "length_over_model_limit":
            summary = f"{proposal.summary} Also: {further.summary[0].lower()}{further.summary[1:]}"
            changes = {**proposal.changes, **further.changes}
            yield replace(further, summary=summary, changes=changes, cost=f"{proposal.cost} {further.cost}".strip())
            return


def _run(request: CheckRequest, setup: Setup, *, ran_out: bool = False) -> CheckResult | None:
    try:
        return check(request, setup.lookup, measured=setup.measurement, ran_out=ran_out)
    except InputError:
        return None


def _offered(result: CheckResult, setup: Setup) -> list[Remedy]:
    """A card that was only inferred is no ground for buying another."""
    gpu = setup.request.hardware.gpu if setup.request else None
    return [remedy for remedy in result.remedies if setup.is_card_known or remedy.request["hardware"]["gpu"] == gpu]


def _as_proposal(remedy: Remedy, request: CheckRequest, setup: Setup) -> Proposal:
    before, after = request.settings.to_json(), remedy.request["settings"]
    changes: dict[str, Any] = {name: after.get(name) for name in before | after if after.get(name) != before.get(name)}
    on_same_ranks = remedy.request["hardware"] == request.hardware.to_json()
    basis: Basis = "measured" if setup.measurement and on_same_ranks else "estimated"
    return Proposal(remedy.summary, changes, remedy.cost, basis, remedy.gain, request=remedy.request)


def _basis(basis: str) -> Basis:
    return "measured" if basis == "measured" else "estimated"
