"""The Celery app. Its broker is Redis in a cluster, and this process's memory when embedded."""

import logging
import os
import time
from typing import Any

from celery import Celery, Task
from django.conf import settings
from django.db import transaction
from kombu.exceptions import OperationalError

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "kvdash.settings")
# Django's system checks would add most of a second to each worker's start.
os.environ.setdefault("CELERY_SKIP_CHECKS", "1")

SHARED_QUEUE = "kvdash"
BROKER_TIMEOUT_S = 2
BROKER_PAUSE_S = 3

logger = logging.getLogger(__name__)
_paused_until_s = 0.0


def send_soon(task: Task, *arguments: Any, **options: Any) -> None:
    """Queue a task once the caller's transaction commits. It is dropped if the broker is away."""

    def send() -> None:
        global _paused_until_s
        if time.monotonic() < _paused_until_s:
            return
        try:
            task.apply_async(arguments, retry=False, **options)
        except OperationalError as error:
            # A change that wakes a hundred hosts must not wait for a frozen broker a hundred times.
            _paused_until_s = time.monotonic() + BROKER_PAUSE_S
            logger.warning("The task %s cannot be queued: %s", task.name, error)

    transaction.on_commit(send, robust=True)


def every(seconds: int, task: str, delay_s: float = 0) -> dict[str, Any]:
    """A beat entry. A run that is still queued when the next is due is dropped."""
    return {"task": task, "schedule": seconds, "options": {"countdown": delay_s, "expires": seconds + delay_s}}


def configuration() -> dict[str, Any]:
    # With retries, a request or a worker's loop would wait for a broker that is away.
    # Consumers retry by themselves.
    timeouts = {"socket_timeout": BROKER_TIMEOUT_S, "socket_connect_timeout": 1}
    redis_options = {**timeouts, "health_check_interval": 10, "max_retries": 0}
    return {
        "broker_url": settings.REDIS_URL or "memory://localhost",
        "broker_transport_options": redis_options if settings.REDIS_URL else {"polling_interval": 0.05},
        # The in-memory broker acknowledges only between its waits, so a limit would stall the queue.
        "worker_prefetch_multiplier": 1 if settings.REDIS_URL else 0,
        "broker_connection_retry_on_startup": True,
        "broker_connection_max_retries": None,
        "accept_content": ["json"],
        "task_serializer": "json",
        "task_ignore_result": True,
        "task_default_queue": SHARED_QUEUE,
        "worker_enable_remote_control": False,
        "worker_hijack_root_logger": False,
        "imports": ["kvdash.fleet.discovery.tasks", "kvdash.fleet.history.tasks", "kvdash.fleet.watching.tasks"],
        "beat_schedule": {
            "scrape-servers": every(5, "kvdash.fleet.watching.tasks.scrape_servers"),
            "follow-sources": every(5, "kvdash.fleet.discovery.tasks.follow_sources"),
            "import-history": every(5, "kvdash.fleet.discovery.tasks.import_history"),
            # Beside a scrape, one sample would get the requests of two rounds, and the next none.
            "take-samples": every(5, "kvdash.fleet.history.tasks.take_samples", delay_s=2.5),
            "roll-up": every(60, "kvdash.fleet.history.tasks.roll_up"),
            "schedule-audits": every(5, "kvdash.audits.tasks.schedule_runs"),
            "evaluate-alerts": every(5, "kvdash.audits.tasks.evaluate_alerts"),
            "deliver-messages": every(5, "kvdash.audits.tasks.deliver"),
            "measure-speeds": every(120, "kvdash.fleet.watching.tasks.measure_speeds"),
            "forget-old-findings": every(3600, "kvdash.audits.tasks.forget_old_findings"),
            "forget-old-services": every(3600, "kvdash.fleet.discovery.tasks.forget_old_services"),
            "delete-old-checks": every(3600, "kvdash.fleet.tasks.delete_old_checks"),
            "forget-old-frames": every(600, "kvdash.live.tasks.forget_old_frames"),
            "run-replays": every(30, "kvdash.planning.tasks.run_replays"),
        },
    }


app = Celery("kvdash")
app.add_defaults(configuration)
app.autodiscover_tasks()
