"""Sums up the lines of one run."""

from collections.abc import Mapping, Sequence
from typing import Any

from kvdash_inference.logs.arguments import logged_arguments
from kvdash_inference.logs.cleaning import Text
from kvdash_inference.logs.first_error import first_error
from kvdash_inference.logs.lines import Phase
from kvdash_inference.logs.log_format import LineMatch, LogFormat, tightest
from kvdash_inference.logs.runs import SELF_KILLING_TAGS, failures_of, is_ready
from kvdash_inference.logs.stages import is_in_tower, stage_of, tracebacks
from kvdash_inference.logs.startup_log import Outcome, StartupLog

_TRACEBACK_CHARS = 200_000
_CAUSES_OF_ANY_STAGE = ("out_of_memory", "host_out_of_memory", "killed", "other")


def summarise(matches: Sequence[LineMatch], log_format: LogFormat | None, text: Text) -> StartupLog:
    """With no format, the lines are only those that every engine shares."""
    figures = log_format.figures(matches) if log_format else tightest(matches)
    version, gpu = figures.pop("engine_version", None), figures.pop("gpu", None)
    arguments = logged_arguments(matches, log_format, version, text, figures) if log_format else {}
    failures = failures_of(matches)
    cause = _cause(failures, figures, matches, text)
    tags = {match.line.tag for match in (*failures, *_progress(matches)) if match.line.tag}
    if any(match.line.lists in ("asked", "all") for match in matches):
        tags.add("arguments_shown")
    error = stage = None
    if failures:
        error = first_error(text, failures[0].start, failures[0].start + _TRACEBACK_CHARS)
    if failures and cause in _CAUSES_OF_ANY_STAGE:
        frames = tracebacks(matches, failures, text)
        stage = stage_of(matches, failures, log_format, frames)
        if is_in_tower(log_format, frames):
            tags.add("in_tower")
    return StartupLog(
        engine_version=version,
        gpu=gpu,
        figures=figures,
        tags=frozenset(tags),
        outcome=_outcome(cause, matches),
        cause=cause,
        stage=stage,
        error=error,
        **arguments,
    )


def _progress(matches: Sequence[LineMatch]) -> list[LineMatch]:
    return [match for match in matches if not match.line.cause]


def _cause(
    failures: Sequence[LineMatch], figures: Mapping[str, Any], matches: Sequence[LineMatch], text: Text
) -> str | None:
    has_no_cache = figures.get("kv_available_gib", 1) < 0 or figures.get("num_blocks", 1) == 0
    if has_no_cache and not any(map(is_ready, matches)):
        return "no_memory_for_cache"
    causes = [match.line.cause for match in failures]
    if known := next((cause for cause in causes if cause not in ("other", "killed")), None):
        return known
    if "killed" in causes and not _has_fatal_error(failures[: causes.index("killed") + 1], text):
        return "killed"
    return "other" if causes else None


def _has_fatal_error(failures: Sequence[LineMatch], text: Text) -> bool:
    """An engine may answer an error by killing its own processes."""
    if any(match.line.tag in SELF_KILLING_TAGS for match in failures):
        return True
    is_fatal = any(match.line.fatal for match in failures)
    return is_fatal and first_error(text, failures[0].start, failures[-1].start) is not None


def _outcome(cause: str | None, matches: Sequence[LineMatch]) -> Outcome:
    if cause:
        return "failed"
    is_up = any(is_ready(match) or match.line.phase is Phase.WARM for match in matches)
    has_served = any(match.line.stage == "serving" for match in matches)
    return "started" if is_up or has_served else "unknown"
