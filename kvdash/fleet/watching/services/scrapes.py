"""A round of scrapes: what it finds is stored, then streamed."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone

from kvdash.fleet.history.readings import combine
from kvdash.fleet.models import WatchedServer
from kvdash.fleet.models.watched import STALE_AFTER
from kvdash.fleet.watching.scraping import Scrape, ScrapeTarget, scrape_all
from kvdash.live import publish_latest
from kvdash_inference.errors import InputError
from kvdash_inference.metrics.reading import Reading

DESCRIBE_EVERY = timedelta(minutes=1)


def scrape_servers() -> None:
    """Discovered ones are scraped in the rounds of their sources."""
    if not (servers := list(WatchedServer.objects.filter(source=None))):
        return
    began = timezone.now()
    targets = [ScrapeTarget(server.url, server.api_key, _needs_describing(server, began)) for server in servers]
    scraped = list(zip(servers, scrape_all(targets), strict=True))
    # Meanwhile an admin may have pointed one elsewhere, or a later round may have finished.
    later_round = {"scraped_at__gt": began, "scraped_at__lt": timezone.now() + STALE_AFTER}
    with transaction.atomic():
        for server, scrape in scraped:
            unmoved = WatchedServer.objects.filter(pk=server.pk, url=server.url)
            unmoved.exclude(**later_round).update(**_columns(scrape, began))
    for server, scrape in scraped:
        if isinstance(scrape, Scrape):
            stream_readings(server, scrape.readings)


def stream_readings(server: WatchedServer, readings: Sequence[Reading]) -> None:
    frame = {"type": "occupancy", "name": server.name, "server": server.pk, "time_s": time.time()}
    publish_latest(frame | combine(readings).figures(), key=f"server {server.pk}")


def _needs_describing(server: WatchedServer, now: datetime) -> bool:
    return server.described_at is None or abs(now - server.described_at) > DESCRIBE_EVERY


def _columns(scrape: Scrape | InputError, now: datetime) -> dict[str, Any]:
    if isinstance(scrape, InputError):
        # It may come back with other settings.
        return {"problem": str(scrape), "described_at": None}
    described = {}
    if scrape.described:
        described = {"described_facts": asdict(scrape.described), "described_at": now}
    return {
        "problem": "",
        "scraped_at": now,
        "engine": scrape.engine,
        "engines": [asdict(reading) for reading in scrape.readings],
        "metrics_facts": asdict(scrape.facts),
        **described,
    }
