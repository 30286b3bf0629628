"""The answer to a check, for either engine. Bytes are per device, on the rank that limits the fit."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

Verdict = Literal["fits", "clamped", "refused"]
Basis = Literal["exact", "estimated", "measured"]

CLAMP_CODE = "max_model_len_clamped"


@dataclass(frozen=True)
class Notice:
    """One of a result's warnings."""

    code: str
    message: str


@dataclass(frozen=True)
class Remedy:
    summary: str
    request: dict[str, Any]
    """A whole check that was run and fits."""
    gain: str = ""
    cost: str = ""


@dataclass(frozen=True)
class MemoryBreakdown:
    """One device's memory, as the bar draws it. The parts of a refused check may add up to more than the device."""

    device_bytes: int
    weights_bytes: int
    activation_bytes: int
    overhead_bytes: int
    cache_bytes: int
    weights_basis: Basis = "exact"
    activation_basis: Basis = "estimated"
    overhead_basis: Basis = "estimated"

    @property
    def used_bytes(self) -> int:
        return self.weights_bytes + self.activation_bytes + self.overhead_bytes + self.cache_bytes


@dataclass(frozen=True, kw_only=True)
class CheckResult:
    verdict: Verdict
    engine: str
    engine_version: str | None = None
    dtype: str
    basis: Basis
    asked_max_model_len: int
    max_model_len: int | None
    longest_model_len: int
    assured_model_len: int = 0
    """The longest that fits at the low end of the budget's range."""
    weights_bytes: int
    kv_available_bytes: int
    kv_available_range_bytes: tuple[int, int]
    kv_needed_bytes: int
    host_weights_bytes: int = 0
    host_cache_bytes: int = 0
    block_size: int
    num_blocks: int
    kv_tokens: int
    max_concurrency: float
    memory: MemoryBreakdown
    settings: dict[str, Any] = field(default_factory=dict)
    """With the engine's defaults filled in."""
    warnings: tuple[Notice, ...] = ()
    """The reason for a refusal or a clamp comes first."""
    remedies: tuple[Remedy, ...] = ()

    @property
    def summary(self) -> str:
        if self.max_model_len is None:
            longest = f"at most {self.longest_model_len:,} fit" if self.longest_model_len else "no length fits"
            return f"Refused: {self.asked_max_model_len:,} tokens were asked for, and {longest}."
        room = f"with room for {self.max_concurrency:,.2f} requests of that length at once"
        if self.verdict == "clamped":
            return f"Clamped from {self.asked_max_model_len:,} to {self.max_model_len:,} tokens, {room}."
        return f"Fits {self.max_model_len:,} tokens, {room}."

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "summary": self.summary,
            "kv_available_range_bytes": list(self.kv_available_range_bytes),
            "memory": dict(vars(self.memory)),
            "warnings": [dict(vars(warning)) for warning in self.warnings],
            "remedies": [dict(vars(remedy)) for remedy in self.remedies],
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "CheckResult":
        values = {field.name: stored[field.name] for field in fields(cls) if field.name in stored}
        values["kv_available_range_bytes"] = tuple(stored["kv_available_range_bytes"])
        values["memory"] = MemoryBreakdown(**stored["memory"])
        values["warnings"] = tuple(Notice(**warning) for warning in stored["warnings"])
        values["remedies"] = tuple(Remedy(**remedy) for remedy in stored["remedies"])
        return cls(**values)
