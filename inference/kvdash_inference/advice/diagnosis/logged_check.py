"""The check that a log describes: its model, card and settings, and its measured budget."""

from dataclasses import dataclass, replace

from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.advice.pool_tokens import by_tokens
from kvdash_inference.advice.request import CheckRequest, Hardware
from kvdash_inference.capacity.catalogue import model_in_folder
from kvdash_inference.capacity.result import Notice
from kvdash_inference.capacity.settings import SETTINGS, given_cache, parse_settings
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.commands.judging import rejections
from kvdash_inference.engines.logs import format_of, syntax_of
from kvdash_inference.engines.registry import SIZED_ENGINES
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.catalogue import COMMON_GPUS, find_gpu
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import GIB, format_bytes
from kvdash_inference.logs.startup_log import StartupLog

# Logs round to 0.01 GiB, which is a few blocks: the budget is taken to be the least that prints so.
ROUNDING_GIB = 0.005

_CAUSES_WITH_A_CHECK = (
    "kv_cache_too_small",
    "no_memory_for_cache",
    "device_memory_in_use",
    "out_of_memory",
    "length_over_model_limit",
    "parallel_size_invalid",
)
_CURRENT_CARDS = tuple(card for card in COMMON_GPUS if card.has_bfloat16)


@dataclass(frozen=True)
class LoggedCheck:
    model: str
    shape: ModelShape
    lookup: Lookup
    request: CheckRequest | None
    """None where nothing in the log tells the card's size."""
    measurement: Measurement | None
    is_card_known: bool


def find_logged_check(
    log: StartupLog, lookup: Lookup, model: str | None, device: Device | None
) -> tuple[LoggedCheck | None, list[Notice]]:
    """A model that the user names must be found. The log's may be a folder of another machine."""
    revision = log.settings.get("revision")
    found = (model, lookup.model(model, revision)) if model else None
    if log.engine not in SIZED_ENGINES or log.cause not in _CAUSES_WITH_A_CHECK:
        return None, []
    found = found or (_find_logged(log.model, revision, lookup) if log.model else None)
    if found is None:
        message = "The model's shape is not known, so remedies rest on the log's figures alone."
        way_out = "Name the model to have more of them, and each checked."
        return None, [Notice("model_unknown", f"{message} {way_out}")]
    name, shape = found
    notices = []
    if name not in (model, log.model):
        message = f"The log's model is taken to be {name}. Name it if it is another."
        notices.append(Notice("model_assumed", message))
    device = device or _named_card(log.gpu)
    request: CheckRequest | None = request_of(log, name, (device or _CURRENT_CARDS[0]).name)
    if request and log.cause != "length_over_model_limit":
        request = _past_model_limit(request, lookup)
    if request and device is None:
        request = _on_likely_card(request, log, lookup)
        notices.append(_card_notice(request))
    measurement = measurement_of(log)
    if request and measurement:
        measurement = by_tokens(measurement, log.figures.get("kv_tokens"), request, lookup)
    return LoggedCheck(name, shape, lookup, request, measurement, device is not None), notices


def request_of(log: StartupLog, model: str, gpu: str) -> CheckRequest:
    """Of what the engine chose itself, only the length, the step and the share are kept."""
    left_out = log.defaulted - {"max_model_len", "max_num_batched_tokens", "gpu_memory_utilization"}
    settings = parse_settings({name: value for name, value in log.settings.items() if name not in left_out})
    # The start got past its parser, even if the version that the log is taken for would not.
    rejected = {each.flag for each in rejections(syntax_of(log), {}, log.flags)}
    flags = tuple(flag for flag in log.flags if flag.name not in SETTINGS and flag not in rejected)
    hardware = Hardware(gpu, settings.parallelism().ranks)
    return CheckRequest(model, hardware, settings, log.engine, log.version, flags)


def _past_model_limit(request: CheckRequest, lookup: Lookup) -> CheckRequest:
    """A start that got as far as memory was allowed its length."""
    length = request.settings.max_model_len
    if isinstance(length, int) and length > Checker(request, lookup).model_limit(request):
        return request.with_settings(raised_model_limit=length)
    return request


def measurement_of(log: StartupLog) -> Measurement | None:
    figures = log.figures
    if "kv_available_gib" not in figures:
        return None
    return Measurement(
        kv_available_bytes=int((figures["kv_available_gib"] - ROUNDING_GIB) * GIB),
        weights_bytes=int(figures.get("weights_gib", 0) * GIB) or None,
        device_total_bytes=int(figures.get("gpu_total_gib", 0) * GIB) or None,
        is_upper_bound=format_of(log).has_upper_bound(log),
    )


def _find_logged(name: str, revision: str | None, lookup: Lookup) -> tuple[str, ModelShape] | None:
    try:
        return name, lookup.model(name, revision)
    except InputError:
        return model_in_folder(name)


def _named_card(logged: str | None) -> Device | None:
    try:
        return find_gpu(logged) if logged else None
    except InputError:
        return None


def _on_likely_card(request: CheckRequest, log: StartupLog, lookup: Lookup) -> CheckRequest | None:
    """Logs seldom name the card. Its size is printed, or follows from the other figures."""
    total_gib = log.figures.get("gpu_total_gib")
    if total_gib is None:
        total_gib = _implied_total_gib(request, log, lookup)
        # The default batch, and with it the memory beside the cache, depends on the card's size.
        total_gib = total_gib and _implied_total_gib(_on_card_of(request, total_gib), log, lookup)
    return _on_card_of(request, total_gib) if total_gib and total_gib > 0 else None


def _implied_total_gib(request: CheckRequest, log: StartupLog, lookup: Lookup) -> float | None:
    if "kv_available_gib" not in log.figures or given_cache(log.settings):
        return None
    try:
        result = Checker(request, lookup).answer(request)
        cache_gib = log.figures["kv_available_gib"]
        if format_of(log).has_upper_bound(log):
            cache_gib = Checker(request, lookup, measurement_of(log)).answer(request).kv_available_bytes / GIB
    except InputError:
        return None
    weights_gib = log.figures.get("weights_gib", result.weights_bytes / GIB)
    beside_gib = (result.memory.activation_bytes + result.memory.overhead_bytes) / GIB
    budget_gib = weights_gib + beside_gib + cache_gib
    total_gib = budget_gib / result.settings["gpu_memory_utilization"]
    return round(total_gib, 2) if total_gib > 0 else None


def _on_card_of(request: CheckRequest, total_gib: float) -> CheckRequest:
    card = min(_CURRENT_CARDS, key=lambda card: abs(card.memory_bytes - total_gib * GIB))
    return replace(request, hardware=Hardware(card.name, request.hardware.count, total_gib))


def _card_notice(request: CheckRequest | None) -> Notice:
    if request is None or request.hardware.memory_gib is None:
        message = "The log does not tell the card. Name the GPU to have each remedy checked."
        return Notice("gpu_unknown", message)
    size = format_bytes(int(request.hardware.memory_gib * GIB))
    return Notice(
        "gpu_assumed",
        f"The log does not name the card. Remedies were checked on one of {size}, as its figures "
        "imply. Name the GPU to be sure, and to see larger cards.",
    )
