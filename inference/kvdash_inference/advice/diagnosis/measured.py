"""A log's budget as a measurement that later checks can stand on."""

from dataclasses import replace

from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.diagnosis.logged_check import measurement_of, request_of
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.advice.pool_tokens import by_tokens
from kvdash_inference.advice.request import CheckRequest, read_name
from kvdash_inference.capacity.settings import given_cache
from kvdash_inference.commands.judging import listed, moving_memory
from kvdash_inference.engines.logs import format_of, syntax_of
from kvdash_inference.engines.registry import SIZED_ENGINES
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import format_bytes
from kvdash_inference.logs.startup_log import StartupLog

# Shares of the card.
# Beyond them the log is likelier to be of another card or model than the estimate to be so far off.
_TOTAL_TOLERANCE = 0.08
_BUDGET_TOLERANCE = 0.25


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
    request = replace(request_of(log, model, device.name), flags=())
    measurement = by_tokens(measurement, log.figures.get("kv_tokens"), request, lookup) or measurement
    _refuse_a_mismatch(request, measurement, lookup)
    return request, replace(measurement, settings=request.settings)


def _refuse_a_mismatch(request: CheckRequest, measurement: Measurement, lookup: Lookup) -> None:
    checker = Checker(request, lookup)
    card, card_bytes = checker.device.name, checker.device.memory_bytes
    total_bytes = measurement.device_total_bytes
    if total_bytes and abs(total_bytes - card_bytes) > _TOTAL_TOLERANCE * card_bytes:
        logged, named = format_bytes(total_bytes), format_bytes(card_bytes)
        sizes = f"The log's card has {logged}, and {card} has {named}."
        raise InputError(f"{sizes} Name the card that it ran on.", field="gpu")
    expected_bytes = checker.answer(request).kv_available_bytes
    error_bytes = max(measurement.kv_available_bytes, 0) - max(expected_bytes, 0)
    if abs(error_bytes) > _BUDGET_TOLERANCE * card_bytes:
        raise InputError(
            f"The log shows {format_bytes(measurement.kv_available_bytes)} of cache, where this "
            f"model on {card} should leave about {format_bytes(expected_bytes)}. Name the card "
            "and the model that it ran with.",
            field="gpu",
        )
