"""Remedies for a cache that is too small, worked out from a log's figures."""

import re
from collections.abc import Iterator
from math import floor

from kvdash_inference.advice.diagnosis.fraction import larger_share
from kvdash_inference.advice.diagnosis.logged_check import ROUNDING_GIB
from kvdash_inference.advice.diagnosis.result import Proposal
from kvdash_inference.advice.remedies import edits
from kvdash_inference.capacity.parallel import tensor_parallel_obstacle
from kvdash_inference.capacity.setting_values import DTYPES
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.engines.logs import format_of, syntax_of
from kvdash_inference.logs.startup_log import StartupLog

_USABLE_CACHE_GIB = 2.0
# What an engine that sizes its cache after the warm-up is taken to lose by then, on any model.
_WARM_UP_GIB = 3.0
_LONGEST_UNCHUNKED_TOKENS = 32_768
_QUANTISED_NAME = re.compile(r"(?i)awq|gptq|gguf|bnb|fp[48]|int[48]|w[48]a\d|[48]-?bit")


def for_more_cache(log: StartupLog, shape: ModelShape | None) -> Iterator[Proposal]:
    if "too_few_state_blocks" in log.tags and (blocks := log.figures.get("state_blocks")):
        yield Proposal.of(edits.lower_sequences(int(blocks)), "log")
        return
    larger = larger_share(log, _missing_gib(log), is_need_known=_held_share(log) is not None)
    found = [*half_precision(log), *_shorter_length(log), *_fp8_cache(log), *larger]
    yield from found
    if not any(proposal.basis == "log" for proposal in found):
        yield from fewer_weights(log, shape)


def half_precision(log: StartupLog) -> Iterator[Proposal]:
    if log.settings.get("dtype") == "float32":
        gain = "The weights and the cache take half the bytes."
        yield Proposal("Run in 16 bits: leave out dtype.", {"dtype": None}, "Values are rounded more.", gain=gain)


def fewer_weights(log: StartupLog, shape: ModelShape | None) -> Iterator[Proposal]:
    is_stored_quantised = shape.quantization if shape else _QUANTISED_NAME.search(log.model or "")
    if not (is_stored_quantised or log.settings.get("quantization")) and has_setting(log, "quantization"):
        edit = edits.quantise("fp8")
        cost = f"{edit.cost} Some versions load the 16-bit weights first: then name a checkpoint that is quantised."
        if shape is None:
            edit = edit._replace(summary=f"{edit.summary}, unless the checkpoint is quantised already")
        yield Proposal.of(edit._replace(cost=cost))
    tp = 2 * log.settings.get("tensor_parallel_size", 1)
    if shape and tensor_parallel_obstacle(shape, tp):
        changes = {"pipeline_parallel_size": 2 * log.settings.get("pipeline_parallel_size", 1)}
        yield Proposal("Spread the layers over twice as many devices.", changes, "Twice the GPUs.")
    else:
        yield Proposal(f"Spread the model over {tp} devices.", {"tensor_parallel_size": tp}, "Twice the GPUs.")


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
    yield Proposal.of(edit, "log", f"A request of {tokens:,} tokens fits in the cache that this start had.")


def _shorter_than_bound(tokens: float, bound_gib: float) -> Iterator[Proposal]:
    if bound_gib > _WARM_UP_GIB and (fewer := floor(tokens * (1 - _WARM_UP_GIB / bound_gib) / 256) * 256) > 0:
        gain = f"That leaves {_WARM_UP_GIB:g} GiB of the logged cache for the warm-up."
        yield Proposal.of(edits.lower_length(fewer), gain=gain)


def _fp8_cache(log: StartupLog) -> Iterator[Proposal]:
    share = _held_share(log)
    is_rounded = log.settings.get("kv_cache_dtype", "auto") not in DTYPES
    if share and share > 0.52 and not is_rounded and has_setting(log, "kv_cache_dtype"):
        cost = f"{edits.FP8_CACHE.cost} It needs an Ampere card or a newer one."
        gain = f"A token takes half the bytes, so the cache holds {2 * share:.2f} requests."
        yield Proposal.of(edits.FP8_CACHE._replace(cost=cost), "log", gain)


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


def has_setting(log: StartupLog, name: str) -> bool:
    return name in syntax_of(log).spellings
