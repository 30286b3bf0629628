"""The live figures that alert rules watch."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Exists, OuterRef, Q

from kvdash.fleet.history.queries import Summary, key_of, summaries
from kvdash.fleet.history.readings import Reading
from kvdash.fleet.history.services.sampling import current_readings
from kvdash.fleet.history.tiers import MINUTE_S
from kvdash.fleet.models import Deployment, Event, WatchedServer

# A deployment that has failed for good cannot recover, so its alert ends by age, or when its name is used again.
FAILURE_LASTS = timedelta(hours=1)


@dataclass(frozen=True)
class Subject:
    kind: str
    name: str
    url: str
    figures: dict[str, float]
    """By metric. One that cannot be read now is absent."""
    causes: dict[str, str]


def subject_names() -> list[str]:
    deployments = Deployment.objects.served().filter(wanted=True)
    return [*deployments.values_list("name", flat=True), *WatchedServer.objects.values_list("name", flat=True)]


def live_subjects(now: datetime) -> list[Subject]:
    readings, minutes = current_readings(), summaries(MINUTE_S, now.timestamp())
    servers = WatchedServer.objects.only("name", "problem", "scraped_at")
    watched: list[Deployment | WatchedServer] = [*_deployments(now), *servers]
    subjects = []
    for each in watched:
        figures = _figures(readings.get(key_of(each), ()), minutes.get(key_of(each)))
        causes = _deployment_causes(each, bool(figures)) if isinstance(each, Deployment) else _server_causes(each)
        figures |= {metric: float(bool(cause)) for metric, cause in causes.items()}
        kind = "deployment" if isinstance(each, Deployment) else "server"
        subjects.append(Subject(kind, each.name, each.get_absolute_url(), figures, causes))
    return subjects


def _deployments(now: datetime) -> list[Deployment]:
    failures = Event.objects.filter(kind=Event.Kind.FAILED, created_at__gt=now - FAILURE_LASTS)
    successor = Deployment.objects.served().filter(Q(wanted=True) | Q(pk__gt=OuterRef("pk")), name=OuterRef("name"))
    has_just_failed = Q(state=Deployment.State.FAILED, pk__in=failures.values("deployment")) & ~Exists(successor)
    watched = Deployment.objects.served().filter(Q(wanted=True) | has_just_failed)
    return list(watched.with_clamp().only("name", "state", "message", "started_at", "max_model_len"))


def _figures(engines: Sequence[Reading], minute: Summary | None) -> dict[str, float]:
    """Of the fullest engine, since a request cannot use another's cache."""
    if not engines:
        return {}
    figures = {"occupancy": max(each.usage for each in engines), "queue": sum(each.waiting for each in engines)}
    return figures if minute is None or minute.preemptions is None else figures | {"preemptions": minute.preemptions}


def _deployment_causes(deployment: Deployment, reports: bool) -> dict[str, str]:
    is_down = deployment.state == Deployment.State.FAILED or (deployment.started_at and not reports)
    causes = {"failure": f"No replica is known to serve. {deployment.message}".strip() if is_down else "", "clamp": ""}
    if asked := deployment.clamped_from:  # type: ignore[attr-defined]
        causes["clamp"] = f"It asked for {asked:,} tokens, and was granted {deployment.max_model_len:,}."
    return causes


def _server_causes(server: WatchedServer) -> dict[str, str]:
    is_down = server.state in ("stale", "unreachable")
    return {"failure": server.why_unseen if is_down else ""}
