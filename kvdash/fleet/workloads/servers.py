"""Watched servers as workloads. A discovered service is one, whatever its pods do."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from django.db.models import F
from django.utils import timezone

from kvdash.fleet.models import DiscoverySource, ServerRollout, WatchedServer
from kvdash.fleet.workloads.base import Kind, Mark, Workload

# A service may have no pod for a moment. One that has none for longer was scaled to zero, or deleted.
STOPPED_LASTS = timedelta(minutes=10)

_NO_WORKER = "In a cluster, see that `kvdash beat` and a worker are running."


def read() -> Iterator[Workload]:
    servers = WatchedServer.objects.only("name", "engines", "problem", "scraped_at", "source", "pods")
    for server in servers.annotate(source_problem=F("source__problem")).order_by("name"):
        state = server.state
        if state == "stopped" and not (server.scraped_at and timezone.now() - server.scraped_at < STOPPED_LASTS):
            continue
        readings = server.readings if state == "online" else []
        # A source that is down has one alert of its own, and not one for each of its servers.
        is_unknown = server.source_problem and not server.problem
        outage = _outage(server) if state in ("stale", "unreachable") and not is_unknown else ""
        # Without a list, a pod that is silent may only have been replaced.
        pod_failure = _pod_failure(server) if readings and not server.source_problem else ""
        yield Workload(SERVERS, server.pk, server.name, state, readings, outage, pod_failure)


def read_events(server_id: int, since: datetime) -> Iterator[Mark]:
    for rollout in ServerRollout.objects.filter(server=server_id, started_at__gte=since).iterator():
        yield Mark(rollout.started_at.timestamp(), "rollout", rollout.message)


def read_sources() -> Iterator[Workload]:
    """They serve nothing, so only the alert on failures looks at them."""
    for source in DiscoverySource.objects.defer("listing").order_by("name"):
        cause = source.problem or f"No worker has asked it lately. {_NO_WORKER}"
        outage = f"This source does not list its servers. {cause}" if source.state in ("stale", "unreachable") else ""
        yield Workload(SOURCES, source.pk, source.name, source.state, [], outage)


def _outage(server: WatchedServer) -> str:
    if not server.problem:
        return f"No worker has scraped it lately. {_NO_WORKER}"
    if server.source_id:
        return server.problem
    return f"{server.problem} If it has moved or is gone for good, change its URL or stop watching it."


def _pod_failure(server: WatchedServer) -> str:
    if not (failed := [pod for pod in server.pod_statuses if pod.state == "failed"]):
        return ""
    return f"Failed pods: {len(failed):,} of {len(server.pods):,}. {failed[0].name}: {failed[0].problem}"


SERVERS = Kind("server", WatchedServer, "watching:server", read, read_events, counts_restarts=True)
SOURCES = Kind("source", DiscoverySource, "discovery:source", read_sources)
