"""What one engine's logs look like."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kvdash_inference.logs.lines import Line

# With several ranks the tightest one sets the limit: it has the most of these, and the least of every other figure.
_COSTS = {"weights_gib", "kv_needed_gib", "activation_gib", "non_torch_gib", "cuda_graph_gib", "process_gib"}


@dataclass(frozen=True)
class Event:
    """A known line, found."""

    line: Line
    start: int
    stop: int
    rank: str
    values: Mapping[str, Any]


def tightest(events: Sequence[Event]) -> dict[str, Any]:
    """Each figure of a run, on its tightest rank. Of two roundings of one figure the earlier, finer one is kept."""
    seen: dict[str, list[Any]] = {}
    for event in events:
        for name, value in event.values.items():
            seen.setdefault(name, []).append(value)
    return {name: _tightest(name, values) for name, values in seen.items()}


def _tightest(name: str, values: list[Any]) -> Any:
    if isinstance(values[0], str):
        return values[0]
    return (max if name in _COSTS else min)(values, key=lambda value: round(value, 2))


@dataclass(frozen=True)
class Dialect:
    engine: str
    marks: tuple[str, ...]
    """Lower-case text that gives the engine away when none of its own lines is present."""
    lines: tuple[Line, ...]
    keys: Mapping[str, str]
    """Its own names for `model` and for settings, where they differ from those of a check."""
    other_flags: Mapping[str, object] = field(default_factory=dict)
    """Flags to carry into a remedy's command, each with the default that need not be written."""
    known_flags: Collection[str] = ()
    """Flags to carry too, when the log lists only those that were given."""
    figures: Callable[[Sequence[Event]], dict[str, Any]] = tightest
