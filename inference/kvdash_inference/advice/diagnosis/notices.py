"""What else a reader of the log should know, most of it often misread."""

from collections.abc import Iterator

from kvdash_inference.advice.diagnosis.out_of_memory import held_by_others_gib
from kvdash_inference.capacity.result import Notice
from kvdash_inference.commands.judging import withheld
from kvdash_inference.engines.logs import engine_of, format_of, syntax_of
from kvdash_inference.logs.startup_log import StartupLog


def about(log: StartupLog, *, has_remedies: bool) -> Iterator[Notice]:
    if log.earlier_runs or log.is_followed_by_start:
        which = "the last that got far enough to tell" if log.is_followed_by_start else "the last"
        yield Notice("several_runs", f"The log holds several starts. This is about {which}.")
    if "command_differs" in log.tags:
        message = "The pasted command has another engine, model or settings than this start, and was not used."
        yield Notice("command_differs", message)
    if has_remedies and not (log.model and log.shows_arguments):
        lacking = "your other flags" if log.model else "your model and your other flags"
        message = f"The log does not show the command. Paste that before the log, or put in {lacking}."
        yield Notice("partial_command", message)
    if has_remedies and log.engine is None:
        message = f"The log does not tell the engine, so the commands are for {engine_of(log).title}."
        yield Notice("engine_assumed", message, "note")
    if has_remedies and format_of(log).likely_version and not log.engine_version:
        release = engine_of(log).label(log.version) if log.version else "the newest"
        yield Notice("version_assumed", f"The log names no version, so the commands are for {release}.", "note")
    yield from withheld(syntax_of(log), log.flags)
    if "cache_size_given" in log.tags:
        message = "The cache's size was given, so it does not show what the card has left."
        yield Notice("cache_size_given", message)
    yield from format_of(log).notices(log)
    yield from _about_pool(log)
    yield from _about_device(log)


def _about_pool(log: StartupLog) -> Iterator[Notice]:
    tokens, concurrency = log.figures.get("kv_tokens"), log.figures.get("max_concurrency")
    length = log.settings.get("max_model_len")
    if not tokens and not concurrency:
        # Early versions printed only blocks, and started however few there were.
        block_size = log.settings.get("block_size", format_of(log).default_block_size)
        tokens = log.figures.get("num_blocks", 0) * block_size
    if not tokens or not isinstance(length, int):
        return
    if concurrency and abs(tokens / length - concurrency) > 0.02 * concurrency + 0.01:
        yield Notice(
            "tokens_not_capacity",
            f"The logged {tokens:,} tokens count one group of this model's layers. "
            f"Go by the concurrency, which comes to {int(concurrency * length):,} tokens.",
        )
    elif log.outcome == "started" and tokens < length and not concurrency:
        held = f"The cache holds {tokens:,} tokens, less than the length of {length:,}."
        yield Notice("cache_below_length", f"{held} Longer requests will fail.")
    if "hybrid_manager_off" in log.tags:
        message = "The hybrid cache manager is off, so sliding layers keep every token."
        yield Notice("windows_not_used", message)


def _about_device(log: StartupLog) -> Iterator[Notice]:
    if others_gib := held_by_others_gib(log):
        yield Notice("held_by_others", f"Other processes held {others_gib:.2f} GiB of the GPU. See nvidia-smi.")
    if log.lacks_cache and log.settings.get("cpu_offload_gb"):
        yield Notice(
            "offload_is_not_cache",
            "cpu_offload_gb moves weights to the host, not the cache: one whole request must still fit on the GPU.",
        )
