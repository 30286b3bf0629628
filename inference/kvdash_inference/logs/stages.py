"""What a start was doing when it failed, by its tracebacks or else by the lines before them."""

import re
from collections.abc import Sequence

from kvdash_inference.logs.cleaning import Text
from kvdash_inference.logs.lines import Line, Phase, Stage
from kvdash_inference.logs.log_format import LineMatch, LogFormat
from kvdash_inference.logs.runs import is_ready

_TRACEBACKS_CHARS = 100_000
_AFTER_PHASE: dict[Phase, Stage] = {
    Phase.WEIGHTS: "profiling",
    Phase.BUDGET: "warm_up",
    Phase.POOL: "warm_up",
    Phase.WARM: "serving",
    Phase.READY: "serving",
}


def tracebacks(matches: Sequence[LineMatch], failures: Sequence[LineMatch], text: Text) -> str:
    """The packed text from the last step on, without underscores. Frames may follow the error."""
    first = failures[0].start
    steps = (match.stop for match in matches if match.start < first and _stage_after(match.line))
    start = max([first - _TRACEBACKS_CHARS, 0, *steps])
    return text.folded[start : first + _TRACEBACKS_CHARS].replace("_", "")


def stage_of(
    matches: Sequence[LineMatch], failures: Sequence[LineMatch], log_format: LogFormat | None, frames: str
) -> Stage | None:
    before = [match for match in matches if match.start < failures[0].start and not match.line.cause]
    if any(map(is_ready, before)):
        return "serving"
    reached = next(filter(None, (_stage_after(match.line) for match in reversed(before))), None)
    functions = log_format.functions if log_format else {}
    running = (stage for stage, names in functions.items() if _is_running(names, frames))
    stated = (match.line.stage for match in failures if match.line.stage)
    stage = next(running, None) or next(stated, None) or reached
    # Both kinds of graph are captured by some of the same functions.
    return reached if (stage, reached) == ("graphs", "prefill_graphs") else stage


def is_in_tower(log_format: LogFormat | None, frames: str) -> bool:
    return log_format is not None and _is_running(log_format.tower_functions, frames)


def _stage_after(line: Line) -> Stage | None:
    return line.stage or _AFTER_PHASE.get(line.phase)


def _is_running(functions: str, frames: str) -> bool:
    """Whether `line 12, in NAME`, or a worker's `executing method NAME`, begins like one of these."""
    names = functions.replace("_", "").split()
    return bool(names and re.search(rf"(?:\d,in|(?:execut|process)ingmethod'?)(?:{'|'.join(names)})", frames))
