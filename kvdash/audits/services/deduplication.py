"""One trouble is told once, though an alert rule and several audits may each find it."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

from django.db.models import Q
from django.utils import timezone

from kvdash.audits.models import Finding
from kvdash.audits.rules.evaluation import POLICY_RULES
from kvdash.audits.rules.finding import COULD_NOT_LOOK, is_at_least

ALERTS_OF = {"clamped": ("clamp",), "saturated": ("occupancy", "preemptions"), COULD_NOT_LOOK: ("failure",)}
# An audit judges the last hour, so it goes on finding what an alert has told from start to end.
ALERT_COUNTS_FOR = timedelta(hours=1)
_OF_ONE_POLICY = {"upgrade_would_not_fit", *(rule.__name__ for rule in POLICY_RULES)}


def without_duplicates(news: Sequence[Finding]) -> list[Finding]:
    """Leaves out an audit's finding that an alert, or another audit, has told as gravely."""
    if not any(map(_may_repeat, news)):
        return list(news)
    alerts = Q(rule__isnull=False) & (Q(resolved_at=None) | Q(resolved_at__gt=timezone.now() - ALERT_COUNTS_FOR))
    sent = Q(audit__isnull=False, resolved_at=None) & ~Q(announced_as="") & ~Q(target_kind="pair")
    told = defaultdict(list)
    for other in Finding.objects.filter(alerts | sent).defer("evidence", "remedies"):
        told[other.key].append(other)

    def is_duplicate(finding: Finding) -> bool:
        kinds = (finding.kind, *ALERTS_OF.get(finding.kind, ()))
        others = (other for kind in kinds for other in told[finding.target_kind, finding.target, kind])
        return any(
            other != finding and is_at_least(other.announced_as or other.severity, finding.severity) for other in others
        )

    return [finding for finding in news if not (_may_repeat(finding) and is_duplicate(finding))]


def _may_repeat(finding: Finding) -> bool:
    """Two audits' pairs may share a name and nothing else."""
    is_shared = finding.target_kind != "pair" and finding.kind not in _OF_ONE_POLICY
    return is_shared and finding.audit_id is not None and not finding.resolved_at
