"""Deployments as workloads. Each replica is an engine."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from kvdash.fleet.history.readings import read_occupancy
from kvdash.fleet.models import Deployment, Event, Host, Replica
from kvdash.fleet.workloads.base import Kind, Mark, Workload
from kvdash_inference.metrics.reading import Reading

# One that has failed for good cannot recover, so its alert ends by age, or when its name is reused.
FAILURE_LASTS = timedelta(hours=1)
MARKED_EVENTS = (Event.Kind.CLAMPED, Event.Kind.RESTARTED, Event.Kind.FAILED)

_READ = ("id", "name", "state", "wanted", "message", "started_at", "max_model_len", "clamped_from")


def read() -> Iterator[Workload]:
    readings = _readings()
    deployments = Deployment.objects.served().filter(Q(wanted=True) | _has_just_failed())
    for row in deployments.with_clamp().order_by("name").values_list(*_READ, named=True):
        engines = readings.get(row.id, [])
        yield Workload(
            DEPLOYMENTS,
            row.id,
            row.name,
            row.state,
            engines,
            outage=_outage(row, reports=bool(engines)),
            clamp=_clamp(row),
            has_ended=not row.wanted,
        )


def read_events(deployment_id: int, since: datetime) -> Iterator[Mark]:
    events = Event.objects.filter(deployment=deployment_id, kind__in=MARKED_EVENTS)
    for event in events.filter(created_at__gte=since).iterator():
        yield Mark(event.created_at.timestamp(), event.kind, event.message)


def _readings() -> dict[int, list[Reading]]:
    readings = defaultdict(list)
    running = Replica.objects.filter(state=Replica.State.RUNNING, host__in=Host.objects.reporting())
    rows = running.values_list("pk", "deployment", "occupancy", "started_at")
    for pk, deployment_id, occupancy, started_at in rows:
        if occupancy:
            started_s = started_at.timestamp() if started_at else None
            readings[deployment_id].append(read_occupancy(occupancy, str(pk), started_s))
    return readings


def _has_just_failed() -> Q:
    now = timezone.now()
    recent = Event.objects.filter(created_at__range=(now - FAILURE_LASTS, now))
    failures = recent.filter(kind=Event.Kind.FAILED).values("deployment")
    namesakes = Deployment.objects.served().filter(name=OuterRef("name"))
    successors = namesakes.filter(Q(wanted=True) | Q(pk__gt=OuterRef("pk")))
    return Q(~Exists(successors), state=Deployment.State.FAILED, pk__in=failures)


def _outage(row: Any, *, reports: bool) -> str:
    if row.state == Deployment.State.FAILED or (row.started_at and not reports):
        return f"No replica is known to serve. {row.message}".strip()
    return ""


def _clamp(row: Any) -> str:
    if not row.clamped_from:
        return ""
    return f"It asked for {row.clamped_from:,} tokens, and was granted {row.max_model_len:,}."


DEPLOYMENTS = Kind("deployment", Deployment, "fleet:deployment", read, read_events)
