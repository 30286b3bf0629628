"""The round, every few seconds, in which alert rules fire and clear."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from django.db import transaction

from kvdash.audits.models import AlertRule, Finding
from kvdash.audits.rules.alerting import LATENCY_METRICS, METRICS, SWITCHES
from kvdash.audits.services.findings import close, open_findings, revise
from kvdash.audits.services.notifications import notify
from kvdash.fleet.history.queries import Summary, summaries
from kvdash.fleet.history.requests import request_stats
from kvdash.fleet.history.tiers import MINUTE_S
from kvdash.fleet.workloads import SOURCES, Workload, read_workloads
from kvdash_inference.metrics.request_stats import RequestStats

# Nothing is known of a longer gap between two rounds, so it counts towards no duration.
LONGEST_GAP_S = 60

Figures = dict[str, float]
"""By metric. One that cannot be read now is absent."""


def evaluate(now: datetime) -> None:
    minutes, requests = summaries(MINUTE_S, now.timestamp()), request_stats(MINUTE_S, now.timestamp())
    with transaction.atomic():
        enabled = AlertRule.objects.filter(enabled=True).order_by("pk")
        rules = list(enabled.select_for_update(no_key=True))
        # Read under the rules' lock, which a rename takes too, so that names and patterns agree.
        workloads = [*read_workloads(with_ended=True), *SOURCES.read()]
        observed = [(each, _figures(each, minutes.get(each.key), requests.get(each.key))) for each in workloads]
        firing = defaultdict(list)
        for alert in Finding.objects.unresolved().filter(rule__isnull=False).locked():
            firing[alert.rule_id].append(alert)
        changed = [_step(rule, observed, firing[rule.pk], now.timestamp()) for rule in rules]
        notify([alert for alerts in changed for alert in alerts])


def wording(rule: AlertRule, evidence: Mapping[str, float], cause: str) -> dict[str, Any]:
    """What an alert takes from its rule. `cause` is the message of a clamp or a failure."""
    message = cause
    if rule.metric not in SWITCHES:
        levels = evidence[rule.metric], rule.fires_at, rule.clears_at
        value, high, low = map(rule.format, levels)
        message = (
            f"{METRICS[rule.metric]}: {value} when it fired. "
            f"It fires at {high} and clears at {low}, each held for {rule.duration_s:,} s."
        )
    return {"source": rule.name, "title": rule.name, "severity": rule.severity, "message": message}


def _step(
    rule: AlertRule,
    observed: Sequence[tuple[Workload, Figures]],
    firing: Sequence[Finding],
    now_s: float,
) -> list[Finding]:
    """The alerts that it fired, changed or cleared."""
    before = rule.pending if abs(now_s - rule.pending_seen_s) <= LONGEST_GAP_S else {}
    unmatched = {alert.target_key: alert for alert in firing}
    thresholds, pending, fired, lasting, cleared = rule.thresholds, {}, [], {}, []
    for workload, figures in observed:
        if not rule.covers(workload.name):
            continue
        alert, key = unmatched.pop(workload.key, None), f"{workload.kind.name} {workload.id}"
        value = figures.get(rule.metric)
        fires, since_s = thresholds.step(value, alert is not None, before.get(key), now_s)
        if since_s is not None:
            pending[key] = since_s
        if alert and fires:
            cause = _causes(workload).get(rule.metric) or alert.message
            lasting[alert] = wording(rule, alert.evidence, cause) | {"target": workload.name}
        elif alert:
            cleared.append(alert)
        elif fires:
            fired.append(_alert(rule, workload, figures))
    if pending or rule.pending:
        AlertRule.objects.filter(pk=rule.pk).update(pending=pending, pending_seen_s=now_s)
    gone = list(unmatched.values())
    open_findings(fired)
    close(cleared, "It is back to normal.")
    close(gone, "It is no longer watched.")
    return fired + revise(lasting) + cleared + gone


def _figures(workload: Workload, minute: Summary | None, requests: RequestStats | None) -> Figures:
    figures = {metric: float(bool(cause)) for metric, cause in _causes(workload).items()}
    if (usage := workload.fullest_usage) is not None:
        figures |= {"occupancy": usage, "queue": sum(each.waiting for each in workload.readings)}
        if minute and minute.preemptions is not None:
            figures["preemptions"] = minute.preemptions
        if requests:
            figures |= _request_figures(workload, requests)
    return figures


def _request_figures(workload: Workload, stats: RequestStats) -> Figures:
    """With no token to time, a latency is 0 if nobody waits for one, so that an idle server's alert clears."""
    figures = {} if stats.request_rate is None else {"request_rate": stats.request_rate}
    is_awaited = {
        "ttft_ms": any(each.waiting for each in workload.readings),
        "tpot_ms": any(each.running for each in workload.readings),
    }
    for metric, (name, statistic) in LATENCY_METRICS.items():
        if percentiles := getattr(stats, name):
            figures[metric] = getattr(percentiles, statistic)
        elif not is_awaited[name]:
            figures[metric] = 0
    return figures


def _causes(workload: Workload) -> dict[str, str]:
    return {"failure": workload.outage, "pod_failure": workload.pod_failure, "clamp": workload.clamp}


def _alert(rule: AlertRule, workload: Workload, figures: Figures) -> Finding:
    hidden = {*SWITCHES, *(metric for metric in LATENCY_METRICS if metric != rule.metric)}
    evidence = {name: round(value, 3) for name, value in figures.items() if name not in hidden}
    return Finding(
        rule=rule,
        kind=rule.metric,
        target_kind=workload.kind.name,
        target_id=workload.id,
        target=workload.name,
        target_url=workload.url,
        evidence=evidence,
        **wording(rule, evidence, _causes(workload).get(rule.metric, "")),
    )
