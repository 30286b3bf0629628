"""Open findings in /metrics, and in what a websocket client is told when it connects."""

from collections.abc import Iterator
from typing import Any

from django.db.models import Count

from kvdash.audits.models import Audit, Delivery, Finding
from kvdash.audits.rules.finding import SEVERITIES
from kvdash.fleet.exporting.families import exported
from kvdash.fleet.exporting.text import family
from kvdash.live.snapshot import snapshot_part

MOST_IN_SNAPSHOT = 100


@snapshot_part("alerts")
def alerts() -> list[dict[str, Any]]:
    gravest = Finding.objects.unresolved().gravest_first()[:MOST_IN_SNAPSHOT]
    return [finding.to_frame() | {"message": finding.message} for finding in gravest]


@exported
def findings() -> Iterator[str]:
    counts = dict(Finding.objects.unresolved().values_list("severity").annotate(Count("pk")))
    by_severity = (([severity], counts.get(severity, 0)) for severity in SEVERITIES)
    yield family("findings_open", "Findings and alerts that have not resolved.", ["severity"], by_severity)
    read = ("name", "last_status", "last_run_at")
    audits = Audit.objects.with_last_run().values_list(*read)
    statuses = (((name, status), 1) for name, status, _ in audits if status)
    yield family(
        "audit_status",
        "1 for the status of its last run, or for overdue.",
        ("name", "status"),
        statuses,
    )
    times = (([name], finished_at.timestamp()) for name, _, finished_at in audits if finished_at)
    yield family("audit_last_run_timestamp_seconds", "When its last run ended.", ["name"], times)
    queued = Delivery.objects.filter(state=Delivery.State.QUEUED, channel__enabled=True)
    retrying = queued.filter(attempts__gt=0).count()
    yield family("deliveries_retrying", "Messages that a channel has not taken yet.", [], [((), retrying)])
