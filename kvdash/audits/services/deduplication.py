"""One trouble is sent once, though an alert rule and several audits may each find it."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

from django.db.models import Q
from django.utils import timezone

from kvdash.audits.models import AlertRule, Finding
from kvdash.audits.rules.alerting import LATENCY_METRICS
from kvdash.audits.rules.evaluation import POLICY_RULES
from kvdash.audits.rules.finding import COULD_NOT_LOOK, is_at_least
from kvdash.fleet.workloads import KINDS

# For a kind of finding, the metrics whose alerts tell of the same trouble.
SAME_METRICS = {
    "clamped": ("clamp",),
    "saturated": ("occupancy", "preemptions"),
    "too_slow": tuple(LATENCY_METRICS),
    COULD_NOT_LOOK: ("failure",),
}
# An audit judges the last hour, so it goes on finding what an alert has told from start to end.
ALERT_COUNTS_FOR = timedelta(hours=1)
# Beyond its duration, a rule needs a scrape, a sample and a round of its own to fire.
ALERT_LAG = timedelta(seconds=20)
LONGEST_WAIT = timedelta(minutes=10)

_OF_ONE_POLICY = {"upgrade_would_not_fit", "request_rate_too_low", *(rule.__name__ for rule in POLICY_RULES)}


def without_duplicates(untold: Sequence[Finding]) -> list[Finding]:
    """Leaves out an audit's finding that an alert, or another audit, has told as gravely."""
    if not any(map(_may_repeat, untold)):
        return list(untold)
    told = defaultdict(list)
    for other in _told_lately():
        told[other.key].append(other)

    def is_duplicate(finding: Finding) -> bool:
        kinds = (finding.kind, *SAME_METRICS.get(finding.kind, ()))
        others = (other for kind in kinds for other in told[finding.target_key, kind])
        severities = (other.announced_as or other.severity for other in others if other != finding)
        return any(is_at_least(severity, finding.severity) for severity in severities)

    kept = []
    for finding in untold:
        if not (_may_repeat(finding) and is_duplicate(finding)):
            kept.append(finding)
            told[finding.key].append(finding)
    return kept


def wait_for_alerts(untold: Sequence[Finding]) -> list[Finding]:
    """Leaves out an audit's finding while an alert of the same trouble may be about to fire."""
    of_workloads = (each for each in untold if each.target_kind in KINDS and each.target_id)
    if not (candidates := [each for each in of_workloads if each.kind in SAME_METRICS]):
        return list(untold)
    rules, now = list(AlertRule.objects.filter(enabled=True)), timezone.now()
    for finding in candidates:
        durations_s = [rule.duration_s for rule in rules if _would_tell(rule, finding)]
        if durations_s and not finding.waits_until:
            wait = timedelta(seconds=max(durations_s)) + ALERT_LAG
            finding.waits_until = now + min(wait, LONGEST_WAIT)
    Finding.objects.save_fields([each for each in candidates if each.waits_until], ["waits_until"])
    return [finding for finding in untold if not finding.waits_until]


def _told_lately() -> list[Finding]:
    now = timezone.now()
    is_recent = Q(resolved_at=None) | Q(resolved_at__range=(now - ALERT_COUNTS_FOR, now))
    alerts = Q(rule__isnull=False) & is_recent
    sent = Q(audit__isnull=False, resolved_at=None) & ~Q(announced_as="") & ~Q(target_kind="pair")
    return list(Finding.objects.filter(alerts | sent).defer("evidence", "remedies"))


def _would_tell(rule: AlertRule, finding: Finding) -> bool:
    is_same_trouble = rule.metric in SAME_METRICS[finding.kind] and rule.covers(finding.target)
    return is_same_trouble and is_at_least(rule.severity, finding.severity)


def _may_repeat(finding: Finding) -> bool:
    """A pair, like a policy, belongs to one audit."""
    is_shared = finding.target_kind != "pair" and finding.kind not in _OF_ONE_POLICY
    return is_shared and finding.audit_id is not None
