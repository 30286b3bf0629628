"""What else a reader of the log should know, most of it often misread."""

from collections.abc import Iterator

from kvdash_inference.capacity.result import Notice
from kvdash_inference.commands.flags import unmodelled_notices
from kvdash_inference.logs import Report

_HELD_BY_OTHERS_GIB = 1.0


def about(report: Report, *, has_remedies: bool) -> Iterator[Notice]:
    if report.earlier_runs or report.is_followed_by_start:
        which = "the last that got far enough to tell" if report.is_followed_by_start else "the last"
        yield Notice("several_runs", f"The log holds several starts. This is about {which}.")
    if has_remedies and report.model is None:
        yield Notice("partial_command", "The log does not show the command. Put in your model and your other flags.")
    if report.engine == "vllm":
        yield from unmodelled_notices(report.other_flags, {})
    if "cache_size_given" in report.tags:
        yield Notice("cache_size_given", "The cache's size was given, so it does not show what the card has left.")
    yield from _about_pool(report)
    yield from _about_device(report)


def _about_pool(report: Report) -> Iterator[Notice]:
    tokens, concurrency = report.figures.get("kv_tokens"), report.figures.get("max_concurrency")
    length = report.settings.get("max_model_len")
    if report.engine == "trtllm" and tokens and report.outcome == "unknown" and "profiled" not in report.tags:
        yield Notice("pool_may_be_temporary", "The PyTorch back end profiles with a small pool first. This may be it.")
    if report.engine == "vllm" and not tokens and not concurrency:
        # Early versions printed only blocks, and started however few there were.
        tokens = report.figures.get("num_blocks", 0) * report.settings.get("block_size", 16)
    if not tokens or not isinstance(length, int):
        return
    if concurrency and abs(tokens / length - concurrency) > 0.02 * concurrency + 0.01:
        yield Notice(
            "tokens_not_capacity",
            f"The logged {tokens:,} tokens count one group of this model's layers. "
            f"Go by the concurrency, which comes to {int(concurrency * length):,} tokens.",
        )
    elif report.outcome == "started" and tokens < length and not concurrency:
        message = f"The cache holds {tokens:,} tokens, less than the length of {length:,}. Longer requests will fail."
        yield Notice("cache_below_length", message)
    if "hybrid_manager_off" in report.tags:
        yield Notice("windows_not_used", "The hybrid cache manager is off, so sliding layers keep every token.")


def _about_device(report: Report) -> Iterator[Notice]:
    figures = report.figures
    if {"process_gib", "gpu_total_gib", "free_at_failure_gib"} <= figures.keys():
        others_gib = figures["gpu_total_gib"] - figures["free_at_failure_gib"] - figures["process_gib"]
        if others_gib > _HELD_BY_OTHERS_GIB:
            yield Notice("held_by_others", f"Other processes held {others_gib:.2f} GiB of the GPU. See nvidia-smi.")
    if report.cause in ("kv_cache_too_small", "no_memory_for_cache") and report.settings.get("cpu_offload_gb"):
        yield Notice(
            "offload_is_not_cache",
            "cpu_offload_gb moves weights to the host, not the cache: one whole request must still fit on the GPU.",
        )
