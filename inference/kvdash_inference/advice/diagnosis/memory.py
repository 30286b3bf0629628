"""Remedies for a lack of memory, worked out from a log's figures with no knowledge of the model."""

from collections.abc import Iterator
from math import ceil, floor
from typing import NamedTuple

from kvdash_inference.advice.diagnosis.logged_check import ROUNDING_GIB
from kvdash_inference.advice.diagnosis.result import Proposal
from kvdash_inference.advice.remedies import edits
from kvdash_inference.advice.remedies.edits import HIGHEST_UTILIZATION
from kvdash_inference.capacity.setting_values import DTYPES
from kvdash_inference.engines.logs import format_of, syntax_of
from kvdash_inference.logs.startup_log import StartupLog

_USABLE_CACHE_GIB = 2.0
# What an engine that sizes its cache after the warm-up is taken to lose by then, on any model.
_WARM_UP_GIB = 3.0
_LONGEST_UNCHUNKED_TOKENS = 32_768


class LoggedFraction(NamedTuple):
    """A `MemoryFraction` as this start had it."""

    name: str
    value: float
    whole_gib: float | None


def for_more_cache(log: StartupLog) -> Iterator[Proposal]:
    if "too_few_state_blocks" in log.tags and (blocks := log.figures.get("state_blocks")):
        yield Proposal.of(edits.lower_sequences(int(blocks)), "log")
        return
    found = [*_shorter_length(log), *_fp8_cache(log), *_larger_fraction(log)]
    yield from found
    if not any(proposal.basis == "log" for proposal in found):
        yield from _fewer_weights(log)


def for_more_room(log: StartupLog) -> Iterator[Proposal]:
    """The cache's share can be the trouble only once the cache has been sized."""
    is_sized = {"kv_available_gib", "kv_tokens", "num_blocks"} & log.figures.keys()
    if not is_sized and not {"warming_sampler", "capturing_graphs", "allocating_cache"} & log.tags:
        if "weights_gib" in log.figures:
            yield _smaller_steps(log)
        yield from _fewer_weights(log)
        return
    yield from _smaller_fraction(log)
    if "warming_sampler" in log.tags and (sequences := log.settings.get("max_num_seqs", 256) // 4):
        yield Proposal.of(edits.lower_sequences(sequences))
    if log.settings.get("enforce_eager") or not _has_setting(log, "enforce_eager"):
        yield _smaller_steps(log)
    else:
        yield Proposal.of(edits.NO_GRAPHS)


def _shorter_length(log: StartupLog) -> Iterator[Proposal]:
    figures, asked = log.figures, log.settings.get("max_model_len")
    tokens = figures.get("longest_model_len") or figures.get("kv_tokens")
    if not tokens and isinstance(asked, int) and (share := _held_share(log)):
        # Versions that give no estimate kept all tokens in all layers, so the need is linear.
        tokens = floor(asked * share / 256) * 256
    if tokens and format_of(log).has_upper_bound(log):
        yield from _shorter_than_bound(tokens, figures["kv_available_gib"])
        return
    if not tokens or tokens < 0 or (isinstance(asked, int) and tokens >= asked):
        return
    edit = edits.lower_length(int(tokens))
    was_chunked = isinstance(asked, int) and asked > _LONGEST_UNCHUNKED_TOKENS
    if "chunks_only_past_32k" in log.tags and was_chunked and tokens <= _LONGEST_UNCHUNKED_TOKENS:
        # Unchunked, as they would be at this length, prefills would take the cache's memory.
        edit = edit._replace(settings={**edit.settings, "enable_chunked_prefill": True})
    yield Proposal.of(edit, "log", f"The cache as it was holds {tokens:,} tokens.")


def _shorter_than_bound(tokens: float, bound_gib: float) -> Iterator[Proposal]:
    if bound_gib > _WARM_UP_GIB and (fewer := floor(tokens * (1 - _WARM_UP_GIB / bound_gib) / 256) * 256) > 0:
        gain = f"That leaves {_WARM_UP_GIB:g} GiB of the logged cache for the warm-up."
        yield Proposal.of(edits.lower_length(fewer), gain=gain)


def _fp8_cache(log: StartupLog) -> Iterator[Proposal]:
    share = _held_share(log)
    is_rounded = log.settings.get("kv_cache_dtype", "auto") not in DTYPES
    if share and share > 0.52 and not is_rounded and _has_setting(log, "kv_cache_dtype"):
        cost = f"{edits.FP8_CACHE.cost} It needs an Ampere card or a newer one."
        gain = f"A token takes half the bytes, so the cache holds {2 * share:.2f} requests."
        yield Proposal.of(edits.FP8_CACHE._replace(cost=cost), "log", gain)


def _larger_fraction(log: StartupLog) -> Iterator[Proposal]:
    (name, present, whole_gib), missing_gib = _fraction(log), _missing_gib(log)
    # With no check to confirm it, one more point is not worth a restart.
    if round(present + 0.01, 6) >= HIGHEST_UTILIZATION or "cache_size_given" in log.tags:
        return
    if least := _least_static_fraction(log):
        value = min(ceil(100 * least + 5) / 100, HIGHEST_UTILIZATION)
        if value - least >= 0.01 and value > present:
            gain = f"The weights take {least:.3f}; the rest of the share is cache."
            yield Proposal.of(edits.raise_utilization(value, name), "log", gain)
    elif missing_gib is None:
        yield Proposal.of(edits.raise_utilization(HIGHEST_UTILIZATION, name))
    elif whole_gib:
        wanted = ceil(100 * (present + missing_gib / whole_gib)) / 100
        value = min(wanted, HIGHEST_UTILIZATION)
        grown_gib = (value - present) * whole_gib
        edit = edits.raise_utilization(value, name)
        gain = f"The cache grows by {grown_gib:.2f} GiB."
        # Where the log does not say what a request needs, any cache is worth a try.
        is_need_known = _held_share(log) is not None
        has_cache = log.figures["kv_available_gib"] + grown_gib > 0
        if value == wanted or (has_cache and not is_need_known):
            yield Proposal.of(edit, "log" if is_need_known else "unchecked", gain)


def _smaller_fraction(log: StartupLog) -> Iterator[Proposal]:
    name, present, whole_gib = _fraction(log)
    wanted_gib = 2 * log.figures.get("allocation_gib", 0) + 1
    step = max(0.05, wanted_gib / whole_gib if whole_gib else 0)
    if (value := floor(round(100 * (present - step), 6)) / 100) <= 0:
        return
    edit, cache_gib = edits.lower_utilization(value, name), log.figures.get("kv_available_gib")
    if not (whole_gib and cache_gib):
        yield Proposal.of(edit)
        return
    freed_gib = (present - value) * whole_gib
    request_gib = cache_gib / max(log.figures.get("max_concurrency", 2), 1)
    if cache_gib - freed_gib > request_gib:
        yield Proposal.of(edit, "log", f"{freed_gib:.2f} GiB more stay free.")


def _smaller_steps(log: StartupLog) -> Proposal:
    tokens = max(min(log.settings.get("max_num_batched_tokens", 2048) // 2, 2048), 64)
    sequences = min(log.settings.get("max_num_seqs", 32), 32)
    summary = f"Work on at most {tokens:,} tokens and {sequences} requests a step."
    changes = {"max_num_batched_tokens": tokens, "max_num_seqs": sequences}
    changes["enable_chunked_prefill"] = True
    return Proposal(summary, changes, "Long prompts take more steps.")


def _fewer_weights(log: StartupLog) -> Iterator[Proposal]:
    if not log.settings.get("quantization") and _has_setting(log, "quantization"):
        edit = edits.quantise("fp8")
        cost = f"{edit.cost} A checkpoint that is quantised already gains nothing."
        yield Proposal.of(edit._replace(cost=cost))
    tp = 2 * log.settings.get("tensor_parallel_size", 1)
    summary = f"Spread the model over {tp} devices."
    yield Proposal(summary, {"tensor_parallel_size": tp}, "Twice the GPUs.")


def _held_share(log: StartupLog) -> float | None:
    """How much of one request the cache holds."""
    figures = log.figures
    asked = log.figures.get("input_tokens") or log.settings.get("max_model_len")
    if figures.get("kv_needed_gib") and "kv_available_gib" in figures:
        least_cache_gib = figures["kv_available_gib"] - ROUNDING_GIB
        least_cache_gib -= _WARM_UP_GIB * format_of(log).has_upper_bound(log)
        return least_cache_gib / (figures["kv_needed_gib"] + ROUNDING_GIB)
    tokens = figures.get("kv_tokens") or figures.get("longest_model_len")
    return tokens / asked if tokens and isinstance(asked, int) and asked else None


def _missing_gib(log: StartupLog) -> float | None:
    available_gib, share = log.figures.get("kv_available_gib"), _held_share(log)
    if available_gib is None:
        return None
    if share and share > 0:
        return max(1.01 * available_gib / share - available_gib, 0.01)
    return _USABLE_CACHE_GIB - min(available_gib, 0)


def _least_static_fraction(log: StartupLog) -> float | None:
    """The share that the weights alone take, as logged or from the free memory around them."""
    if log.cause != "no_memory_for_cache":
        return None
    before_gib = log.figures.get("free_before_weights_gib")
    after_gib = log.figures.get("free_after_weights_gib")
    worked_out = 1 - after_gib / before_gib if before_gib and after_gib is not None else None
    return log.figures.get("least_fraction", worked_out)


def _fraction(log: StartupLog) -> LoggedFraction:
    kind, figures = format_of(log).fraction, log.figures
    value = log.settings.get(kind.name, 1.0 if format_of(log).sizes_after_warm_up(log) else kind.default)
    # Where the whole is not printed, what the share holds gives the least that it can be.
    weights_gib = figures.get("weights_gib", 0) if kind.covers_weights else 0
    held_gib = figures.get("kv_available_gib", 0) + weights_gib
    least_whole_gib = held_gib / value if held_gib > 0 else None
    return LoggedFraction(kind.name, value, figures.get(kind.whole) or least_whole_gib)


def _has_setting(log: StartupLog, name: str) -> bool:
    return name in syntax_of(log).spellings
