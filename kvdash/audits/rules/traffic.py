"""What the traffic says of a cache. Without a case, as on unnamed cards, there are no remedies."""

import math
from dataclasses import replace

from kvdash.audits.rules.case import Case
from kvdash.audits.rules.finding import RuleResult
from kvdash.audits.rules.policy import Policy
from kvdash.audits.rules.target import Traffic
from kvdash.audits.rules.trend import Trend
from kvdash_inference.advice.promise import week_peak
from kvdash_inference.advice.remedies import Goal
from kvdash_inference.advice.remedies.hardware_changes import on_devices
from kvdash_inference.advice.remedies.situation import Change
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.advice.speed import server_of
from kvdash_inference.capacity.result import Remedy
from kvdash_inference.speed.limits import holds
from kvdash_inference.speed.load import Load

SATURATED_USAGE = 0.9
MARGIN = 1.5
"""A remedy holds this much more than was seen."""
LEAST_OBSERVED_S = 24 * 3600
FEWEST_PROMPT_TOKENS = 100_000


def saturated(traffic: Traffic, policy: Policy, case: Case | None) -> RuleResult | None:
    is_full = traffic.hour_usage >= SATURATED_USAGE
    if not (is_full or traffic.hour_preemptions):
        return None
    message = (
        f"In the last hour its cache was {traffic.hour_usage:.0%} full on average, "
        f"{traffic.hour_preemptions:,} requests were preempted, "
        f"and up to {traffic.hour_peak_waiting:,.0f} waited."
    )
    evidence = {"mean_usage": round(traffic.hour_usage, 3), "preemptions": traffic.hour_preemptions}
    severity = "critical" if is_full and traffic.hour_preemptions else "warning"
    return RuleResult(
        "saturated", severity, message, evidence | {"peak_waiting": traffic.hour_peak_waiting}, _larger(case)
    )


def filling(traffic: Traffic, policy: Policy, case: Case | None) -> RuleResult | None:
    trend = Trend.of(traffic.daily_peaks)
    if trend is None or trend.days_until(1) > policy.fills_within_days:
        return None
    message = (
        f"Its daily peak is {min(trend.today, 1):.0%} and rises by {trend.rise_a_day:.1%} a day, "
        f"so the cache fills {trend.when(1)}."
    )
    return RuleResult("filling", "warning", message, trend.evidence(1), _larger(case))


def host_tier_idle(traffic: Traffic, policy: Policy, case: Case | None) -> RuleResult | None:
    is_known = traffic.week_observed_s >= LEAST_OBSERVED_S and traffic.week_prompt_tokens >= FEWEST_PROMPT_TOKENS
    if not is_known or traffic.week_host_hit_tokens != 0:
        return None
    message = f"In the last week, none of {traffic.week_prompt_tokens:,} prompt tokens came from the host tier."
    remedies: tuple[Remedy, ...] = ()
    if case and (size_gib := case.request.settings.kv_offloading_size):
        now = case.situation(Goal())
        summary = f"Leave kv_offloading_size out, which frees {size_gib:g} GiB of host memory"
        change = Change(
            summary, "A preempted request is computed again.", now.request.with_settings(kv_offloading_size=0)
        )
        remedies = (remedy,) if (remedy := now.remedy(change)) else ()
    return RuleResult(
        "host_tier_idle", "info", message, {"prompt_tokens": traffic.week_prompt_tokens, "hits": 0}, remedies
    )


def cheaper_setup(traffic: Traffic, policy: Policy, case: Case | None) -> RuleResult | None:
    is_calm = traffic.week_observed_s >= LEAST_OBSERVED_S and not traffic.week_preemptions
    if not (case and is_calm and (length := case.running.max_model_len)):
        return None
    peak_requests = traffic.week_peak_usage * case.running.held_requests
    policy_share = min(policy.least_context or length, length) / length / (1 - (policy.least_headroom or 0))
    requests = max(peak_requests * MARGIN, (policy.least_users or 1) * policy_share)
    now = case.situation(Goal(length, requests=requests))
    peak = week_peak(traffic.busy_hours, length)
    load = peak.load if peak else None
    cost = "Requests may take longer, within the policy's limits." if load else "Only memory was compared, not speed."
    for gpu, count, saving in _cheaper_devices(case):
        request = on_devices(now, gpu, count)
        remedy = now.remedy(Change(f"Move to {count} × {gpu}", cost, request))
        if remedy and (load is None or _keeps_limits(case, request, load)):
            message = (
                f"Its cache peaked at {traffic.week_peak_usage:.0%} in the last week. "
                f"{count} × {gpu} would hold {MARGIN:g} times that, and save {saving}."
            )
            evidence = {"peak_usage": round(traffic.week_peak_usage, 3), "peak_running": traffic.week_peak_running}
            return RuleResult("cheaper_setup", "info", message, evidence, (remedy,))
    return None


def _keeps_limits(case: Case, request: CheckRequest, peak: Load) -> bool:
    load = replace(peak, request_rate=MARGIN * (peak.request_rate or 0))
    server = server_of(case.checker, replace(request, load=load), case.checker.answer(request, with_reasons=False))
    return server is not None and holds(server, load, case.policy.limits)


def _cheaper_devices(case: Case) -> list[tuple[str, int, str]]:
    """Cheapest first, with the saving. Without a price, only fewer of the same card count."""
    device, now = case.checker.device, case.request.hardware.count
    prices = {offer.device.name: offer.price_per_hour for offer in case.offers if offer.price_per_hour}
    counts = (1, 2, 4, 8)
    if device.name not in prices:
        fewer = (count for count in counts if count < now and not device.is_cpu)
        return [(case.request.hardware.gpu, count, f"{now - count} of {now} cards") for count in fewer]
    cost = prices[device.name] * now
    costs = sorted((price * count, gpu, count) for gpu, price in prices.items() for count in counts)
    cheaper = (each for each in costs if each[0] < cost and not math.isclose(each[0], cost))
    return [(gpu, count, f"{cost - other:,.2f} of {cost:,.2f} an hour") for other, gpu, count in cheaper]


def _larger(case: Case | None) -> tuple[Remedy, ...]:
    if not (case and case.running.max_model_len):
        return ()
    return case.remedies_for(Goal(case.running.max_model_len, requests=max(1, case.running.held_requests) * MARGIN))
