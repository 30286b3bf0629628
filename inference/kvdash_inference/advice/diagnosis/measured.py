"""A log's budget as a measurement that later checks can stand on."""

from dataclasses import replace

from kvdash_inference.advice.diagnosis.logged_check import measurement_of, request_of
from kvdash_inference.advice.diagnosis.mismatch import budget_mismatch, card_mismatch
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.advice.pool_tokens import by_tokens
from kvdash_inference.advice.request import CheckRequest, read_name
from kvdash_inference.capacity.settings import given_cache
from kvdash_inference.commands.judging import listed, moving_memory
from kvdash_inference.engines.logs import format_of, syntax_of
from kvdash_inference.engines.registry import SIZED_ENGINES
from kvdash_inference.errors import InputError
from kvdash_inference.logs.startup_log import StartupLog


def obstacle_to_saving(log: StartupLog) -> str | None:
    if log.engine not in SIZED_ENGINES:
        return "Checks do not answer for this log's engine, so they could not use its measurements."
    if "kv_available_gib" not in log.figures:
        return "This log does not show how much memory was left for the cache, so there is nothing to save."
    if "cache_size_given" in log.tags or given_cache(log.settings):
        return "The cache's size was given, so this log does not show what the card has left."
    if format_of(log).has_upper_bound(log):
        return "This log ends before the cache got its final size, so it shows only an upper bound."
    syntax = syntax_of(log)
    if moving := [name for names in moving_memory(syntax, log.flags).values() for name in names]:
        cause = f"This start used {listed(syntax, moving)}, which a check cannot name"
        return f"{cause}, so its budget would mislead one."
    return None


def measured_check(
    log: StartupLog, lookup: Lookup, model: str | None, gpu: str | None
) -> tuple[CheckRequest, Measurement]:
    """The check that the log answers, and what it measured."""
    measurement, obstacle = measurement_of(log), obstacle_to_saving(log)
    if obstacle or measurement is None:
        raise InputError(str(obstacle))
    model = read_name(model or log.model, "model", "name the model that this log is of")
    gpu = read_name(gpu, "gpu", "name the card or hardware profile that this log is from")
    device = lookup.device(gpu)
    if mismatch := card_mismatch(log, device):
        raise InputError(f"{mismatch} Name the card that it ran on.", field="gpu")
    request = replace(request_of(log, model, device.name), flags=())
    measurement = by_tokens(measurement, log.figures.get("kv_tokens"), request, lookup) or measurement
    if mismatch := budget_mismatch(request, measurement, lookup):
        raise InputError(f"{mismatch} Name the card and the model that it ran with.", field="gpu")
    return request, replace(measurement, settings=request.settings)
