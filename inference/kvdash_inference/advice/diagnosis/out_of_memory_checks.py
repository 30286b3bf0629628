"""Checks of the remedies for an allocation that failed.

A check confirms a remedy only where it foresees the failure. Elsewhere it can only rule out harm.
"""

from collections.abc import Sequence
from dataclasses import replace

from kvdash_inference.advice.diagnosis.fraction import smaller_share
from kvdash_inference.advice.diagnosis.logged_check import LoggedCheck
from kvdash_inference.advice.diagnosis.out_of_memory import STOP_OTHER_PROCESS, is_crowded_by_cache, stage_of
from kvdash_inference.advice.diagnosis.result import Proposal
from kvdash_inference.advice.diagnosis.trials import basis_of, changed_by, offered, run_check
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.engines.logs import format_of
from kvdash_inference.logs.startup_log import StartupLog

# Of a card. Beside more weights than this, no step has room.
_MOST_WEIGHTS = 0.9


def has_too_large_weights(logged: LoggedCheck) -> bool:
    result = run_check(logged.request, logged, remedies=False) if logged.request else None
    return result is not None and result.weights_bytes > _MOST_WEIGHTS * result.memory.device_bytes


def for_room(
    proposals: Sequence[Proposal], log: StartupLog, logged: LoggedCheck, request: CheckRequest
) -> list[Proposal]:
    if (before := run_check(request, logged)) is None:
        return []
    found = offered(before, request, logged)
    if stage_of(log) in ("loading", "profiling") and has_too_large_weights(logged):
        of_cache = {"max_model_len", format_of(log).fraction.name}
        return [each for each in found if not (each.changes and each.changes.keys() <= of_cache)]
    if stage_of(log) is None:  # the weights fit, so the cache may well have been there
        proposals = [*smaller_share(log), *proposals]
    is_foreseen = before.may_run_out and is_crowded_by_cache(log)
    harmless, confirmed = [], []
    for proposal in proposals:
        changed = changed_by(request, proposal)
        if changed == request:
            harmless.append(proposal)
        elif (after := run_check(changed, logged, remedies=False)) and not _does_harm(before, after, log):
            harmless.append(_with_outcome(proposal, changed, after))
            if is_foreseen and harmless[-1].request and not after.may_run_out:
                confirmed.append(replace(harmless[-1], basis=basis_of(after)))
    if is_foreseen and before.verdict == "fits":
        names = {name for each in confirmed for name in each.changes}
        confirmed += [each for each in found if not names & each.changes.keys()]
    first = [STOP_OTHER_PROCESS] if STOP_OTHER_PROCESS in proposals else []
    return [*first, *confirmed] if confirmed else harmless


def _does_harm(before: CheckResult, after: CheckResult, log: StartupLog) -> bool:
    """An engine that clamps starts with any cache. A flag that is not counted shows nothing."""
    if after.verdict in ("clamped", "unknown"):
        return after.verdict == "clamped" and not after.assured_model_len
    is_length_known = log.shows_arguments or "max_model_len" in log.settings
    if after.verdict == "refused" and is_length_known:
        return True
    return after.assured_model_len < min(before.assured_model_len, after.asked_max_model_len)


def _with_outcome(proposal: Proposal, changed: CheckRequest, after: CheckResult) -> Proposal:
    if not (after.is_assured or after.verdict == "clamped"):
        return proposal
    tokens = min(after.assured_model_len, after.asked_max_model_len)
    gain = f"{proposal.gain} The cache then holds a request of {tokens:,} tokens.".strip()
    return replace(proposal, gain=gain, request=changed.to_json())
