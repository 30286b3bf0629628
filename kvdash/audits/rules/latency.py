"""The TTFT and TPOT that a target's requests saw, against the policy's limits. It takes no check."""

from kvdash.audits.rules.case import Case
from kvdash.audits.rules.finding import RuleResult
from kvdash.audits.rules.policy import Policy
from kvdash.audits.rules.target import Traffic
from kvdash.audits.rules.trend import Trend, whole_days
from kvdash_inference.advice.promise import missed_ms, seen_ms
from kvdash_inference.capacity.latency import format_figure
from kvdash_inference.speed.limits import LIMIT_TITLES


def too_slow(traffic: Traffic, policy: Policy, case: Case | None) -> RuleResult | None:
    stats, limits = traffic.hour_requests, policy.limits
    if not (stats and (missed := missed_ms(stats, limits))):
        return None
    figures = " and ".join(f"{LIMIT_TITLES[name]} was {format_figure(time_ms)} ms" for name, time_ms in missed.items())
    message = f"In the last hour its {limits.statistic} {figures}. The policy asks for {limits}."
    evidence = {**missed, "percentile": limits.statistic, "requests": stats.timed_requests}
    return RuleResult("too_slow", "warning", message, evidence)


def latency_rising(traffic: Traffic, policy: Policy, case: Case | None) -> RuleResult | None:
    """Of each day's busiest hour. It also sees causes other than the request rate."""
    limits = policy.limits
    seen = {day: seen_ms(traffic.busy_hours[day].stats, limits) for day in whole_days(traffic.busy_hours)}
    for name, title in LIMIT_TITLES.items():
        trend = Trend.of({day: figures[name] for day, figures in seen.items() if name in figures})
        limit_ms = getattr(limits, name)
        if trend and trend.today < limit_ms and trend.days_until(limit_ms) <= policy.fills_within_days:
            message = (
                f"In its busiest hours, its {limits.statistic} {title} is {format_figure(trend.today)} ms and rises by "
                f"{format_figure(trend.rise_a_day)} ms a day, so it passes {limit_ms:,g} ms {trend.when(limit_ms)}."
            )
            return RuleResult("latency_rising", "warning", message, trend.evidence(limit_ms))
    return None
