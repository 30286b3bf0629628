"""A round of one source: what it finds is stored, then streamed."""

from collections.abc import Iterator
from dataclasses import asdict
from datetime import datetime, timedelta
from itertools import count
from typing import Any

from django.db import transaction
from django.utils import timezone

from kvdash.fleet.discovery.observed import ObservedService
from kvdash.fleet.discovery.pods import FoundPod
from kvdash.fleet.discovery.rounds import SourceRound, look_at
from kvdash.fleet.models import DiscoverySource, ServerRollout, WatchedServer
from kvdash.fleet.watching.services.scrapes import stream_readings
from kvdash.web.retention import expired

# The longest that a worker which died in a round keeps others from that source.
LONGEST_ROUND = timedelta(seconds=30)
MAX_NAME_CHARACTERS = 100

_ASKED = ("kind", "url", "token", "namespaces", "selector", "group_by")


def follow_source(source_id: int) -> None:
    began = timezone.now()
    rows = DiscoverySource.objects.filter(pk=source_id)
    if not rows.exclude(busy_until__range=(began, began + LONGEST_ROUND)).update(busy_until=began + LONGEST_ROUND):
        return
    try:
        for source in rows:
            for server, service in _store(source, look_at(source), timezone.now()):
                if service.readings:
                    stream_readings(server, service.readings)
    finally:
        rows.update(busy_until=None)


@transaction.atomic
def _store(source: DiscoverySource, seen: SourceRound, now: datetime) -> list[tuple[WatchedServer, ObservedService]]:
    # Meanwhile an admin may have deleted the source, or pointed it elsewhere.
    unchanged = DiscoverySource.objects.filter(pk=source.pk, **{name: getattr(source, name) for name in _ASKED})
    listed: dict[str, object] = {} if seen.problem else {"listed_at": now}
    if seen.pods != source.pods:
        listed["listing"] = [vars(pod) for pod in seen.pods]
    if not unchanged.update(problem=seen.problem, **listed):
        return []
    _add_servers(source, [each.pods[0].found for each in seen.services.values() if each.is_server], now)
    open_rollouts = ServerRollout.objects.filter(server__source=source, finished_at=None)
    rollouts = {rollout.server_id: rollout for rollout in open_rollouts}
    stored = []
    for server in source.servers.defer("engines"):
        service = seen.services.get(server.source_key, ObservedService([]))
        # Without a list, a pod that is silent may only have been replaced.
        if service.readings or (not seen.problem and (service.pods or server.pods)):
            rollout = rollouts.get(server.pk) or _begun_rollout(server, service, now)
            columns = service.columns(server, now, is_rolling_out=rollout is not None)
            if not seen.problem:
                columns["capacity"] = _settled_capacity(service, rollout, now) or server.capacity
            WatchedServer.objects.filter(pk=server.pk).update(**columns)
            stored.append((server, service))
    return stored


def _begun_rollout(server: WatchedServer, service: ObservedService, now: datetime) -> ServerRollout | None:
    if not server.capacity or set(service.revisions) <= set(server.capacity["revisions"]):
        return None
    return ServerRollout.objects.create(server=server, started_at=now, before=server.capacity)


def _settled_capacity(service: ObservedService, rollout: ServerRollout | None, now: datetime) -> dict[str, Any] | None:
    """It ends the rollout. There is none until then, so that audits do not judge a service by half of its pods."""
    has_old_pods = rollout and len(service.revisions) > len(rollout.before["revisions"])
    if not service.is_settled or has_old_pods or (rollout and service.is_starting_pods):
        return None
    capacity = asdict(service.capacity())
    if rollout:
        ServerRollout.objects.filter(pk=rollout.pk).update(finished_at=now, after=capacity)
    return capacity


def _add_servers(source: DiscoverySource, pods: list[FoundPod], now: datetime) -> None:
    """`pods` has one of each service. A name that another source takes meanwhile waits for the next round."""
    known = set(source.servers.values_list("source_key", flat=True))
    if not (new := [pod for pod in pods if str(pod.key) not in known]):
        return
    taken = {name.casefold() for name in WatchedServer.objects.values_list("name", flat=True)}
    services = [pod.service for pod in pods]
    taken |= {pod.service.casefold() for pod in new if services.count(pod.service) > 1}
    servers = []
    for pod in new:
        name = next(name for name in _names(source, pod) if name.casefold() not in taken)
        taken.add(name.casefold())
        backfill = {"matchers": pod.matchers, "until_s": int(now.timestamp()), "due_s": 0} if pod.matchers else None
        servers.append(WatchedServer(name=name, source=source, source_key=str(pod.key), backfill=backfill))
    WatchedServer.objects.bulk_create(servers, ignore_conflicts=True)


def _names(source: DiscoverySource, pod: FoundPod) -> Iterator[str]:
    """First the name in its manifest, by which a diff finds it."""
    for name in (pod.service, str(pod.key), f"{source}/{pod.key}"):
        yield name[-MAX_NAME_CHARACTERS:]
    for number in count(2):
        yield f"{pod.key} ({number})"[-MAX_NAME_CHARACTERS:]


def forget_old(now: datetime) -> None:
    """A service without pods goes once all of its history has expired."""
    expired(ServerRollout.objects.all(), "finished_at", now).delete()
    without_pods = WatchedServer.objects.filter(source__isnull=False, pods=[])
    without_pods.filter(series__samples=None, created_at__lt=now - timedelta(days=1)).delete()
