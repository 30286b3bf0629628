"""Whether a log can be of the card that is named for it. Each reason is a sentence."""

from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.catalogue import find_gpu
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import GIB, format_bytes
from kvdash_inference.logs.startup_log import StartupLog

# Shares of the card.
# Beyond them the log is likelier to be of another card or model than the estimate to be so far off.
_TOTAL_TOLERANCE = 0.08
_BUDGET_TOLERANCE = 0.25


def logged_card(log: StartupLog) -> Device | None:
    try:
        return find_gpu(log.gpu) if log.gpu else None
    except InputError:
        return None


def card_mismatch(log: StartupLog, card: Device) -> str | None:
    """From the log alone."""
    figures, card_gib = log.figures, card.memory_bytes / GIB
    has = f"{card.name} has {format_bytes(card.memory_bytes)}"
    if abs(figures.get("gpu_total_gib", card_gib) - card_gib) > _TOTAL_TOLERANCE * card_gib:
        return f"The log's card has {figures['gpu_total_gib']:.2f} GiB, and {has}."
    held_gib = figures.get("weights_gib", 0) + figures.get("kv_available_gib", 0)
    least_gib = max(held_gib, figures.get("free_before_weights_gib", 0))
    if least_gib > (1 + _TOTAL_TOLERANCE) * card_gib:
        return f"The log's card has at least {least_gib:.2f} GiB, and {has}."
    if "rocm" in log.tags and not card.is_rocm:
        return f"The log is of an AMD card, and {card.name} is not one."
    named = logged_card(log)
    if named and card.architecture and named.architecture not in (None, card.architecture):
        return f"The log names {named.name}, and not {card.name}."
    return None


def budget_mismatch(request: CheckRequest, measurement: Measurement, lookup: Lookup) -> str | None:
    """From what the model should leave of the card."""
    checker = Checker(request, lookup)
    card, expected_bytes = checker.device, checker.answer(request).kv_available_bytes
    error_bytes = max(measurement.kv_available_bytes, 0) - max(expected_bytes, 0)
    if abs(error_bytes) <= _BUDGET_TOLERANCE * card.memory_bytes:
        return None
    shown = f"The log shows {format_bytes(measurement.kv_available_bytes)} of cache"
    return f"{shown}, where this model on {card.name} should leave about {format_bytes(expected_bytes)}."
