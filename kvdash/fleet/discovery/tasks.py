from django.utils import timezone

from kvdash.celery import app, send_soon
from kvdash.fleet.discovery.services import backfill, following
from kvdash.fleet.models import DiscoverySource

ROUND_S = 5


@app.task
def follow_sources() -> None:
    """Each in a task of its own, so that one which hangs delays no other."""
    for source_id in DiscoverySource.objects.values_list("pk", flat=True):
        send_soon(follow_source, source_id, expires=ROUND_S)


@app.task
def follow_source(source_id: int) -> None:
    following.follow_source(source_id)


@app.task
def import_history() -> None:
    backfill.import_history()


@app.task
def forget_old_services() -> None:
    following.forget_old(timezone.now())
