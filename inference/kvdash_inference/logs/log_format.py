"""What one engine's logs look like."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kvdash_inference.capacity.result import Notice
from kvdash_inference.commands.flags import FlagChange
from kvdash_inference.commands.syntax import Syntax
from kvdash_inference.logs.lines import Line, Stage
from kvdash_inference.logs.startup_log import StartupLog

# The tightest rank sets the limit. It has the most of these, and the least of other figures.
_COSTS = {
    *("weights_gib", "kv_needed_gib", "activation_gib", "non_torch_gib", "cuda_graph_gib", "graph_tokens"),
    *("process_gib", "torch_gib", "allocation_gib", "lora_rank"),
}


@dataclass(frozen=True)
class LineMatch:
    """A known line, found."""

    line: Line
    start: int
    stop: int
    rank: str
    values: Mapping[str, Any]


def tightest(matches: Sequence[LineMatch]) -> dict[str, Any]:
    """Each figure of a run, on its tightest rank. Of two roundings, the earlier, finer one wins."""
    seen: dict[str, list[Any]] = {}
    for match in matches:
        for name, value in match.values.items():
            seen.setdefault(name, []).append(value)
    return {name: _tightest(name, values) for name, values in seen.items()}


def _tightest(name: str, values: list[Any]) -> Any:
    if isinstance(values[0], str):
        return values[0]
    return (max if name in _COSTS else min)(values, key=lambda value: round(value, 2))


class MemoryFraction(NamedTuple):
    """The share of memory that an engine takes. Each has its own name for it, and its own whole."""

    name: str
    default: Callable[[StartupLog], float]
    whole: str
    """The figure that it is a share of."""
    covers_weights: bool = True


@dataclass(frozen=True, kw_only=True, eq=False)
class LogFormat:
    marks: tuple[str, ...]
    """Lower-case text that gives the engine away when none of its own lines is present."""
    lines: tuple[Line, ...]
    syntax: Callable[[str | None], Syntax]
    """By version. A log lists its arguments under the names of its flags."""
    other_names: Mapping[str, str] = field(default_factory=dict)
    """Names that only its logs have for settings."""
    default_flags: Mapping[str, object] = field(default_factory=dict)
    """Of a listing of all arguments, a remedy keeps only these, and only if their value differs."""
    as_typed: Callable[[Mapping[str, Any]], dict[str, Any]] = dict
    """Undoes what the engine did to its arguments before it listed them."""
    likely_version: Callable[[Collection[Line], Collection[str]], str | None] | None = None
    """For an engine that logs no version: from the lines that were found, and the names of all arguments."""
    fraction: MemoryFraction
    pool_limit_flag: str | None = None
    """Limits the cache in tokens, whatever the fraction is."""
    default_block_size: int = 0
    """Where a log may give its pool in blocks alone."""
    debug_variable: str | None = None
    """Set to DEBUG, it makes the log fuller."""
    functions: Mapping[Stage, str] = field(default_factory=dict)
    """Those whose frame in a traceback gives a stage away. The first stage that has one is meant."""
    tower_functions: str = ""
    """Those that run a vision or audio tower."""
    tower_changes: Callable[[StartupLog], Iterable[FlagChange]] = lambda log: ()
    """Changes of its own flags that give a tower less to do, mildest first."""
    own_changes: Callable[[StartupLog], Iterable[FlagChange]] = lambda log: ()
    """Changes of its own flags and variables, for a failure that is not about the GPU's memory."""
    figures: Callable[[Sequence[LineMatch]], dict[str, Any]] = tightest
    notices: Callable[[StartupLog], Iterable[Notice]] = lambda log: ()
    """What is often misread in this engine's logs."""
    sizes_after_warm_up: Callable[[StartupLog], bool] = lambda log: False
    """Whether that start would take all that is free, and size its cache again once it is warm."""

    def has_upper_bound(self, log: StartupLog) -> bool:
        """Whether the logged cache, and the length that fits it, are more than the start would get."""
        is_final = "sized_after_warm_up" in log.tags
        return "kv_available_gib" in log.figures and not is_final and self.sizes_after_warm_up(log)
