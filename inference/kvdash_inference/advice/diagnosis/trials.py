"""Runs the check that a log describes, as it was or with a proposal's changes."""

from dataclasses import replace

from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.diagnosis.logged_check import LoggedCheck
from kvdash_inference.advice.diagnosis.result import Basis, Proposal
from kvdash_inference.advice.remedies import find_remedies
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.result import CheckResult, Remedy
from kvdash_inference.capacity.settings import OTHER_NAMES, given_cache
from kvdash_inference.errors import InputError


def changed_by(request: CheckRequest, proposal: Proposal) -> CheckRequest:
    changed = request.with_settings(**{OTHER_NAMES.get(name, name): value for name, value in proposal.changes.items()})
    hardware = replace(changed.hardware, count=changed.settings.parallelism().ranks)
    return replace(changed, hardware=hardware, flags=proposal.with_flags(changed.flags))


def basis_of(result: CheckResult) -> Basis:
    return "measured" if result.basis == "measured" else "estimated"


def run_check(request: CheckRequest, logged: LoggedCheck, *, remedies: bool = True) -> CheckResult | None:
    """The log's measurement is of the log's own settings, and moves with a change as estimated."""
    as_logged = logged.request or request
    try:
        checker = Checker(as_logged, logged.lookup, logged.measurement or logged.lookup.measurement(as_logged))
        result = checker.answer(request)
    except InputError:
        return None
    if result.objection:  # the start got further than that, so the model or the version is not quite the log's
        return None
    return replace(result, remedies=find_remedies(checker, request, result)) if remedies else result


def offered(result: CheckResult, request: CheckRequest, logged: LoggedCheck) -> list[Proposal]:
    """A card that was only inferred is no ground for buying another."""
    gpu = request.hardware.gpu
    remedies = (each for each in result.remedies if logged.card or each.request["hardware"]["gpu"] == gpu)
    return [_as_proposal(remedy, request, logged) for remedy in remedies]


def _as_proposal(remedy: Remedy, request: CheckRequest, logged: LoggedCheck) -> Proposal:
    before, after = request.settings.to_json(), remedy.request["settings"]
    changes = {key: after.get(key) for key in before | after if after.get(key) != before.get(key)}
    if "gpu_memory_utilization" in changes and (log_format := request.sized_engine.logs):
        changes[log_format.fraction.name] = changes.pop("gpu_memory_utilization")
    is_measured = logged.measurement and not logged.measurement.is_upper_bound
    # A cache that was given says nothing of what the device has left.
    is_measured = is_measured and not given_cache(before)
    on_same_ranks = remedy.request["hardware"] == request.hardware.to_json()
    basis: Basis = "measured" if is_measured and on_same_ranks else "estimated"
    return Proposal(remedy.summary, changes, remedy.cost, basis, remedy.gain, request=remedy.request)
