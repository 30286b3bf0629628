"""What a log says of one start. It holds figures and known settings, never the log's text."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from kvdash_inference.commands.flags import Flag
from kvdash_inference.logs.lines import Stage

Outcome = Literal["started", "failed", "unknown"]

_KEPT_AS_GIVEN = ("max_model_len", "tensor_parallel_size", "gpu_memory_utilization", "mem_fraction_static")


@dataclass(frozen=True, kw_only=True)
class StartupLog:
    engine: str | None = None
    engine_version: str | None = None
    likely_version: str | None = None
    """Where the log names none, the one that its arguments point to."""
    model: str | None = None
    gpu: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Under a check's names. A memory fraction that means something else keeps its own name."""
    defaulted: frozenset[str] = frozenset()
    """The settings that the engine chose itself."""
    other_flags: Mapping[str, Any] = field(default_factory=dict)
    figures: Mapping[str, float] = field(default_factory=dict)
    """Per device, on the tightest rank."""
    tags: frozenset[str] = frozenset()
    outcome: Outcome = "unknown"
    cause: str | None = None
    stage: Stage | None = None
    """What it was doing when it failed, for a cause that can strike at any time."""
    error: str | None = None
    """The first exception of a failed run, with only its plain words kept."""
    earlier_runs: int = 0
    is_followed_by_start: bool = False
    """The paste ends in a further start that says nothing yet."""

    @property
    def version(self) -> str | None:
        """The one that its checks and commands are for."""
        return self.engine_version or self.likely_version

    @property
    def flags(self) -> tuple[Flag, ...]:
        return tuple(as_flag(name, value) for name, value in self.other_flags.items())

    @property
    def shows_arguments(self) -> bool:
        """Only then is a setting that the log does not name known to have its default."""
        return "arguments_shown" in self.tags

    @property
    def lacks_cache(self) -> bool:
        """Whether its cache cannot hold one request: it failed for that, or started and refused one."""
        if self.cause:
            is_of_cache = self.cause in ("kv_cache_too_small", "no_memory_for_cache")
            return is_of_cache and "pool_exhausted" not in self.tags
        length = self.settings.get("max_model_len")
        is_over_length = isinstance(length, int) and self.figures.get("input_tokens", 0) >= length
        return "requests_refused" in self.tags and not is_over_length

    def agrees_with(self, settings: Mapping[str, Any]) -> bool:
        """Whether these could be the settings of this start. An engine may change any others."""
        pairs = [(self.settings.get(name), settings.get(name)) for name in _KEPT_AS_GIVEN]
        numbers = [pair for pair in pairs if all(isinstance(value, int | float) for value in pair)]
        return all(own == other for own, other in numbers)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"defaulted": sorted(self.defaulted), "tags": sorted(self.tags)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "StartupLog":
        sets: dict[str, Any] = {name: frozenset(stored[name]) for name in ("defaulted", "tags")}
        return cls(**stored | sets)


def as_flag(name: str, value: Any) -> Flag:
    """A listed value as the flag that gives it."""
    if isinstance(value, bool):
        return Flag(name if value else f"no_{name}")
    if isinstance(value, list) and all(isinstance(item, str | int) for item in value):
        return Flag(name, tuple(map(str, value)))
    text = json.dumps(value, default=str) if isinstance(value, dict | list) else str(value)
    return Flag(name, (text,))
