"""The traffic that each workload has seen."""

from dataclasses import replace
from datetime import datetime

from kvdash.audits.rules.target import Traffic
from kvdash.audits.rules.trend import whole_days
from kvdash.fleet.history.queries import Summary, hourly_peaks, summaries
from kvdash.fleet.history.requests import busy_hours, request_stats
from kvdash.fleet.history.tiers import DAY_S, HOUR_S
from kvdash.fleet.workloads import WorkloadKey

TREND_DAYS = 14


def read_traffic(now: datetime) -> dict[WorkloadKey, Traffic]:
    """Of those that reported in the last hour."""
    now_s = now.timestamp()
    weeks, peaks = summaries(7 * DAY_S, now_s), hourly_peaks(TREND_DAYS * DAY_S, now_s)
    requests, busiest = request_stats(HOUR_S, now_s), busy_hours(TREND_DAYS, now_s)
    traffic = {}
    for key, hour in summaries(HOUR_S, now_s).items():
        of_cache = _traffic(hour, weeks.get(key, hour), _daily(peaks.get(key, []), now_s))
        traffic[key] = replace(of_cache, hour_requests=requests.get(key), busy_hours=busiest.get(key, {}))
    return traffic


def _traffic(hour: Summary, week: Summary, daily_peaks: dict[int, float]) -> Traffic:
    """The week's samples are rolled up by the hour, so the newest traffic is only in the hour's."""
    counts = week.host_cached_tokens, hour.host_cached_tokens
    host_hit_tokens = [count for count in counts if count is not None]
    return Traffic(
        hour_usage=hour.usage,
        hour_preemptions=hour.preemptions or 0,
        hour_peak_waiting=hour.peak_waiting,
        week_observed_s=week.observed_s,
        week_peak_usage=max(week.peak_usage, hour.peak_usage),
        week_peak_running=max(week.peak_running, hour.peak_running),
        week_preemptions=max(week.preemptions or 0, hour.preemptions or 0),
        week_prompt_tokens=week.prompt_tokens or 0,
        week_host_hit_tokens=max(host_hit_tokens) if host_hit_tokens and week.host_usage else None,
        daily_peaks=daily_peaks,
    )


def _daily(peaks: list[tuple[int, float]], now_s: float) -> dict[int, float]:
    daily: dict[int, float] = {}
    for start_s, peak in peaks:
        day = -int((now_s - start_s) // DAY_S)
        daily[day] = max(peak, daily.get(day, 0))
    return {day: daily[day] for day in whole_days(daily)}
