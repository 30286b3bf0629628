"""Remedies for a lack of memory, worked out from a log's figures with no knowledge of the model."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil, floor

from kvdash_inference.advice.diagnosis.result import Proposal
from kvdash_inference.advice.diagnosis.setup import ROUNDING_GIB
from kvdash_inference.logs import Report

HIGHEST_FRACTION = 0.95
NO_GRAPHS = Proposal("Turn CUDA graphs off.", {"enforce_eager": True}, "Each token comes more slowly.")

_USABLE_CACHE_GIB = 2.0
_LONGEST_UNCHUNKED_TOKENS = 32_768


@dataclass(frozen=True)
class Fraction:
    """An engine's share of memory. Each engine names it differently, and takes it of something else."""

    name: str
    value: float
    whole_gib: float | None


def for_more_cache(report: Report) -> Iterator[Proposal]:
    if "too_few_state_blocks" in report.tags and (blocks := report.figures.get("state_blocks")):
        cost = f"At most {blocks:,} requests run at once."
        yield Proposal(f"Lower max_num_seqs to {blocks:,}.", {"max_num_seqs": blocks}, cost, "log")
        return
    found = [*_shorter_length(report), *_fp8_cache(report), *_larger_fraction(report)]
    yield from found
    if not any(proposal.basis == "log" for proposal in found):
        yield from _fewer_weights(report)


def for_more_room(report: Report) -> Iterator[Proposal]:
    """Before the cache is sized its share is not the trouble. After, it took what graphs and sampling needed."""
    is_sized = {"kv_available_gib", "kv_tokens", "num_blocks"} & report.figures.keys()
    if not is_sized and not {"warming_sampler", "capturing_graphs", "allocating_cache"} & report.tags:
        if "weights_gib" in report.figures:
            yield _smaller_steps(report)
        yield from _fewer_weights(report)
        return
    yield from _smaller_fraction(report)
    if "warming_sampler" in report.tags and (sequences := report.settings.get("max_num_seqs", 256) // 4):
        cost = f"At most {sequences:,} requests run at once."
        yield Proposal(f"Lower max_num_seqs to {sequences:,}.", {"max_num_seqs": sequences}, cost)
    if report.engine == "trtllm" or report.settings.get("enforce_eager"):
        yield _smaller_steps(report)
    else:
        yield NO_GRAPHS


def _shorter_length(report: Report) -> Iterator[Proposal]:
    figures, asked = report.figures, report.settings.get("max_model_len")
    tokens = figures.get("longest_model_len") or figures.get("kv_tokens")
    if not tokens and isinstance(asked, int) and figures.get("kv_needed_gib") and "kv_available_gib" in figures:
        # The versions that give no estimate kept every token of every layer, so the need is proportional.
        share = (figures["kv_available_gib"] - ROUNDING_GIB) / (figures["kv_needed_gib"] + ROUNDING_GIB)
        tokens = floor(asked * share / 256) * 256
    if not tokens or tokens < 0 or (isinstance(asked, int) and tokens >= asked):
        return
    changes: dict[str, object] = {"max_model_len": tokens}
    is_v0 = report.engine == "vllm" and "kv_needed_gib" not in figures and "longest_model_len" not in figures
    if is_v0 and isinstance(asked, int) and tokens <= _LONGEST_UNCHUNKED_TOKENS < asked:
        # The V0 engine chunked prefills only above that length, and unchunked ones take the cache's memory.
        changes["enable_chunked_prefill"] = True
    cost, gain = f"Requests over {tokens:,} tokens are refused.", f"The cache as it was holds {tokens:,} tokens."
    yield Proposal(f"Lower max_model_len to {tokens:,}.", changes, cost, "log", gain)


def _fp8_cache(report: Report) -> Iterator[Proposal]:
    share = _held_share(report)
    is_rounded = report.settings.get("kv_cache_dtype") == "fp8" or "kv_cache_dtype" in report.other_flags
    if share and share > 0.52 and not is_rounded and report.engine != "trtllm":
        cost = "Keys and values are rounded to 8 bits. It needs an Ampere card or a newer one."
        gain = f"A token takes half the bytes, so the cache holds {2 * share:.2f} requests."
        yield Proposal("Keep the cache in fp8.", {"kv_cache_dtype": "fp8"}, cost, "log", gain)


def _larger_fraction(report: Report) -> Iterator[Proposal]:
    fraction, missing_gib = _fraction(report), _missing_gib(report)
    cost = "Less of the device is left for other processes and for spikes."
    if fraction.value >= HIGHEST_FRACTION or "cache_size_given" in report.tags:
        return
    if least := _least_static_fraction(report):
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
        is_need_known = _held_share(report) is not None
        if value == wanted or (not is_need_known and report.figures["kv_available_gib"] + grown_gib > 0):
            summary, gain = f"Raise {fraction.name} to {value}.", f"The cache grows by {grown_gib:.2f} GiB."
            yield Proposal(summary, {fraction.name: value}, cost, "log" if is_need_known else "unchecked", gain)


def _smaller_fraction(report: Report) -> Iterator[Proposal]:
    fraction, figures = _fraction(report), report.figures
    wanted_gib = 2 * figures.get("allocation_gib", 0) + 1
    step = max(0.05, wanted_gib / fraction.whole_gib if fraction.whole_gib else 0)
    value = floor(round(100 * (fraction.value - step), 6)) / 100
    cost, summary = "A smaller cache, so fewer requests at once.", f"Lower {fraction.name} to {value}."
    if not fraction.whole_gib or not figures.get("kv_available_gib"):
        yield from [Proposal(summary, {fraction.name: value}, cost)] * (value > 0)
        return
    freed_gib = (fraction.value - value) * fraction.whole_gib
    request_gib = figures["kv_available_gib"] / max(figures.get("max_concurrency", 2), 1)
    if value > 0 and figures["kv_available_gib"] - freed_gib > request_gib:
        yield Proposal(summary, {fraction.name: value}, cost, "log", f"{freed_gib:.2f} GiB more stay free.")


def _smaller_steps(report: Report) -> Proposal:
    tokens = max(min(report.settings.get("max_num_batched_tokens", 2048) // 2, 2048), 64)
    changes = {"max_num_batched_tokens": tokens, "max_num_seqs": min(report.settings.get("max_num_seqs", 32), 32)}
    summary = f"Work on at most {tokens:,} tokens and {changes['max_num_seqs']} requests a step."
    return Proposal(summary, {**changes, "enable_chunked_prefill": True}, "Long prompts take more steps.")


def _fewer_weights(report: Report) -> Iterator[Proposal]:
    if not report.settings.get("quantization") and report.engine != "trtllm":
        cost = "Weights are rounded to 8 bits. A checkpoint that is quantised already gains nothing."
        yield Proposal("Quantise the weights to fp8 at load.", {"quantization": "fp8"}, cost)
    tp = 2 * report.settings.get("tensor_parallel_size", 1)
    yield Proposal(f"Spread the model over {tp} devices.", {"tensor_parallel_size": tp}, "Twice the GPUs.")


def _held_share(report: Report) -> float | None:
    """How much of one request the cache holds."""
    figures, asked = report.figures, report.figures.get("input_tokens") or report.settings.get("max_model_len")
    if figures.get("kv_needed_gib") and "kv_available_gib" in figures:
        return (figures["kv_available_gib"] - ROUNDING_GIB) / (figures["kv_needed_gib"] + ROUNDING_GIB)
    tokens = figures.get("kv_tokens") or figures.get("longest_model_len")
    return tokens / asked if tokens and isinstance(asked, int) and asked else None


def _missing_gib(report: Report) -> float | None:
    available_gib, share = report.figures.get("kv_available_gib"), _held_share(report)
    if available_gib is None:
        return None
    if share and share > 0:
        return max(1.01 * available_gib / share - available_gib, 0.01)
    return _USABLE_CACHE_GIB - min(available_gib, 0)


def _least_static_fraction(report: Report) -> float | None:
    """The share that SGLang's weights take by themselves."""
    if report.cause != "no_memory_for_cache" or report.engine != "sglang":
        return None
    before_gib, after_gib = (report.figures.get(f"free_{when}_weights_gib") for when in ("before", "after"))
    worked_out = 1 - after_gib / before_gib if before_gib and after_gib is not None else None
    return report.figures.get("least_fraction", worked_out)


def _fraction(report: Report) -> Fraction:
    figures = report.figures
    name, default, whole = {
        "sglang": ("mem_fraction_static", 0.88, "free_before_weights_gib"),
        "trtllm": ("kv_cache_free_gpu_mem_fraction", 0.9, "free_after_weights_gib"),
    }.get(report.engine or "", ("gpu_memory_utilization", 0.9, "gpu_total_gib"))
    value = report.settings.get(name, default)
    # Where the whole is not printed, what the share is known to hold gives the least that it can be.
    held_gib = figures.get("kv_available_gib", 0) + figures.get("weights_gib", 0) * (report.engine != "trtllm")
    return Fraction(name, value, figures.get(whole) or (held_gib / value if held_gib > 0 else None))
