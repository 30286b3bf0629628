"""Alert rules, and their round every few seconds."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from django.db import transaction

from kvdash.accounts.roles import Caller
from kvdash.accounts.services.activity import record
from kvdash.audits.declared.definition import read_short_name
from kvdash.audits.models import AlertRule, Finding
from kvdash.audits.rules.alerting import METRICS, SWITCHES
from kvdash.audits.rules.finding import parse_severity
from kvdash.audits.rules.policy import parse_words
from kvdash.audits.rules.target import matches
from kvdash.audits.services.findings import close, close_all, open_findings
from kvdash.audits.services.notifications import notify
from kvdash.audits.targets.subjects import Subject, live_subjects
from kvdash.web.validation import save_valid
from kvdash_inference.capacity.setting_values import one_of, parse_fraction
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import parse_count, parse_number

LONGEST_DURATION_S = 24 * 3600
# Nothing is known of a longer gap between two rounds, so it counts towards no duration.
LONGEST_GAP_S = 60
CLEARING_SHARE = 0.8


@transaction.atomic
def save_rule(
    caller: Caller,
    rule: AlertRule,
    *,
    name: str,
    metric: str,
    fires_at: object = None,
    clears_at: object = None,
    duration_s: object = 60,
    severity: str = "warning",
    only: object = (),
    enabled: bool = True,
) -> AlertRule:
    action, former_metric = "changed" if rule.pk else "created", rule.metric
    rule.name, rule.metric = read_short_name(name), one_of({name: name for name in METRICS})(metric, field="metric")
    rule.fires_at, rule.clears_at = _read_levels(rule.metric, fires_at, clears_at)
    if (duration := parse_count(duration_s, field="duration_s")) > LONGEST_DURATION_S:
        raise InputError(f"duration_s must be at most {LONGEST_DURATION_S:,}, not {duration:,}.", field="duration_s")
    rule.duration_s, rule.severity = duration, parse_severity(severity, field="severity")
    rule.only, rule.enabled, rule.pending = list(parse_words(only, field="only")), enabled, {}
    save_valid(rule)
    if not enabled or rule.metric != former_metric:
        close_all(rule.findings.all(), "Its rule was changed or turned off.")
    record(caller, action, rule, rule.condition)
    return rule


@transaction.atomic
def delete_rule(caller: Caller, rule: AlertRule) -> None:
    AlertRule.objects.select_for_update().filter(pk=rule.pk).first()
    close_all(rule.findings.all(), "Its rule was deleted.")
    record(caller, "deleted", rule)
    rule.delete()


def evaluate(now: datetime) -> None:
    subjects = live_subjects(now)
    with transaction.atomic():
        rules = list(AlertRule.objects.filter(enabled=True).select_for_update().order_by("pk"))
        firing: defaultdict[int | None, dict[str, Finding]] = defaultdict(dict)
        for alert in Finding.objects.unresolved().filter(rule__isnull=False):
            firing[alert.rule_id][f"{alert.target_kind} {alert.target}"] = alert
        notify([alert for rule in rules for alert in _step(rule, subjects, firing[rule.pk], now.timestamp())])


def _step(rule: AlertRule, subjects: Sequence[Subject], firing: dict[str, Finding], now_s: float) -> list[Finding]:
    """The alerts that it fired or cleared."""
    before = rule.pending if now_s - rule.pending_seen_s <= LONGEST_GAP_S else {}
    thresholds, pending, fired, cleared = rule.thresholds, {}, [], []
    for subject in subjects:
        if rule.only and not matches(subject.name, rule.only):
            continue
        alert = firing.pop(key := f"{subject.kind} {subject.name}", None)
        fires, since_s = thresholds.step(subject.figures.get(rule.metric), alert is not None, before.get(key), now_s)
        if since_s is not None:
            pending[key] = since_s
        if fires and not alert:
            fired.append(_alert(rule, subject))
        elif alert and not fires:
            cleared.append(alert)
    if pending or rule.pending:
        AlertRule.objects.filter(pk=rule.pk).update(pending=pending, pending_seen_s=now_s)
    open_findings(fired)
    close(cleared, "It is back to normal.")
    close(gone := list(firing.values()), "It is no longer watched.")
    return fired + cleared + gone


def _alert(rule: AlertRule, subject: Subject) -> Finding:
    value = subject.figures[rule.metric]
    message = subject.causes.get(rule.metric) or (
        f"{METRICS[rule.metric]}: {rule.format(value)}. It has been at {rule.format(rule.fires_at)} or more "
        f"for {rule.duration_s:,} s, and clears at {rule.format(rule.clears_at)}."
    )
    evidence = {name: round(figure, 3) for name, figure in subject.figures.items() if name not in SWITCHES}
    target = {"target_kind": subject.kind, "target": subject.name, "target_url": subject.url}
    named = {"source": rule.name, "kind": rule.metric, "title": rule.name, "severity": rule.severity}
    return Finding(rule=rule, **target, **named, message=message, evidence=evidence)


def _read_levels(metric: str, fires_at: object, clears_at: object) -> tuple[float, float]:
    if metric in SWITCHES:
        return 1, 0
    if fires_at in (None, ""):
        raise InputError("Give the level at which the alert fires.", field="fires_at")
    high = (parse_fraction if metric == "occupancy" else parse_number)(fires_at, field="fires_at")
    low = round(high * CLEARING_SHARE, 4) if clears_at in (None, "") else parse_number(clears_at, field="clears_at")
    if low >= high:
        raise InputError(f"clears_at must be below fires_at, {high:g}, but it is {low:g}.", field="clears_at")
    return high, low
