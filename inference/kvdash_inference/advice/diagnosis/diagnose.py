"""From what a log says to its explanation and its remedies."""

from dataclasses import replace

from kvdash_inference.advice.command_lines import model_source
from kvdash_inference.advice.diagnosis import checking, notices
from kvdash_inference.advice.diagnosis.explanation import explain
from kvdash_inference.advice.diagnosis.logged_check import find_logged_check
from kvdash_inference.advice.diagnosis.proposals import propose
from kvdash_inference.advice.diagnosis.result import Diagnosis, Proposal
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.request import CheckRequest, read_name
from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.engines.logs import syntax_of
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import GIB
from kvdash_inference.logs.startup_log import StartupLog

UNKNOWN_MODEL = "MODEL"

# What an engine does anyway, and a command need not say.
_IMPLICIT = Parallelism().to_settings() | {"dtype": "auto", "kv_cache_dtype": "auto"}


def diagnose(log: StartupLog, lookup: Lookup, *, model: str | None = None, gpu: str | None = None) -> Diagnosis:
    """`model` and `gpu` say what a log may not: the model in its folder, and its card."""
    model = read_name(model, "model", "be a name such as Qwen/Qwen3-8B, or a folder") if model else None
    device = lookup.device(read_name(gpu, "gpu", "name a GPU, such as RTX 3060")) if gpu else None
    if device and device.is_cpu:
        message = "These logs are of starts on a GPU. Name the card, or leave it out."
        raise InputError(message, field="gpu")
    logged, check_notices = find_logged_check(log, lookup, model, device)
    if model and not log.model:
        log = replace(log, model=model_source(model))
    if device:
        total = {"gpu_total_gib": round(device.memory_bytes / GIB, 2)}
        log = replace(log, gpu=device.name, figures={**total, **log.figures})
    proposals = propose(log, logged.shape if logged else None)
    if logged:
        proposals = checking.verify(proposals, log, logged)
    checked = logged.request if logged else None
    remedies = tuple(_with_command(proposal, log, checked) for proposal in proposals)
    warnings = (*check_notices, *notices.about(log, has_remedies=bool(remedies)))
    checked_model = logged.model if logged else model
    return Diagnosis(log, explain(log), remedies, warnings, checked_model)


def _with_command(proposal: Proposal, log: StartupLog, checked: CheckRequest | None) -> Proposal:
    given = {name: value for name, value in log.settings.items() if name not in log.defaulted}
    changed = {**given, **proposal.changes}
    if "long_length_allowed" in log.tags and log.cause != "length_over_model_limit":
        changed["raised_model_limit"] = log.settings.get("max_model_len")
    settings = {key: value for key, value in changed.items() if value != _IMPLICIT.get(key)}
    syntax = syntax_of(log)
    is_split_alike = Parallelism.from_settings(changed) == Parallelism.from_settings(given)
    flags = log.flags if is_split_alike else syntax.without_placement(log.flags)
    if checked and proposal.request:
        # A checked remedy may have changed the engine's own flags too.
        before, after = checked.flags, CheckRequest.from_json(proposal.request).flags
        kept = (flag for flag in flags if flag in after or flag not in before)
        flags = (*kept, *(flag for flag in after if flag not in before))
    line = syntax.command(log.model or UNKNOWN_MODEL, settings, flags)
    return replace(proposal, summary=syntax.in_own_terms(proposal.summary), command=proposal.shell_prefix + line)
