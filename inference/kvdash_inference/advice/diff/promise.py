"""Whether a server would keep its limits on latency at the peak that its predecessor served."""

from dataclasses import replace
from typing import Any, NamedTuple

from kvdash_inference.advice.diff.checked import CheckedServer
from kvdash_inference.advice.diff.running import Baseline
from kvdash_inference.advice.promise import BusyHour, ModelError, missed_ms, replicas_for, week_peak
from kvdash_inference.advice.speed import server_of, why_no_speed
from kvdash_inference.capacity.latency import format_figure
from kvdash_inference.speed.limits import LatencyLimits, highest_rate, holds
from kvdash_inference.speed.load import Load
from kvdash_inference.speed.ranges import step_error
from kvdash_inference.speed.server import Server


class PromiseVerdict(NamedTuple):
    limits: LatencyLimits
    load: Load
    was_kept: bool
    is_kept: bool | None
    """None where the model of time cannot tell."""
    reason: str
    replicas: int | None = None
    """So many would keep it."""

    @property
    def gravity(self) -> tuple[bool, bool, bool]:
        return self.was_kept and self.is_kept is False, self.is_kept is False, self.is_kept is None

    @property
    def summary(self) -> str:
        words = {True: "would keep", False: "would not keep", None: "may not keep"}[self.is_kept]
        before = "" if self.was_kept else " The one that runs did not keep that."
        return f"At its peak of {self.load}, it {words} {self.limits}. {self.reason}{before}"

    def to_json(self) -> dict[str, Any]:
        return {**self.limits.to_json(), "load": self.load.to_json(), "was_kept": self.was_kept, "kept": self.is_kept}


def judge_promise(baseline: Baseline, check: CheckedServer) -> PromiseVerdict | None:
    """The gravest verdict of any of the limits. None if no requests were seen, or it would not start."""
    promised = baseline.running.promised
    hour = promised and week_peak(promised.busy_hours, baseline.result.asked_max_model_len)
    if not (promised and hour and check.result.starts):
        return None
    if baseline.running.replicas is None:
        hour = hour.on_replicas(baseline.request.replicas)
    if check.server.replicas is None:  # Its autoscaler would add the others.
        hour = hour.on_replicas(min(hour.replicas, check.request.replicas))
    verdicts = (_judge(limits, hour, baseline, check) for limits in promised.limits)
    return max(verdicts, key=lambda verdict: verdict.gravity, default=None)


def _judge(limits: LatencyLimits, hour: BusyHour, baseline: Baseline, check: CheckedServer) -> PromiseVerdict:
    load = hour.load
    unknown = PromiseVerdict(limits, load, not missed_ms(hour.stats, limits), None, "")
    if (tokens := load.input_len + load.output_len) > (granted := check.result.max_model_len or 0):
        reason = f"Those requests have {tokens:,} tokens, and it would take at most {granted:,}."
        return unknown._replace(is_kept=False, reason=reason)
    as_it_served = replace(baseline.result, replicas=hour.replicas)
    old = server_of(baseline.checker, replace(baseline.request, load=load), as_it_served)
    new = server_of(check.checker, replace(check.request, load=load), check.result)
    if new is None:
        return unknown._replace(reason=why_no_speed(check.checker, check.request, check.result, tokens))
    error = ModelError.of(old, hour, limits) if old else ModelError()
    if new.correction and not (old and old.correction):
        error = error._replace(step_factor=1)  # Its own measurements have it already.
    new, tightened = error.scaled(new), error.tightened(limits)
    rate = highest_rate(new, load, tightened)
    # The same steps serve the same peak as they were seen to, whatever the model's error is.
    is_as_fast = old is not None and rate >= highest_rate(error.scaled(old), load, tightened)
    is_alike = old is not None and (old.shape, old.device, old.parallelism) == (new.shape, new.device, new.parallelism)
    if is_alike and is_as_fast and unknown.was_kept:
        return unknown._replace(is_kept=True, reason="It is no slower than the one that runs.")
    basis = "measured" if new.correction else "estimated"
    reason = f"It keeps that at up to {format_figure(rate)} requests a second ({basis})."
    is_kept = _is_kept(new, load, tightened)
    replicas = replicas_for(new, load, tightened) if is_kept is False else None
    return unknown._replace(is_kept=is_kept, reason=reason if rate else "No rate is low enough.", replicas=replicas)


def _is_kept(server: Server, load: Load, limits: LatencyLimits) -> bool | None:
    """Only if both ends of the model's range agree."""
    error = step_error(server)
    slow, fast = (holds(server.scaled(decode=by, prefill=by), load, limits) for by in (error, 1 / error))
    return slow if slow == fast else None
