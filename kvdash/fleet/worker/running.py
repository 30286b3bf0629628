"""A worker and beat as threads.

`kvdash up` runs both beside its server; a cluster runs each by itself.
"""

import re
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

from celery.worker import state
from django.db import close_old_connections, connections

from kvdash.celery import SHARED_QUEUE, app
from kvdash.fleet.models import Host
from kvdash.fleet.worker.agent import Agent
from kvdash.fleet.worker.beat import run_beat
from kvdash.fleet.worker.identity import claim_identity

TASK_THREADS = 8


def machine_name() -> str:
    return re.sub(r"[^\w.-]", "-", socket.gethostname()).strip(".-") or "localhost"


@contextmanager
def running_worker(name: str, address: str = "127.0.0.1", *, offers_cpu: bool) -> Iterator[Host]:
    """The host is registered on entry. On exit its engines finish their requests."""
    app.loader.import_default_modules()
    with claim_identity(name, address, offers_cpu=offers_cpu) as identity:
        agent = Agent(identity)
        close_old_connections()
        reconciling = threading.Thread(target=agent.run, name="agent", daemon=True)
        reconciling.start()
        threading.Thread(target=_run_tasks, args=[agent.host], name="tasks", daemon=True).start()
        try:
            yield agent.host
        finally:
            state.should_stop = 0
            agent.ask_to_leave()
            reconciling.join()


@contextmanager
def embedded_worker() -> Iterator[None]:
    # SQLite drops its log and index when its last connection closes, and on a full disk could then
    # not even read.
    with (
        closing(connections.create_connection("default")) as held,
        running_worker(machine_name(), offers_cpu=True),
    ):
        held.introspection.table_names()
        threading.Thread(target=run_beat, name="beat", daemon=True).start()
        yield


def _run_tasks(host: Host) -> None:
    app.WorkController(
        hostname=f"kvdash@{host.name}",
        queues=[SHARED_QUEUE, host.queue],
        pool_cls="threads",
        concurrency=TASK_THREADS,
        without_heartbeat=True,
        without_mingle=True,
        without_gossip=True,
    ).start()
