"""An operator's changes to alert rules."""

from django.db import transaction

from kvdash.accounts.roles import Caller
from kvdash.accounts.services.activity import record
from kvdash.audits.declared.definition import read_short_name
from kvdash.audits.models import AlertRule
from kvdash.audits.rules.alerting import LATENCY_METRICS, METRICS, SWITCHES
from kvdash.audits.rules.finding import parse_severity
from kvdash.audits.rules.policy import parse_words
from kvdash.audits.services.alerts import wording
from kvdash.audits.services.findings import close_all, revise
from kvdash.audits.services.notifications import notify
from kvdash.web.validation import save_valid
from kvdash_inference.capacity.setting_values import one_of, parse_fraction
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import parse_count, parse_number
from kvdash_inference.speed.limits import parse_time_ms

LONGEST_DURATION_S = 24 * 3600
CLEARING_SHARE = 0.8

_parse_metric = one_of({metric: metric for metric in METRICS})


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
    """The change reaches its firing alerts at once."""
    action = "changed" if rule.pk else "created"
    rule.name = read_short_name(name)
    rule.metric = _parse_metric(metric, field="metric")
    rule.fires_at, rule.clears_at = _read_levels(rule.metric, fires_at, clears_at)
    rule.duration_s = _read_duration(duration_s)
    rule.severity = parse_severity(severity, field="severity")
    rule.only = list(parse_words(only, field="only"))
    rule.enabled, rule.pending = enabled, {}
    save_valid(rule)
    record(caller, action, rule, rule.condition)

    alerts = rule.findings.all()
    obsolete = alerts.exclude(kind=rule.metric) if enabled else alerts
    close_all(obsolete, "Its rule was changed or turned off.")
    firing = alerts.unresolved().locked()
    notify(revise({alert: wording(rule, alert.evidence, alert.message) for alert in firing}))
    return rule


@transaction.atomic
def delete_rule(caller: Caller, rule: AlertRule) -> None:
    AlertRule.objects.select_for_update().filter(pk=rule.pk).first()
    close_all(rule.findings.all(), "Its rule was deleted.")
    rule.findings.update(silenced_until=None)
    record(caller, "deleted", rule)
    rule.delete()


def _read_duration(given: object) -> int:
    duration_s = parse_count(given, field="duration_s")
    if duration_s > LONGEST_DURATION_S:
        message = f"duration_s must be at most {LONGEST_DURATION_S:,}, not {duration_s:,}."
        raise InputError(message, field="duration_s")
    return duration_s


def _read_levels(metric: str, fires_at: object, clears_at: object) -> tuple[float, float]:
    if metric in SWITCHES:
        return 1, 0
    if fires_at in (None, ""):
        raise InputError("Give the level at which the alert fires.", field="fires_at")
    parse = parse_time_ms if metric in LATENCY_METRICS else parse_number
    high = (parse_fraction if metric == "occupancy" else parse)(fires_at, field="fires_at")
    low = round(high * CLEARING_SHARE, 4)
    if clears_at not in (None, ""):
        low = parse(clears_at, field="clears_at")
    if low >= high:
        message = f"clears_at must be below fires_at, {high:g}, but it is {low:g}."
        raise InputError(message, field="clears_at")
    return high, low
