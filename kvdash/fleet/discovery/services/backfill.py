"""Brings a service's past in from Prometheus: the newest first, and a little in each round."""

import time
from collections import defaultdict
from typing import Any

from django.db import transaction

from kvdash.fleet.discovery.observed import readings_of
from kvdash.fleet.discovery.prometheus.queries import engine_series, query_range
from kvdash.fleet.discovery.prometheus.targets import by_target, pod_of, scrapes_of
from kvdash.fleet.discovery.rounds import problem_of
from kvdash.fleet.history.services.importing import import_readings
from kvdash.fleet.history.tiers import COARSEST, FINEST, MINUTE_S, TIERS
from kvdash.fleet.models import DiscoverySource, WatchedServer
from kvdash.fleet.watching.scraping import Scrape
from kvdash.fleet.workloads import WorkloadKey
from kvdash_inference.metrics.reading import Reading

ROUND_S = 1
"""No further window is begun after this, which leaves most of the time to the present."""
READINGS_A_WINDOW = 3000
RETRY_AFTER_S = 5 * MINUTE_S


def import_history() -> None:
    deadline_s = time.monotonic() + ROUND_S
    while time.monotonic() < deadline_s and (server := _next_server()):
        _import_window(server)


def _next_server() -> WatchedServer | None:
    due = WatchedServer.objects.filter(source__problem="", backfill__due_s__lte=time.time())
    return due.order_by("-backfill__until_s").first()


def _import_window(server: WatchedServer) -> None:
    assert server.source and server.backfill
    now_s = time.time()
    times_s = _window(server.backfill["until_s"], len(server.pods), now_s)
    row = WatchedServer.objects.filter(pk=server.pk, backfill__until_s=server.backfill["until_s"])
    try:
        readings = _readings(server.source, server.source_key, server.backfill["matchers"], times_s)
    except Exception as error:
        row.update(
            backfill=server.backfill | {"problem": problem_of(server.source, error), "due_s": now_s + RETRY_AFTER_S}
        )
        return
    rest: dict[str, Any] = server.backfill | {"until_s": times_s[0], "problem": ""}
    with transaction.atomic():
        # Another worker may have done this window meanwhile.
        if row.update(backfill=rest if times_s[0] > now_s - COARSEST.kept_s else None):
            import_readings(WorkloadKey("server", server.pk), times_s, readings)


def _window(until_s: int, pods: int, now_s: float) -> range:
    """The last hour in the finest steps, and the rest by the minute. It begins where a coarser step does."""
    end_s, finest_from_s = TIERS[1].start_of(until_s), TIERS[1].start_of(now_s - FINEST.kept_s)
    tier, coarser = TIERS[:2] if end_s > finest_from_s else TIERS[1:]
    start_s = coarser.start_of(end_s - tier.step_s * (READINGS_A_WINDOW // max(pods, 1)))
    return range(max(start_s, finest_from_s) if tier is FINEST else start_s, end_s + 1, tier.step_s)


def _readings(source: DiscoverySource, key: str, matchers: str, times_s: range) -> dict[int, list[Reading]]:
    """By time, of all the pods that the service had then."""
    readings: dict[int, list[Reading]] = defaultdict(list)
    for series in by_target(query_range(source, engine_series(source, matchers), times_s)).values():
        if str((pod := pod_of(series, source.group_by)).key) == key:
            for time_s, scrape in scrapes_of(series):
                if isinstance(scrape, Scrape):
                    readings[int(time_s)] += readings_of(pod, scrape)
    return readings
