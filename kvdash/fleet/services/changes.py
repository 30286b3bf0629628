"""What every change to the fleet shares: one lock, and the news that follows."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connection, transaction

from kvdash.celery import app, send_soon
from kvdash.fleet.models import Deployment, Event, Host, Replica
from kvdash.live import publish
from kvdash.web.transactions import lock_until_commit

LOCK_ID = int.from_bytes(b"fleet")
CRASH_LOOP_FAILURES = 3

logger = logging.getLogger(__name__)


@contextmanager
def fleet_change() -> Iterator[None]:
    """One change at a time across all processes, so that no bytes are promised twice.

    SQLite has one writer anyway.
    """
    with transaction.atomic():
        if connection.vendor == "postgresql":
            lock_until_commit(LOCK_ID)
        yield


def wake(host: Host) -> None:
    """Only for speed: a worker looks at the database every two seconds in any case."""
    send_soon(app.signature("kvdash.fleet.tasks.reconcile_host"), queue=host.queue, expires=10)


def record_event(deployment: Deployment, kind: Event.Kind, message: str) -> None:
    level = logging.WARNING if kind == Event.Kind.FAILED else logging.INFO
    if kind not in (Event.Kind.CLAMPED, Event.Kind.ROLLED_BACK):  # Their warnings are logged.
        logger.log(level, "%s: %s", deployment, message)
    Event.objects.create(deployment=deployment, kind=kind, message=message)


def update_state(deployment: Deployment) -> None:
    """Saves a deployment with the state that its replicas give it, and announces it."""
    rows = list(Replica.objects.filter(deployment=deployment))
    if deployment.wanted:
        replicas = [replica for replica in rows if replica.wanted]
        if serving := [replica for replica in replicas if replica.is_serving]:
            deployment.state = Deployment.State.RUNNING
            deployment.max_model_len = min(replica.max_model_len or 0 for replica in serving)
        elif any(replica.failures >= CRASH_LOOP_FAILURES for replica in replicas):
            deployment.state = Deployment.State.FAILED
        else:
            deployment.state = Deployment.State.STARTING
    deployment.save()
    kind = "verification" if deployment.is_verification else "deployment"
    running = [replica.pk for replica in rows if replica.state == Replica.State.RUNNING]
    publish({"type": kind, **deployment.to_frame(), "running_replicas": running})


def retire(replica: Replica) -> None:
    """A replica keeps its row, and so its bytes, until its worker has seen its engine exit."""
    if replica.state == Replica.State.WAITING:
        replica.delete()
    else:
        replica.wanted = False
        replica.save(update_fields=["wanted"])
        wake(replica.host)


def end(deployment: Deployment, state: Deployment.State, message: str) -> None:
    """Stopped, refused, or failed for good."""
    deployment.wanted, deployment.state, deployment.message = False, state, message
    deployment.reserved_claims, deployment.change_error = None, ""
    for replica in Replica.objects.filter(deployment=deployment, wanted=True).with_host():
        retire(replica)
    record_event(deployment, Event.Kind(state), message)
    update_state(deployment)
