"""Sums up the lines of one run."""

from collections.abc import Mapping, Sequence
from typing import Any

from kvdash_inference.logs.arguments import logged_arguments
from kvdash_inference.logs.cleaning import Text
from kvdash_inference.logs.first_error import first_error
from kvdash_inference.logs.lines import Phase
from kvdash_inference.logs.log_format import LineMatch, LogFormat, tightest
from kvdash_inference.logs.runs import failures_of, is_ready
from kvdash_inference.logs.startup_log import Outcome, StartupLog

_TRACEBACK_CHARS = 200_000


def summarise(matches: Sequence[LineMatch], log_format: LogFormat | None, text: Text) -> StartupLog:
    """With no format, the lines are only those that every engine shares."""
    figures = log_format.figures(matches) if log_format else tightest(matches)
    version, gpu = figures.pop("engine_version", None), figures.pop("gpu", None)
    arguments = logged_arguments(matches, log_format, version, text, figures) if log_format else {}
    failures = failures_of(matches)
    cause = _cause(failures, figures, matches)
    start = failures[0].start if failures else 0
    error = first_error(text, start, start + _TRACEBACK_CHARS) if failures else None
    return StartupLog(
        engine_version=version,
        gpu=gpu,
        figures=figures,
        tags=frozenset(match.line.tag for match in (*failures, *_progress(matches)) if match.line.tag),
        outcome=_outcome(cause, matches),
        cause=cause,
        error=error,
        **arguments,
    )


def _progress(matches: Sequence[LineMatch]) -> list[LineMatch]:
    return [match for match in matches if not match.line.cause]


def _cause(failures: Sequence[LineMatch], figures: Mapping[str, Any], matches: Sequence[LineMatch]) -> str | None:
    causes = [match.line.cause for match in failures]
    has_no_cache = figures.get("kv_available_gib", 1) < 0 or figures.get("num_blocks", 1) == 0
    if has_no_cache and not any(map(is_ready, matches)):
        return "no_memory_for_cache"
    return next((cause for cause in causes if cause != "other"), "other" if causes else None)


def _outcome(cause: str | None, matches: Sequence[LineMatch]) -> Outcome:
    if cause:
        return "failed"
    is_up = any(is_ready(match) or match.line.phase is Phase.WARM for match in matches)
    return "started" if is_up else "unknown"
