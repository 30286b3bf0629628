"""How much more traffic a set-up can take within the policy's limits, and for how long."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from kvdash.audits.rules.case import Case
from kvdash.audits.rules.finding import NotDescribed, RuleResult
from kvdash.audits.rules.simulated_rate import SimulatedRate, simulated_rate
from kvdash.audits.rules.trend import Trend, whole_days
from kvdash_inference.advice.promise import BusyHour, missed_ms, more_replicas, replicas_for, seen_ms, week_peak
from kvdash_inference.advice.remedies import Goal
from kvdash_inference.advice.speed import server_of
from kvdash_inference.capacity.latency import format_figure
from kvdash_inference.capacity.result import Remedy
from kvdash_inference.speed.load import Load
from kvdash_inference.speed.server import Server


@dataclass(frozen=True)
class TrafficHeadroom:
    case: Case
    server: Server
    load: Load
    """Its lengths are the policy's, or else those of the peak."""
    peak: BusyHour | None
    busy_hours: Mapping[int, BusyHour]

    @classmethod
    def of(cls, case: Case, busy_hours: Mapping[int, BusyHour]) -> "TrafficHeadroom | None":
        """None where it cannot be known, unless the policy asks for a request rate."""
        policy, granted = case.policy, case.running.max_model_len
        if not granted:
            return None
        peak = week_peak(busy_hours, granted)
        if (load := policy.load or (peak.load if peak else None) or case.request.load) is None:
            obstacle = "No requests were seen. Give the policy input_len and output_len."
        elif (tokens := load.input_len + load.output_len) > granted:
            obstacle = f"The requests have {tokens:,} tokens, and it takes at most {granted:,}."
        elif (server := server_of(case.checker, replace(case.request, load=load), case.running)) is None:
            obstacle = "The bandwidth and the TFLOPS of its card are not known. Give them in a hardware profile."
        else:
            return cls(case, server, load, peak, busy_hours)
        if policy.request_rate:
            raise NotDescribed(f"Its request rate cannot be judged. {obstacle}")
        return None

    @cached_property
    def _seen(self) -> BusyHour | None:
        """The peak's hour, with the share of its requests that today's replicas would have had."""
        return self.peak and self.peak.on_replicas(self.case.request.replicas)

    @cached_property
    def _simulated(self) -> SimulatedRate:
        return simulated_rate(self.server, self.load, self._seen, self.case.policy.limits)

    @property
    def is_beyond_model(self) -> bool:
        """Whether it has kept the limits at a rate at which the model says that it cannot."""
        return self.max_rate > self._simulated.rate

    @cached_property
    def max_rate(self) -> float:
        """What the peak showed outranks the simulation."""
        rate, seen, promised = self._simulated.rate, self._seen, self.case.policy.limits
        if not (seen and seen_ms(seen.stats, promised)) or self.case.policy.load:
            return rate
        if missed_ms(seen.stats, promised):
            return min(rate, seen.peak_request_rate)
        return max(rate, seen.request_rate)

    def rate_of(self, hour: BusyHour) -> float:
        """As many tokens a second, in requests of the load's lengths."""
        return hour.tokens_s / (self.load.input_len + self.load.output_len)

    @cached_property
    def trend(self) -> Trend | None:
        if self.is_beyond_model:
            return None
        return Trend.of({day: self.rate_of(self.busy_hours[day]) for day in whole_days(self.busy_hours)})

    @property
    def basis(self) -> str:
        return "measured" if self.server.correction else "estimated"

    @property
    def summary(self) -> str:
        lengths = f"{self.load.input_len:,} tokens in and {self.load.output_len:,} out"
        limits, rate = self.case.policy.limits, format_figure(self.max_rate)
        if not self.max_rate:
            return f"With {lengths}, it cannot keep {limits}, however few the requests are ({self.basis})."
        if self.is_beyond_model:
            kept = f"With {lengths}, it has kept {limits} at {rate} requests a second"
            return f"{kept}. That is more than its set-up is predicted to, so its headroom is not known."
        sentences = [f"With {lengths}, it keeps {limits} at up to {rate} requests a second ({self.basis})."]
        if self.peak:
            sentences.append(self._beside_peak(self.peak))
        if self.trend:
            rise = format_figure(self.trend.rise_a_day)
            sentences.append(f"Its daily peak rises by {rise} a day, and gets there {self.trend.when(self.max_rate)}.")
        return " ".join(sentences)

    def _beside_peak(self, peak: BusyHour) -> str:
        peak_rate, replicas = self.rate_of(peak), self.case.request.replicas
        times = self.max_rate / peak_rate
        more = f"{times - 1:.0%} more" if times < 3 else f"{format_figure(times)} times as much"
        room = more if times >= 1.005 else "no more"
        sentence = f"The week's busiest minute had {format_figure(peak_rate)}, so it can take {room}."
        if peak.replicas != replicas:
            sentence += f" Its replicas have since gone from {peak.replicas:,} to {replicas:,}."
        return sentence

    def to_json(self) -> dict[str, Any]:
        peak_rate = self.peak and self.rate_of(self.peak)
        return {
            "max_request_rate": round(self.max_rate, 3),
            "peak_request_rate": peak_rate and round(peak_rate, 3),
            "more_traffic": round(self.max_rate / peak_rate - 1, 3) if peak_rate and not self.is_beyond_model else None,
            "days_left": self.trend and round(self.trend.days_until(self.max_rate), 1),
            "input_len": self.load.input_len,
            "output_len": self.load.output_len,
            "basis": self.basis,
        }

    def finding(self, kind: str, message: str, needed_rate: float) -> RuleResult:
        evidence = {name: figure for name, figure in self.to_json().items() if figure is not None}
        return RuleResult(kind, "warning", message, evidence, self._remedies(needed_rate))

    def _remedies(self, rate: float) -> tuple[Remedy, ...]:
        load = replace(self.load, request_rate=rate, max_concurrency=None, burst=None, num_prompts=None)
        error = self._simulated.error
        server, limits = error.scaled(self.server), error.tightened(self.case.policy.limits)
        if (replicas := replicas_for(server, load, limits)) is None:
            return ()
        return more_replicas(self.case.situation(Goal()), replicas, rate)


def request_rate_too_low(headroom: TrafficHeadroom) -> RuleResult | None:
    """A pair's own load also asks for a rate, and lengths that were only given ask for any."""
    case = headroom.case
    rate = case.policy.request_rate or (case.request.load.request_rate if case.request.load else None)
    if rate and headroom.max_rate < rate:
        message = f"It should be able to serve {rate:,g} requests a second. {headroom.summary}"
        return headroom.finding("request_rate_too_low", message, rate)
    if not (headroom.max_rate or headroom.peak):
        return RuleResult("request_rate_too_low", "warning", headroom.summary)
    return None


def traffic_rising(headroom: TrafficHeadroom) -> RuleResult | None:
    """Its remedy lasts for twice the days of notice, so that following it resolves the finding."""
    trend, days = headroom.trend, headroom.case.policy.fills_within_days
    if not (trend and headroom.max_rate) or trend.days_until(headroom.max_rate) > days:
        return None
    message = f"Its traffic will be too much {trend.when(headroom.max_rate)}. {headroom.summary}"
    return headroom.finding("traffic_rising", message, trend.today + 2 * days * trend.rise_a_day)
