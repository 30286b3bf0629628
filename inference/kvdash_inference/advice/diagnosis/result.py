"""A diagnosis, and its JSON."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from kvdash_inference.advice.remedies.edits import Edit
from kvdash_inference.capacity.result import Notice
from kvdash_inference.commands.flags import Flag, FlagChange
from kvdash_inference.logs.startup_log import StartupLog

Basis = Literal["measured", "estimated", "log", "unchecked"]

BASES: Mapping[Basis, str] = {
    "measured": "Checked against the budget that this log measured.",
    "estimated": "Checked at the low end of an estimated budget.",
    "log": "Worked out from this log's own figures.",
    "unchecked": "Not checked: it suits the cause, but nothing shows that it is enough.",
}
REPORTED = {
    "weights_gib": "Weights",
    "kv_available_gib": "Cache available",
    "kv_needed_gib": "Cache one request needs",
    "longest_model_len": "Longest length",
    "kv_tokens": "Cache in tokens",
    "max_concurrency": "Requests at once",
}
CAUSES = {
    "kv_cache_too_small": "The cache is too small",
    "no_memory_for_cache": "No memory is left for a cache",
    "device_memory_in_use": "The GPU is in use",
    "out_of_memory": "The GPU ran out of memory",
    "length_over_model_limit": "The length is over the model's limit",
    "parallel_size_invalid": "The parallel size does not work",
    "no_visible_device": "No GPU is visible",
    "model_not_loaded": "The model was not loaded",
    "quantization_mismatch": "The checkpoint lacks that quantisation",
    "lora_rank_too_large": "An adapter's rank is over the maximum",
    "host_out_of_memory": "The host ran out of memory",
    "killed": "The process was killed",
    "other": "Another failure",
}


@dataclass(frozen=True)
class Proposal:
    """Something to do about a log."""

    summary: str
    changes: Mapping[str, Any] = field(default_factory=dict)
    """New values of settings; None takes one away."""
    cost: str = ""
    basis: Basis = "unchecked"
    gain: str = ""
    shell_prefix: str = ""
    """Shell text of our own that goes before the command, never anything from the log."""
    upgrades: bool = False
    """Whether its command is for the engine's newest release, and not for the log's."""
    flag_change: FlagChange | None = None
    request: dict[str, Any] | None = None
    """The check that was run, where one was."""
    command: str = ""
    """Written last, once the proposal is settled."""

    @classmethod
    def of(cls, edit: Edit, basis: Basis = "unchecked", gain: str = "") -> "Proposal":
        return cls(f"{edit.summary}.", edit.settings, edit.cost, basis, gain)

    @classmethod
    def of_flag(cls, change: FlagChange, basis: Basis = "unchecked", gain: str = "") -> "Proposal":
        return cls(f"{change.summary}.", {}, change.cost, basis, gain, flag_change=change)

    def with_flags(self, flags: tuple[Flag, ...]) -> tuple[Flag, ...]:
        return self.flag_change.applied(flags) if self.flag_change else flags

    def to_json(self) -> dict[str, Any]:
        names = ("summary", "command", "basis", "gain", "cost", "request")
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True)
class Diagnosis:
    log: StartupLog
    summary: str
    remedies: tuple[Proposal, ...]
    warnings: tuple[Notice, ...]
    checked_model: str | None
    """What a check calls the log's model, which may be a folder on another machine."""

    def to_json(self) -> dict[str, Any]:
        log = self.log
        return {
            "engine": log.engine,
            "engine_version": log.engine_version,
            "model": log.model,
            "checked_model": self.checked_model,
            "gpu": log.gpu,
            "settings": dict(log.settings),
            "defaulted_settings": sorted(log.defaulted),
            "outcome": log.outcome,
            "cause": log.cause,
            "stage": log.stage,
            "summary": self.summary,
            "reported": {name: log.figures[name] for name in REPORTED if name in log.figures},
            "other_figures": {name: value for name, value in log.figures.items() if name not in REPORTED},
            "warnings": [warning.to_json() for warning in self.warnings],
            "remedies": [remedy.to_json() for remedy in self.remedies],
        }


def labelled_figures(reported: Mapping[str, float]) -> list[tuple[str, str]]:
    """The `reported` of a diagnosis, as a person reads it."""
    return [(label, _shown(name, reported[name])) for name, label in REPORTED.items() if name in reported]


def _shown(name: str, value: float) -> str:
    if name.endswith("_gib"):
        return f"{value:,.2f} GiB"
    return f"{value:,.2f}" if name == "max_concurrency" else f"{value:,}"
