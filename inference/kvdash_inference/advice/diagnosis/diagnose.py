"""From a log's report to its explanation and its remedies."""

from dataclasses import replace

from kvdash_inference.advice.command_lines import model_source
from kvdash_inference.advice.diagnosis import checked, notices
from kvdash_inference.advice.diagnosis.explanation import explain
from kvdash_inference.advice.diagnosis.proposals import propose
from kvdash_inference.advice.diagnosis.result import Diagnosis, Proposal, Remedy
from kvdash_inference.advice.diagnosis.setup import find_setup
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.request import read_name
from kvdash_inference.commands import render_command
from kvdash_inference.errors import InputError
from kvdash_inference.logs import Report
from kvdash_inference.logs.listings import flag_words

UNKNOWN_MODEL = "MODEL"

# What an engine does anyway, and a command need not say.
_GOES_WITHOUT_SAYING = {
    "tensor_parallel_size": 1,
    "pipeline_parallel_size": 1,
    "dtype": "auto",
    "kv_cache_dtype": "auto",
}


def diagnose(report: Report, lookup: Lookup, *, model: str | None = None, gpu: str | None = None) -> Diagnosis:
    """`model` and `gpu` say what the log does not: which model a folder holds, and which card it ran on."""
    model = read_name(model, "model", "be a name such as Qwen/Qwen3-8B, or a folder") if model else None
    device = lookup.device(read_name(gpu, "gpu", "name a GPU, such as RTX 3060")) if gpu else None
    if device and device.is_cpu:
        raise InputError("These logs are of starts on a GPU. Name the card, or leave it out.", field="gpu")
    setup, setup_notices = find_setup(report, lookup, model, device)
    report = replace(
        report, model=report.model or (model and model_source(model)), gpu=device.name if device else report.gpu
    )
    if device:
        report = replace(report, figures={"gpu_total_gib": round(device.memory_bytes / 2**30, 2), **report.figures})
    proposals = propose(report, setup.shape if setup else None)
    if setup:
        proposals = checked.verify(proposals, report, setup)
    remedies = tuple(_remedy(proposal, report) for proposal in proposals)
    warnings = (*setup_notices, *notices.about(report, has_remedies=bool(remedies)))
    return Diagnosis(report, explain(report), remedies, warnings, checked_model=setup.model if setup else model)


def _remedy(proposal: Proposal, report: Report) -> Remedy:
    given = {name: value for name, value in report.settings.items() if name not in report.defaulted}
    other_flags = [word for name, value in report.other_flags.items() for word in flag_words(name, value)]
    changed = {**given, **proposal.changes}
    if "long_length_allowed" in report.tags and report.cause != "length_over_model_limit":
        changed["raised_model_limit"] = report.settings.get("max_model_len")
    settings = {name: value for name, value in changed.items() if value != _GOES_WITHOUT_SAYING.get(name)}
    line = render_command(report.engine or "vllm", report.model or UNKNOWN_MODEL, settings, other_flags)
    return Remedy(
        proposal.summary, proposal.shell_prefix + line, proposal.basis, proposal.gain, proposal.cost, proposal.request
    )
