"""The answer to a check, for any engine. Bytes are per device, on the rank that limits the fit."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from math import inf
from typing import Any, Literal, NamedTuple

from kvdash_inference.capacity.latency import Speed
from kvdash_inference.capacity.parallel import Parallelism

Verdict = Literal["fits", "clamped", "refused", "unknown"]
Level = Literal["error", "unknown", "warning", "note"]
"""Why it is refused; why the verdict is unknown; a risk or a cost; what changes nothing."""
Basis = Literal["exact", "estimated", "measured"]

CLAMP_CODE = "max_model_len_clamped"
WARM_UP_CODE = "warm_up_may_run_out"
FEW_BLOCKS_CODE = "too_few_blocks_for_sequences"
CUT_GROUP_CODE = "split_cuts_quantised_groups"
CANNOT_RUN_CODE = "engine_cannot_run"
REJECTED_CODE = "flag_rejected"


@dataclass(frozen=True)
class Notice:
    """One of a result's warnings."""

    code: str
    message: str
    level: Level = "warning"
    headline: str = ""
    """The cause in one sentence, for the summary, where that is not the message's first."""

    def to_json(self) -> dict[str, str]:
        return {"code": self.code, "message": self.message, "level": self.level}


class Uncounted(NamedTuple):
    """Something that a check leaves out, and how far it could move each device's memory."""

    subject: str
    """A flag as it is typed, a version, or the like."""
    purpose: str
    takes_bytes: float = inf
    frees_bytes: float = 0
    changes_need: bool = False
    """Whether it may change what a request needs, or the model's limit, which no bytes bound."""
    code: str = "flag_not_modelled"

    @property
    def is_unbounded(self) -> bool:
        return self.changes_need or self.takes_bytes == inf

    @property
    def cause(self) -> str:
        return f"kvdash does not count {self.purpose} ({self.subject})"


@dataclass(frozen=True)
class Remedy:
    summary: str
    request: dict[str, Any]
    """A whole check that was run and fits."""
    gain: str = ""
    cost: str = ""


@dataclass(frozen=True)
class MemoryBreakdown:
    """One device's memory. The parts of a refused check may add up to more than the device."""

    device_bytes: int
    weights_bytes: int
    activation_bytes: int
    overhead_bytes: int
    cache_bytes: int
    weights_basis: Basis = "exact"
    activation_basis: Basis = "estimated"
    overhead_basis: Basis = "estimated"

    @property
    def beside_cache_bytes(self) -> int:
        return self.weights_bytes + self.activation_bytes + self.overhead_bytes

    @property
    def used_bytes(self) -> int:
        return self.beside_cache_bytes + self.cache_bytes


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
    """As the engine would log it, on the likely budget. What kvdash promises is `users`."""
    assured_concurrency: float
    """Requests of that length that one cache holds at the low end of the range."""
    replicas: int = 1
    memory: MemoryBreakdown
    settings: dict[str, Any] = field(default_factory=dict)
    """With the engine's defaults filled in."""
    speed: Speed | None = None
    """With a load, unless the check is refused."""
    warnings: tuple[Notice, ...] = ()
    """The reason for any verdict but `fits` comes first."""
    remedies: tuple[Remedy, ...] = ()
    uncounted: tuple[Uncounted, ...] = ()
    """What the figures leave out. The `Checker` weighs it, and words it as warnings."""

    @property
    def starts(self) -> bool:
        return self.verdict in ("fits", "clamped")

    @property
    def objection(self) -> Notice | None:
        """Why the engine stops before it looks at memory, if it does."""
        first = self.warnings[0] if self.warnings else None
        return first if first and first.code in (CANNOT_RUN_CODE, REJECTED_CODE) else None

    @property
    def obstacle(self) -> str | None:
        """Why no other hardware would make it pass."""
        if self.objection:
            return self.objection.message
        causes = (each.cause for each in self.uncounted if each.is_unbounded)
        return next((f"{cause}, so nothing can be said to fit." for cause in causes), None)

    def refused_for(self, *objections: Notice) -> "CheckResult":
        """With its sizes, which would hold once the engine no longer objects."""
        others = (each for each in self.warnings if each.code != CLAMP_CODE)
        return replace(
            self,
            verdict="refused",
            max_model_len=None,
            assured_model_len=0,
            assured_concurrency=0,
            warnings=(*objections, *others),
        )

    @property
    def parallelism(self) -> Parallelism:
        return Parallelism.from_settings(self.settings)

    @property
    def caches(self) -> int:
        """Each data-parallel rank or attention group of each replica has a cache of its own."""
        return self._copies * self.settings.get("attention_data_parallel_size", 1)

    @property
    def _copies(self) -> int:
        """Each runs `max_num_seqs` requests, which its attention groups share."""
        return self.replicas * self.settings.get("data_parallel_size", 1)

    @property
    def budget_bytes(self) -> int:
        """The engine's share of one device."""
        return int(self.memory.device_bytes * self.settings["gpu_memory_utilization"])

    @property
    def block_bytes(self) -> int:
        """At least the true size of a block: what is left over is counted in."""
        return self.kv_available_bytes // max(1, self.num_blocks)

    @property
    def may_run_out(self) -> bool:
        """Whether the cache leaves too little beside it."""
        return self.warns_of(WARM_UP_CODE)

    @property
    def is_assured(self) -> bool:
        """Whether the asked length fits even at the low end of the budget's range."""
        return self.verdict == "fits" and self.assured_model_len >= self.asked_max_model_len

    @property
    def users(self) -> int:
        """The one count of users: requests of the granted length that all replicas surely hold."""
        # A clamp follows the real budget, so it always leaves room for one.
        is_sure = self.is_assured or (self.verdict == "clamped" and self.assured_model_len > 0)
        return self.caches * max(1, int(self.assured_concurrency)) if is_sure else 0

    @property
    def held_requests(self) -> float:
        """As `users`, with the fractions of a request."""
        return self.caches * self.assured_concurrency

    @property
    def running_users(self) -> int:
        """Those of `users` that `max_num_seqs` admits at once."""
        return min(self.users, self._copies * self.settings["max_num_seqs"])

    def warns_of(self, code: str) -> bool:
        return any(warning.code == code for warning in self.warnings)

    @property
    def summary(self) -> str:
        asked, granted, users = self.asked_max_model_len, self.max_model_len, self.users
        if granted is None:
            return f"{self.verdict.capitalize()}: {self._cause}"
        lead = f"Clamped from {asked:,} to" if self.verdict == "clamped" else "Fits"
        if not users:
            return f"{lead} {granted:,} tokens, but not at the low end of the estimate."
        where = f" on {self.replicas:,} replicas" if self.replicas > 1 else ""
        room = f"{'at least ' * (self.basis == 'estimated')}{users:,} user{'s' * (users > 1)}"
        return f"{lead} {granted:,} tokens, with room for {room} at that length{where}."

    @property
    def _cause(self) -> str:
        if not self.warnings:
            return "no reason was asked for."
        reason = self.warnings[0]
        return reason.headline or reason.message.partition(". ")[0].removesuffix(".") + "."

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in RESULT_FIELDS} | {
            "summary": self.summary,
            "users": self.users,
            "kv_available_range_bytes": list(self.kv_available_range_bytes),
            "memory": dict(vars(self.memory)),
            "speed": self.speed and self.speed.to_json(),
            "warnings": [warning.to_json() for warning in self.warnings],
            "remedies": [dict(vars(remedy)) for remedy in self.remedies],
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "CheckResult":
        values = {name: stored[name] for name in RESULT_FIELDS if name in stored}
        values["kv_available_range_bytes"] = tuple(stored["kv_available_range_bytes"])
        if "assured_concurrency" not in stored:  # by 0.1.0
            low_share = stored["kv_available_range_bytes"][0] / (stored["kv_available_bytes"] or 1)
            values["assured_concurrency"] = int(100 * stored["max_concurrency"] * low_share) / 100
        values["memory"] = MemoryBreakdown(**stored["memory"])
        values["speed"] = stored.get("speed") and Speed.from_json(stored["speed"])
        values["warnings"] = tuple(_stored_warnings(stored))
        values["remedies"] = tuple(Remedy(**remedy) for remedy in stored["remedies"])
        return cls(**values)


RESULT_FIELDS = {each.name: each.type for each in fields(CheckResult) if each.name != "uncounted"}
"""Those in its JSON."""


def _stored_warnings(stored: Mapping[str, Any]) -> Iterator[Notice]:
    """The reason gets its headline back from the summary, and the level that 0.1.0 did not store."""
    for place, warning in enumerate(stored["warnings"]):
        if place == 0 and stored["max_model_len"] is None:
            headline = stored.get("summary", "").partition(": ")[2]
            warning = {"level": "error", "headline": headline, **warning}
        yield Notice(**warning)
