"""The check that a log describes: its model, card and settings, and its measured budget."""

from contextlib import suppress
from dataclasses import dataclass, replace

from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.diagnosis.fraction import is_fraction_known
from kvdash_inference.advice.diagnosis.mismatch import budget_mismatch, card_mismatch, logged_card
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.advice.pool_tokens import by_tokens
from kvdash_inference.advice.request import CheckRequest, Hardware
from kvdash_inference.capacity.catalogue import model_in_folder
from kvdash_inference.capacity.result import Notice
from kvdash_inference.capacity.settings import SETTINGS, given_cache, parse_settings
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.commands.judging import rejections
from kvdash_inference.engines.logs import engine_of, format_of, syntax_of
from kvdash_inference.engines.registry import SIZED_ENGINES
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.catalogue import COMMON_GPUS
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import GIB
from kvdash_inference.logs.startup_log import StartupLog

# Logs round to 0.01 GiB, which is a few blocks: the budget is taken to be the least that prints so.
ROUNDING_GIB = 0.005

_CAUSES_WITH_A_CHECK = (
    "device_memory_in_use",
    "out_of_memory",
    "length_over_model_limit",
    "parallel_size_invalid",
    "quantization_mismatch",
    "lora_rank_too_large",
)
_CURRENT_CARDS = tuple(card for card in COMMON_GPUS if card.has_bfloat16)


@dataclass(frozen=True)
class LoggedCheck:
    lookup: Lookup
    model: str | None = None
    shape: ModelShape | None = None
    card: Device | None = None
    """As the user or the log names it, unless the log's figures say otherwise."""
    request: CheckRequest | None = None
    """None where no check can help, or the model or the card's size is not known."""
    measurement: Measurement | None = None
    notices: tuple[Notice, ...] = ()

    def noting(self, code: str, message: str) -> "LoggedCheck":
        return replace(self, notices=(*self.notices, Notice(code, message)))

    def without_card(self, mismatch: str) -> "LoggedCheck":
        message = f"{mismatch} The diagnosis goes by the log, and not by that card."
        return replace(self.noting("gpu_contradicts_log", message), card=None)


def find_logged_check(log: StartupLog, lookup: Lookup, model: str | None, device: Device | None) -> LoggedCheck:
    """A model that the user names must be found. The log's may be a folder of another machine."""
    shape = lookup.model(model, log.settings.get("revision")) if model else None
    logged = LoggedCheck(lookup, model, shape, device or logged_card(log))
    if device and (mismatch := card_mismatch(log, device)):
        logged = logged.without_card(mismatch)
    needs_check = log.cause in _CAUSES_WITH_A_CHECK or log.lacks_cache
    if engine_of(log).name not in SIZED_ENGINES or not (needs_check or device):
        return logged
    logged = logged if model else _with_logged_model(logged, log)
    if logged.model is None:
        message = "The model's shape is not known, so remedies rest on the log's figures alone."
        way_out = "Name the model to have more of them, and each checked."
        return logged.noting("model_unknown", f"{message} {way_out}") if needs_check else logged
    request = request_of(log, logged.model, (logged.card or _CURRENT_CARDS[0]).name)
    if log.cause != "length_over_model_limit":
        request = _past_model_limit(request, lookup)
    if logged.card and (mismatch := _budget_mismatch(log, request, lookup)):
        if not is_fraction_known(log):
            way_out = "Paste the command before the log, or name another card, to have each remedy checked."
            return logged.noting("settings_not_shown", f"{mismatch} {way_out}")
        logged = logged.without_card(mismatch)
    return _with_request(logged, log, request) if needs_check else logged


def _with_logged_model(logged: LoggedCheck, log: StartupLog) -> LoggedCheck:
    if log.model is None:
        return logged
    with suppress(InputError):
        return replace(logged, model=log.model, shape=logged.lookup.model(log.model, log.settings.get("revision")))
    if (found := model_in_folder(log.model)) is None:
        return logged
    message = f"The log's model is taken to be {found[0]}. Name it if it is another."
    return replace(logged.noting("model_assumed", message), model=found[0], shape=found[1])


def _with_request(logged: LoggedCheck, log: StartupLog, request: CheckRequest) -> LoggedCheck:
    if logged.card is None:
        total_gib = _likely_total_gib(request, log, logged.lookup)
        if not total_gib or total_gib < 0:
            message = "The log does not tell the card. Name the GPU to have each remedy checked."
            return logged.noting("gpu_unknown", message)
        request = _on_card_of(request, total_gib)
        logged = logged.noting(
            "gpu_assumed",
            f"The log does not name the card. Checks ran on one of {total_gib:.2f} GiB, as its figures "
            "imply. Name the GPU to be sure, and to see larger cards.",
        )
    return replace(logged, request=request, measurement=_measured(log, request, logged.lookup))


def _measured(log: StartupLog, request: CheckRequest, lookup: Lookup) -> Measurement | None:
    measurement = measurement_of(log)
    return measurement and by_tokens(measurement, log.figures.get("kv_tokens"), request, lookup)


def _budget_mismatch(log: StartupLog, request: CheckRequest, lookup: Lookup) -> str | None:
    if "cache_size_given" in log.tags or given_cache(log.settings):
        return None
    with suppress(InputError):
        measurement = _measured(log, request, lookup)
        return budget_mismatch(request, measurement, lookup) if measurement else None
    return None


def request_of(log: StartupLog, model: str, gpu: str) -> CheckRequest:
    """Of what the engine chose itself, only the length, the step and the share are kept."""
    left_out = log.defaulted - {"max_model_len", "max_num_batched_tokens", format_of(log).fraction.name}
    settings = parse_settings({name: value for name, value in log.settings.items() if name not in left_out})
    # The start got past its parser, even if the version that the log is taken for would not.
    rejected = {each.flag for each in rejections(syntax_of(log), {}, log.flags)}
    flags = tuple(flag for flag in log.flags if flag.name not in SETTINGS and flag not in rejected)
    hardware = Hardware(gpu, settings.parallelism().ranks)
    return CheckRequest(model, hardware, settings, engine_of(log).name, log.version, flags)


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


def _likely_total_gib(request: CheckRequest, log: StartupLog, lookup: Lookup) -> float | None:
    """Logs seldom name the card. Its size is printed, or follows from the other figures."""
    if total_gib := log.figures.get("gpu_total_gib"):
        return total_gib
    total_gib = _implied_total_gib(request, log, lookup)
    # The default batch, and with it the memory beside the cache, depends on the card's size.
    return total_gib and _implied_total_gib(_on_card_of(request, total_gib), log, lookup)


def _implied_total_gib(request: CheckRequest, log: StartupLog, lookup: Lookup) -> float | None:
    if "kv_available_gib" not in log.figures or given_cache(log.settings) or not is_fraction_known(log):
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
