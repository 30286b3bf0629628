"""From what a log says to its explanation and its remedies."""

from dataclasses import replace

from kvdash_inference.advice.command_lines import model_source
from kvdash_inference.advice.diagnosis import checking, notices
from kvdash_inference.advice.diagnosis.explanation import explain
from kvdash_inference.advice.diagnosis.logged_check import find_logged_check
from kvdash_inference.advice.diagnosis.out_of_memory_checks import has_too_large_weights
from kvdash_inference.advice.diagnosis.proposals import propose
from kvdash_inference.advice.diagnosis.remedy_commands import finished
from kvdash_inference.advice.diagnosis.result import Diagnosis
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.request import read_name
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import GIB
from kvdash_inference.logs.startup_log import StartupLog


def diagnose(log: StartupLog, lookup: Lookup, *, model: str | None = None, gpu: str | None = None) -> Diagnosis:
    """`model` and `gpu` say what a log may not: the model in its folder, and its card."""
    model = read_name(model, "model", "be a name such as Qwen/Qwen3-8B, or a folder") if model else None
    device = _named_card(read_name(gpu, "gpu", "name a GPU, such as RTX 3060"), log, lookup) if gpu else None
    logged = find_logged_check(log, lookup, model, device)
    if model and not log.model:
        log = replace(log, model=model_source(model))
    if device and logged.card is device:
        log = _on_card(log, device)
    if log.cause == "out_of_memory" and log.stage is None and has_too_large_weights(logged):
        log = replace(log, stage="profiling" if "weights_gib" in log.figures else "loading")
    proposals = checking.verify(propose(log, logged.shape), log, logged)
    remedies = tuple(finished(proposals, log, logged.request))
    warnings = (*logged.notices, *notices.about(log, has_remedies=bool(remedies)))
    return Diagnosis(log, explain(log), remedies, warnings, logged.model)


def _named_card(name: str, log: StartupLog, lookup: Lookup) -> Device:
    """The log's size settles an ambiguous name, and describes a card that the catalogue lacks."""
    try:
        card = lookup.device(name)
    except InputError:
        if "gpu_total_gib" not in log.figures:
            raise
        card = lookup.device(f"{name} {round(log.figures['gpu_total_gib'])}GB")
    if card.is_cpu:
        raise InputError("These logs are of starts on a GPU. Name the card, or leave it out.", field="gpu")
    return card


def _on_card(log: StartupLog, card: Device) -> StartupLog:
    figures = {"gpu_total_gib": round(card.memory_bytes / GIB, 2), **log.figures}
    traits = {"rocm": card.is_rocm, "unified_memory": card.has_unified_memory}
    tags = log.tags | {tag for tag, holds in traits.items() if holds}
    return replace(log, gpu=card.name, figures=figures, tags=tags)
