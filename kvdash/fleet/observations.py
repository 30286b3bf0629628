"""Every occupancy sample and every event passes through here, in the worker that saw it."""

import logging
import time
from collections.abc import Mapping
from typing import Any

from kvdash.fleet.models import Deployment, Event, Replica
from kvdash.live import publish_latest

logger = logging.getLogger(__name__)


def observe_occupancy(replica: Replica, occupancy: Mapping[str, Any]) -> None:
    """Called up to ten times a second on the thread that reads the engine, so it must not wait for the database.

    The last sample is observed again with each of the host's reports, which tells an idle engine from a lost one.
    """
    subject = {"name": replica.deployment.name, "deployment": replica.deployment_id, "replica": replica.pk}
    publish_latest({"type": "occupancy", **subject, "time_s": time.time(), **occupancy}, key=replica.pk)


def observe_event(deployment: Deployment, kind: Event.Kind, message: str) -> Event:
    """Called inside the transaction that makes the change."""
    if kind != Event.Kind.CLAMPED:  # The warning has been logged.
        logger.log(logging.WARNING if kind == Event.Kind.FAILED else logging.INFO, "%s: %s", deployment, message)
    return Event.objects.create(deployment=deployment, kind=kind, message=message)
