"""The loop that reports a host and closes the difference between the database and its engines."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import Error as DatabaseError
from django.db import close_old_connections

from kvdash.fleet.models import Deployment, Host, Replica
from kvdash.fleet.models.hosts import REPORT_EVERY
from kvdash.fleet.services import hosts
from kvdash.fleet.services import replicas as observed
from kvdash.fleet.services.scheduler import place_replicas
from kvdash.fleet.worker.engines import Engines
from kvdash.fleet.worker.identity import Identity, machine_id
from kvdash.fleet.worker.report import build_report
from kvdash.fleet.worker.wakeup import wakeup

EXIT_POLL_S = 0.1

logger = logging.getLogger(__name__)


class Agent:
    """While the database is away engines go on serving, and what they said is stored later."""

    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self._engines = Engines(identity)
        self._is_leaving = False
        self.host = self._register()
        self._report()

    def run(self) -> None:
        while not self._is_leaving:
            next_report_at = time.monotonic() + REPORT_EVERY.total_seconds()
            with _surviving("report the host"):
                self._report()
            with _surviving("reconcile the host"):
                self._reconcile()
            wakeup.wait(next_report_at - time.monotonic())
            wakeup.clear()
        self._leave()

    def ask_to_leave(self) -> None:
        self._is_leaving = True
        wakeup.set()

    def _register(self) -> Host:
        identity = self._identity
        return hosts.register(
            identity.name,
            identity.key,
            identity.address,
            offers_cpu=identity.offers_cpu,
            machine_id=machine_id(),
        )

    def _report(self) -> None:
        identity = self._identity
        own_row = Host.objects.filter(name=identity.name, worker_key=identity.key).first()
        if own_row is None:
            # It was removed, or another machine took the name while this one was silent.
            self._engines.stop_all_but([])
        self.host = host = own_row or self._register()
        neighbours = [device for each in host.neighbours.reporting() for device in each.devices]
        report = build_report(
            host.devices,
            self._engines.pids,
            Deployment.objects.wanted_folders(),
            offers_cpu=host.offers_cpu,
            neighbours=neighbours,
        )
        hosts.store_report(host, report)
        # The oldest host that reports places all replicas, so they move even without Redis or beat.
        is_oldest = not Host.objects.reporting().filter(pk__lt=host.pk).exists()
        if is_oldest or host.has_left or report.folders.items() - host.folders.items():
            place_replicas()

    def _replicas(self) -> list[Replica]:
        own = Replica.objects.filter(host=self.host, host__worker_key=self._identity.key)
        return list(own.select_related("deployment", "host").order_by("pk"))

    def _reconcile(self) -> None:
        replicas = self._replicas()
        self._engines.stop_all_but(replicas)
        for replica in replicas:
            with _surviving(f"reconcile {replica.deployment}"):
                self._engines.reconcile(replica)
        self._engines.sample(replicas)

    def _leave(self) -> None:
        """New requests go elsewhere first; then the engines finish those that they have."""
        with _surviving("say that the host is leaving"):
            hosts.leave(self.host)
            for replica in self._replicas():
                observed.pause(replica)
            place_replicas()
        while self._engines.pids:
            self._engines.stop_all_but([])
            time.sleep(EXIT_POLL_S)
        with _surviving("free the host's devices"):
            for replica in self._replicas():
                observed.release(replica)


@contextmanager
def _surviving(aim: str) -> Iterator[None]:
    try:
        yield
    except DatabaseError as error:
        logger.warning("Cannot %s: %s", aim, error)
    except Exception:
        logger.exception("Cannot %s.", aim)
    finally:
        close_old_connections()
