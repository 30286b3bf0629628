"""The changes of SGLang's own flags and variables that answer a failure in its log."""

from collections.abc import Iterator

from kvdash_inference.commands.flags import FlagChange
from kvdash_inference.logs.startup_log import StartupLog

_WORKSPACE_BYTES = 2**30


def own_changes(log: StartupLog) -> Iterator[FlagChange]:
    if seconds := log.figures.get("watchdog_s"):
        summary = "If the step was only slow, as when kernels are compiled, let the watchdog wait longer"
        yield FlagChange(summary, "A real hang is noticed later.", "watchdog_timeout", str(4 * seconds))
    if "workspace_full" in log.tags:
        summary = "Give FlashInfer a workspace of 1 GiB"
        cost = "The workspace must fit beside the cache."
        yield FlagChange(summary, cost, "SGLANG_FLASHINFER_WORKSPACE_SIZE", str(_WORKSPACE_BYTES))
    if "host_cache_too_large" in log.tags:
        summary = "Leave out the hierarchical cache, or make it smaller with --hicache-size"
        yield FlagChange(summary, "Evicted blocks are computed again.", "enable_hierarchical_cache")
