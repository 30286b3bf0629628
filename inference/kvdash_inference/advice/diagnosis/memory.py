"""Remedies for a lack of memory, worked out from a log's figures with no knowledge of the model."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil, floor

from kvdash_inference.advice.diagnosis.logged_check import ROUNDING_GIB
from kvdash_inference.advice.diagnosis.result import Proposal
from kvdash_inference.engines.logs import format_of, syntax_of
from kvdash_inference.logs.startup_log import StartupLog

# Below what a checked remedy may ask for, since nothing here counts the room that a warm-up needs.
HIGHEST_FRACTION = 0.95
NO_GRAPHS = Proposal("Turn CUDA graphs off.", {"enforce_eager": True}, "Each token comes more slowly.")

_USABLE_CACHE_GIB = 2.0
_LONGEST_UNCHUNKED_TOKENS = 32_768


@dataclass(frozen=True)
class Fraction:
    """A `MemoryFraction` as this start had it."""

    name: str
    value: float
    whole_gib: float | None


def for_more_cache(log: StartupLog) -> Iterator[Proposal]:
    if "too_few_state_blocks" in log.tags and (blocks := log.figures.get("state_blocks")):
        cost = f"At most {blocks:,} requests run at once."
        yield Proposal(f"Lower max_num_seqs to {blocks:,}.", {"max_num_seqs": blocks}, cost, "log")
        return
    found = [*_shorter_length(log), *_fp8_cache(log), *_larger_fraction(log)]
    yield from found
    if not any(proposal.basis == "log" for proposal in found):
        yield from _fewer_weights(log)


def for_more_room(log: StartupLog) -> Iterator[Proposal]:
    """Before the cache is sized its share is not the trouble. After, it took what graphs and sampling needed."""
    is_sized = {"kv_available_gib", "kv_tokens", "num_blocks"} & log.figures.keys()
    if not is_sized and not {"warming_sampler", "capturing_graphs", "allocating_cache"} & log.tags:
        if "weights_gib" in log.figures:
            yield _smaller_steps(log)
        yield from _fewer_weights(log)
        return
    yield from _smaller_fraction(log)
    if "warming_sampler" in log.tags and (sequences := log.settings.get("max_num_seqs", 256) // 4):
        cost = f"At most {sequences:,} requests run at once."
        yield Proposal(f"Lower max_num_seqs to {sequences:,}.", {"max_num_seqs": sequences}, cost)
    if log.settings.get("enforce_eager") or not _has_setting(log, "enforce_eager"):
        yield _smaller_steps(log)
    else:
        yield NO_GRAPHS


def _shorter_length(log: StartupLog) -> Iterator[Proposal]:
    figures, asked = log.figures, log.settings.get("max_model_len")
    tokens = figures.get("longest_model_len") or figures.get("kv_tokens")
    if not tokens and isinstance(asked, int) and (share := _held_share(log)):
        # The versions that give no estimate kept every token of every layer, so the need is proportional.
        tokens = floor(asked * share / 256) * 256
    if not tokens or tokens < 0 or (isinstance(asked, int) and tokens >= asked):
        return
    changes: dict[str, object] = {"max_model_len": tokens}
    if "chunks_only_past_32k" in log.tags and isinstance(asked, int) and tokens <= _LONGEST_UNCHUNKED_TOKENS < asked:
        # At the shorter length its prefills would no longer be chunked, and would take the cache's memory.
        changes["enable_chunked_prefill"] = True
    cost, gain = f"Requests over {tokens:,} tokens are refused.", f"The cache as it was holds {tokens:,} tokens."
    yield Proposal(f"Lower max_model_len to {tokens:,}.", changes, cost, "log", gain)


def _fp8_cache(log: StartupLog) -> Iterator[Proposal]:
    share = _held_share(log)
    is_rounded = log.settings.get("kv_cache_dtype") == "fp8" or "kv_cache_dtype" in log.other_flags
    if share and share > 0.52 and not is_rounded and _has_setting(log, "kv_cache_dtype"):
        cost = "Keys and values are rounded to 8 bits. It needs an Ampere card or a newer one."
        gain = f"A token takes half the bytes, so the cache holds {2 * share:.2f} requests."
        yield Proposal("Keep the cache in fp8.", {"kv_cache_dtype": "fp8"}, cost, "log", gain)


def _larger_fraction(log: StartupLog) -> Iterator[Proposal]:
    fraction, missing_gib = _fraction(log), _missing_gib(log)
    cost = "Less of the device is left for other processes and for spikes."
    if fraction.value >= HIGHEST_FRACTION or "cache_size_given" in log.tags:
        return
    if least := _least_static_fraction(log):
        value = min(ceil(100 * least + 5) / 100, HIGHEST_FRACTION)
        if value - least >= 0.01 and value > fraction.value:
            gain = f"The weights take {least:.3f}; the rest of the share is cache."
            yield Proposal(f"Raise {fraction.name} to {value}.", {fraction.name: value}, cost, "log", gain)
    elif missing_gib is None:
        yield Proposal(f"Raise {fraction.name} to {HIGHEST_FRACTION}.", {fraction.name: HIGHEST_FRACTION}, cost)
    elif fraction.whole_gib:
        wanted = ceil(100 * (fraction.value + missing_gib / fraction.whole_gib)) / 100
        value = min(wanted, HIGHEST_FRACTION)
        grown_gib = (value - fraction.value) * fraction.whole_gib
        # Where the log does not say what a request needs, any cache is worth a try.
        is_need_known = _held_share(log) is not None
        if value == wanted or (not is_need_known and log.figures["kv_available_gib"] + grown_gib > 0):
            summary, gain = f"Raise {fraction.name} to {value}.", f"The cache grows by {grown_gib:.2f} GiB."
            yield Proposal(summary, {fraction.name: value}, cost, "log" if is_need_known else "unchecked", gain)


def _smaller_fraction(log: StartupLog) -> Iterator[Proposal]:
    fraction, figures = _fraction(log), log.figures
    wanted_gib = 2 * figures.get("allocation_gib", 0) + 1
    step = max(0.05, wanted_gib / fraction.whole_gib if fraction.whole_gib else 0)
    value = floor(round(100 * (fraction.value - step), 6)) / 100
    cost, summary = "A smaller cache, so fewer requests at once.", f"Lower {fraction.name} to {value}."
    if not fraction.whole_gib or not figures.get("kv_available_gib"):
        if value > 0:
            yield Proposal(summary, {fraction.name: value}, cost)
        return
    freed_gib = (fraction.value - value) * fraction.whole_gib
    request_gib = figures["kv_available_gib"] / max(figures.get("max_concurrency", 2), 1)
    if value > 0 and figures["kv_available_gib"] - freed_gib > request_gib:
        yield Proposal(summary, {fraction.name: value}, cost, "log", f"{freed_gib:.2f} GiB more stay free.")


def _smaller_steps(log: StartupLog) -> Proposal:
    tokens = max(min(log.settings.get("max_num_batched_tokens", 2048) // 2, 2048), 64)
    changes = {"max_num_batched_tokens": tokens, "max_num_seqs": min(log.settings.get("max_num_seqs", 32), 32)}
    summary = f"Work on at most {tokens:,} tokens and {changes['max_num_seqs']} requests a step."
    return Proposal(summary, {**changes, "enable_chunked_prefill": True}, "Long prompts take more steps.")


def _fewer_weights(log: StartupLog) -> Iterator[Proposal]:
    if not log.settings.get("quantization") and _has_setting(log, "quantization"):
        cost = "Weights are rounded to 8 bits. A checkpoint that is quantised already gains nothing."
        yield Proposal("Quantise the weights to fp8 at load.", {"quantization": "fp8"}, cost)
    tp = 2 * log.settings.get("tensor_parallel_size", 1)
    yield Proposal(f"Spread the model over {tp} devices.", {"tensor_parallel_size": tp}, "Twice the GPUs.")


def _held_share(log: StartupLog) -> float | None:
    """How much of one request the cache holds."""
    figures, asked = log.figures, log.figures.get("input_tokens") or log.settings.get("max_model_len")
    if figures.get("kv_needed_gib") and "kv_available_gib" in figures:
        return (figures["kv_available_gib"] - ROUNDING_GIB) / (figures["kv_needed_gib"] + ROUNDING_GIB)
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
    """The share that the weights take by themselves, where the log gives it or the free memory around them."""
    if log.cause != "no_memory_for_cache":
        return None
    before_gib, after_gib = (log.figures.get(f"free_{when}_weights_gib") for when in ("before", "after"))
    worked_out = 1 - after_gib / before_gib if before_gib and after_gib is not None else None
    return log.figures.get("least_fraction", worked_out)


def _fraction(log: StartupLog) -> Fraction:
    kind, figures = format_of(log).fraction, log.figures
    value = log.settings.get(kind.name, kind.default)
    # Where the whole is not printed, what the share is known to hold gives the least that it can be.
    held_gib = figures.get("kv_available_gib", 0) + figures.get("weights_gib", 0) * kind.covers_weights
    least_whole_gib = held_gib / value if held_gib > 0 else None
    return Fraction(kind.name, value, figures.get(kind.whole) or least_whole_gib)


def _has_setting(log: StartupLog, name: str) -> bool:
    return name in syntax_of(log).spellings
