"""Remedies that move an engine's share of the memory, worked out from a log's figures."""

from collections.abc import Iterator
from math import ceil, floor
from typing import NamedTuple

from kvdash_inference.advice.diagnosis.result import Basis, Proposal
from kvdash_inference.advice.remedies import edits
from kvdash_inference.advice.remedies.edits import HIGHEST_UTILIZATION, Edit
from kvdash_inference.commands.flags import FlagChange
from kvdash_inference.engines.logs import format_of
from kvdash_inference.hardware.units import GIB
from kvdash_inference.logs.startup_log import StartupLog

_SMALL_STEP, _USUAL_STEP, _LARGEST_BLIND_STEP = 0.02, 0.05, 0.1
# Where a log does not tell the card, a step must be safe on one of this size.
_LARGE_CARD_GIB = 140


class LoggedFraction(NamedTuple):
    """A `MemoryFraction` as this start had it."""

    name: str
    value: float
    """The engine's default, where the log does not show it."""
    whole_gib: float | None

    @classmethod
    def of(cls, log: StartupLog) -> "LoggedFraction":
        kind, figures = format_of(log).fraction, log.figures
        value = log.settings.get(kind.name) or kind.default(log)
        whole_gib = figures.get(kind.whole)
        if kind.covers_weights:
            whole_gib = whole_gib or figures.get("gpu_total_gib")
        # Where the whole is not printed, what the share holds gives the least that it can be.
        weights_gib = figures.get("weights_gib") if kind.covers_weights else 0
        if not whole_gib and weights_gib is not None and "kv_available_gib" in figures:
            whole_gib = (figures["kv_available_gib"] + weights_gib) / value
        return cls(kind.name, value, whole_gib if whole_gib and whole_gib > 0 else None)


def is_fraction_known(log: StartupLog) -> bool:
    return log.shows_arguments or format_of(log).fraction.name in log.settings


def larger_share(log: StartupLog, missing_gib: float | None, *, is_need_known: bool) -> Iterator[Proposal]:
    name, present, whole_gib = LoggedFraction.of(log)
    # With no check to confirm it, one more point is not worth a restart.
    if round(present + 0.01, 6) >= HIGHEST_UTILIZATION or "cache_size_given" in log.tags:
        return
    if least := _share_of_weights(log):
        value = min(ceil(100 * least + 5) / 100, HIGHEST_UTILIZATION)
        if value - least >= 0.01 and (value > present or name not in log.settings):
            gain = f"The weights take {least:.3f}; the rest of the share is cache."
            yield Proposal.of(edits.raise_utilization(value, name), "log", gain)
    elif missing_gib is None or not whole_gib:
        yield from _blindly_larger_share(log, missing_gib if is_need_known else None)
    else:
        wanted = ceil(100 * (present + missing_gib / whole_gib)) / 100
        value = min(wanted, HIGHEST_UTILIZATION)
        grown_gib = (value - present) * whole_gib
        gain = f"Up from {present:g}, it gives the cache {grown_gib:.2f} GiB more."
        # Where the log does not say what a request needs, any cache is worth a try.
        has_cache = log.figures["kv_available_gib"] + grown_gib > 0
        if value == wanted or (has_cache and not is_need_known) or not is_fraction_known(log):
            yield Proposal.of(edits.raise_utilization(value, name), "log" if is_need_known else "unchecked", gain)


def _blindly_larger_share(log: StartupLog, missing_gib: float | None) -> Iterator[Proposal]:
    """A low share goes to the default, since the highest may leave too little beside the cache."""
    name, present, _ = LoggedFraction.of(log)
    default = min(format_of(log).fraction.default(log), HIGHEST_UTILIZATION)
    value = default if default - present >= _LARGEST_BLIND_STEP else HIGHEST_UTILIZATION
    if missing_gib and is_fraction_known(log) and missing_gib > (value - present) * _LARGE_CARD_GIB:
        return
    gain = f"The cache lacks {missing_gib:.2f} GiB." if missing_gib else ""
    yield Proposal.of(edits.raise_utilization(value, name), gain=gain)


def smaller_share(log: StartupLog) -> Iterator[Proposal]:
    """It never takes what the weights need, nor more than half of the cache."""
    log_format, fraction = format_of(log), LoggedFraction.of(log)
    allocation_gib = log.figures.get("allocation_gib", 0)
    wanted_gib, spare_gib = 2 * allocation_gib + 1, _spare_gib(log, fraction)
    # A cache that is sized after the warm-up holds no memory until then.
    if log_format.has_upper_bound(log) or (spare_gib is not None and spare_gib <= allocation_gib):
        return
    is_given = log.settings.get("kv_cache_memory_bytes") or "cache_size_given" in log.tags
    is_blind = fraction.name not in log.settings or not fraction.whole_gib
    if is_given or (log_format.pool_limit_flag and is_blind):
        by_size = list(_smaller_cache(log, min(wanted_gib, spare_gib or 0)))
        yield from by_size
        if not (by_size or is_given):
            summary = f"Lower {fraction.name} by {_SMALL_STEP} from the value that the start logs with its arguments."
            yield Proposal(summary, cost=edits.SMALLER_CACHE)
        return
    whole_gib = fraction.whole_gib or _LARGE_CARD_GIB
    largest_step = _LARGEST_BLIND_STEP if spare_gib is None else spare_gib / whole_gib
    step = min(max(_USUAL_STEP, wanted_gib / whole_gib), largest_step)
    value = ceil(round(100 * (fraction.value - step), 6)) / 100
    if 0 < value < fraction.value:
        freed_gib = (fraction.value - value) * (fraction.whole_gib or 0)
        basis, gain = _freeing(log, freed_gib)
        edit = edits.lower_utilization(value, fraction.name)
        yield Proposal.of(edit, "unchecked" if spare_gib is None else basis, gain)


def _smaller_cache(log: StartupLog, freed_gib: float) -> Iterator[Proposal]:
    """By its size, where the share is not known or does not set it."""
    cache_gib, tokens = log.figures.get("kv_available_gib"), log.figures.get("kv_tokens")
    if not (cache_gib and freed_gib):
        return
    basis, gain = _freeing(log, freed_gib)
    if (flag := format_of(log).pool_limit_flag) is None:
        size_bytes = int((cache_gib - freed_gib) * GIB)
        summary = f"Lower kv_cache_memory_bytes to {size_bytes}"
        yield Proposal.of(Edit(summary, edits.SMALLER_CACHE, {"kv_cache_memory_bytes": size_bytes}), basis, gain)
    elif tokens and (fewer := floor(tokens * (1 - freed_gib / cache_gib) / 256) * 256) > 0:
        change = FlagChange(f"Limit the cache to {fewer:,} tokens", edits.SMALLER_CACHE, flag, str(fewer))
        yield Proposal.of_flag(change, basis, gain)


def _freeing(log: StartupLog, freed_gib: float) -> tuple[Basis, str]:
    is_enough = freed_gib >= log.figures.get("allocation_gib", float("inf"))
    return "log" if is_enough else "unchecked", f"{freed_gib:.2f} GiB more stay free." if freed_gib else ""


def _spare_gib(log: StartupLog, fraction: LoggedFraction) -> float | None:
    """How much the cache can give up; None where the log does not tell its size."""
    figures = log.figures
    cache_gib = figures.get("kv_available_gib")
    if cache_gib is None and {"free_after_weights_gib", "free_after_pool_gib"} <= figures.keys():
        cache_gib = figures["free_after_weights_gib"] - figures["free_after_pool_gib"]
    if cache_gib is None and fraction.whole_gib and "weights_gib" in figures:
        cache_gib = fraction.value * fraction.whole_gib - figures["weights_gib"]
    if cache_gib is None:
        return None
    requests = figures.get("max_concurrency")
    return cache_gib * (min(0.5, 0.9 * (1 - 1 / requests)) if requests else 0.5)


def _share_of_weights(log: StartupLog) -> float | None:
    """As logged, or from the free memory around them."""
    if log.cause != "no_memory_for_cache":
        return None
    before_gib = log.figures.get("free_before_weights_gib")
    after_gib = log.figures.get("free_after_weights_gib")
    worked_out = 1 - after_gib / before_gib if before_gib and after_gib is not None else None
    return log.figures.get("least_fraction", worked_out)
