"""What a running server measured, carried over to what the file would start in its place."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.diff.checked import CheckedServer, checked
from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.advice.promise import BusyHour
from kvdash_inference.advice.remedies import Goal
from kvdash_inference.advice.request import CheckRequest, Hardware
from kvdash_inference.capacity.catalogue import model_in_folder
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.errors import InputError
from kvdash_inference.metrics.facts import Facts
from kvdash_inference.speed.limits import LatencyLimits

_FULL_USAGE = 0.98


class PromisedTraffic(NamedTuple):
    """Of a running server: the limits of each policy that covers it, and each day's busiest hour."""

    limits: Sequence[LatencyLimits]
    busy_hours: Mapping[int, BusyHour]


@dataclass(frozen=True)
class RunningServer:
    """One replica as it runs now, with its peaks of the last week."""

    name: str
    url: str
    engine: str
    facts: Facts
    model: str | None
    hardware: Hardware | None
    """Both as an operator named them, since a server does not tell."""
    counts_blocks: bool
    peak_usage: float
    peak_running: float
    observed_s: int
    replicas: int | None = None
    """How many had such a peak. None for as many as the old file has."""
    promised: PromisedTraffic | None = None


@dataclass(frozen=True)
class Baseline:
    """A check of what runs, on the cache that it reports."""

    running: RunningServer
    request: CheckRequest
    checker: Checker
    result: CheckResult
    predicted_bytes: int
    is_card_known: bool

    def applied_to(self, check: CheckedServer, *, runs_now: bool) -> CheckedServer:
        """The measured budget holds for the same weights, split alike over the same cards."""
        old, new, lookup = self.request, check.request, check.checker.lookup
        setups = [(each.engine, each.hardware.gpu, each.hardware.memory_gib, each.parallelism) for each in (old, new)]
        if setups[0] != setups[1] or self.checker.shape != check.checker.shape or not self.is_card_known:
            return check
        # After a change of version, a measured cache moves as the estimate does.
        upgraded = replace(old, engine_version=new.engine_version)
        estimate = Checker(upgraded, lookup).attempt(upgraded)
        if estimate is None:
            return check
        size_bytes = max(0, self.result.kv_available_bytes + estimate.kv_available_bytes - self.predicted_bytes)
        is_this_start = runs_now and old.settings == new.settings and upgraded == old
        return checked(
            check.server, new, lookup, Measurement(size_bytes, settings=None if is_this_start else old.settings)
        )

    def load_share(self, check: CheckedServer) -> float:
        """An autoscaler is checked with its fewest replicas, and it would add others for the rest of a peak."""
        return min(1, check.request.replicas / self.request.replicas) if check.server.replicas is None else 1

    def peak_on(self, check: CheckedServer) -> "Peak":
        """The same tokens, counted in requests of the shorter of the two contexts."""
        tokens = min(self.result.asked_max_model_len, check.result.asked_max_model_len)
        requests = self.running.peak_usage * self.checker.for_length(self.request, self.result, tokens).held_requests
        requests *= self.load_share(check)
        held = check.checker.for_length(check.request, check.result, tokens).held_requests
        return Peak(
            goal=Goal(context=tokens, requests=requests),
            usage=requests / held if check.result.starts and held else None,
            running=self.running.peak_running * self.request.replicas * self.load_share(check),
            admitted=check.result.caches * check.result.settings["max_num_seqs"],
        )


class Peak(NamedTuple):
    """The last week's, of all replicas together, beside what the new server has."""

    goal: Goal
    usage: float | None
    """The share of the new cache that it would take. None if that is sure to hold nothing."""
    running: float
    admitted: int

    @property
    def fits(self) -> bool:
        return self.usage is not None and round(self.usage, 2) <= 1 and self.running <= self.admitted

    def to_json(self, seen: RunningServer) -> dict[str, Any]:
        sentences = [f"In the last {_observed(seen.observed_s)} its cache peaked at {seen.peak_usage:.0%}."]
        if self.usage is None:
            sentences.append("The new one is not sure to hold any of that.")
        else:
            sentences.append(f"That would take {self.usage:.0%} of the new one.")
        if self.running > self.admitted:
            sentences.append(f"Up to {self.running:,.0f} requests ran at once, and it would admit {self.admitted:,}.")
        if seen.peak_usage >= _FULL_USAGE:
            sentences.append("A cache that was full may have needed more.")
        figures = {name: getattr(seen, name) for name in ("peak_usage", "peak_running", "observed_s")}
        usage = self.usage and round(self.usage, 3)
        return {"fits": self.fits, "summary": " ".join(sentences), "usage": usage, **figures}


def baseline_of(running: RunningServer, declared: CheckedServer, *, is_deployed: bool) -> Baseline:
    """What it does not report is taken to be as `declared`: the old file's if `is_deployed`, else the new one's."""
    facts, lookup = running.facts, declared.checker.lookup
    request = replace(declared.request, replicas=running.replicas or declared.request.replicas, assumptions=())
    if running.engine != request.engine:
        request = CheckRequest(request.model, request.hardware, engine=running.engine, replicas=request.replicas)
    if hardware := running.hardware:
        hardware = replace(hardware, gpu=lookup.hardware(hardware).name)
        if hardware.count != request.parallelism.ranks // request.parallelism.data:
            request = request.with_parallelism(request.parallelism._replace(tensor=hardware.count, pipeline=1))
        request = replace(request, hardware=replace(request.hardware, gpu=hardware.gpu))
    model = running.model or facts.model
    if model and model != declared.server.model:
        request = replace(request, model=(model_in_folder(model) or [model])[0] if model.startswith("/") else model)
    unreported = Checker(request, lookup).answer(request, with_reasons=False).settings
    reported = {name: value for name, value in facts.settings.items() if value not in (unreported.get(name), "auto")}
    request = replace(request.with_settings(**reported), engine_version=facts.version or request.engine_version)
    predicted = Checker(request, lookup).answer(request, with_reasons=False)
    pools = (
        (facts.num_blocks, predicted.num_blocks) if running.counts_blocks else (facts.kv_tokens, predicted.kv_tokens)
    )
    if not (pools[0] and pools[1]):
        cause = "its check says that it could not run: name its model and cards" if pools[0] else "it reports no pool"
        raise InputError(f"{running.name} is watched, but {cause}.")
    size_bytes = predicted.kv_available_bytes * pools[0] // pools[1]
    checker = Checker(request, lookup, Measurement(size_bytes))
    low_bytes, high_bytes = predicted.kv_available_range_bytes
    is_card_known = bool(running.hardware) or is_deployed or low_bytes <= size_bytes <= high_bytes
    result = checker.answer(request, with_reasons=False)
    return Baseline(running, request, checker, result, predicted.kv_available_bytes, is_card_known)


def _observed(seconds: int) -> str:
    for unit, unit_s in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * unit_s:
            return f"{round(seconds / unit_s)} {unit}s"
    return "minute"
