"""What a log says of one start. It holds figures and known settings, never the log's text."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Outcome = Literal["started", "failed", "unknown"]


@dataclass(frozen=True, kw_only=True)
class Report:
    engine: str | None = None
    engine_version: str | None = None
    model: str | None = None
    gpu: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Under the names of a check. SGLang's and TensorRT-LLM's fractions mean something else, and keep their own."""
    defaulted: frozenset[str] = frozenset()
    """The settings that the engine chose itself."""
    other_flags: Mapping[str, Any] = field(default_factory=dict)
    figures: Mapping[str, float] = field(default_factory=dict)
    """Per device, on the tightest rank."""
    tags: frozenset[str] = frozenset()
    outcome: Outcome = "unknown"
    cause: str | None = None
    error: str | None = None
    """The first exception of a failed run, with only its plain words kept."""
    earlier_runs: int = 0
    is_followed_by_start: bool = False
    """The paste ends in a further start that says nothing yet."""

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"defaulted": sorted(self.defaulted), "tags": sorted(self.tags)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Report":
        sets: dict[str, Any] = {name: frozenset(stored[name]) for name in ("defaulted", "tags")}
        return cls(**stored | sets)
