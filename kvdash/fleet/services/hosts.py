"""Hosts: what their workers say of them, and what people ask."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django.db.models import Case, F, Q, When
from django.db.models.functions import Now

from kvdash.accounts.roles import Caller
from kvdash.accounts.services.activity import record
from kvdash.fleet.devices import HostDevice
from kvdash.fleet.models import Deployment, Host
from kvdash.fleet.models.hosts import BREAK_AFTER
from kvdash.fleet.services.changes import fleet_change, update_state
from kvdash.fleet.services.scheduler import place_replicas
from kvdash.live import publish
from kvdash.web.validation import save_valid
from kvdash_inference.errors import InputError


@dataclass(frozen=True)
class HostReport:
    devices: Sequence[HostDevice]
    problem: str
    folders: Mapping[str, bool]

    def columns(self) -> dict[str, Any]:
        return {
            "reported_devices": [device.to_json() for device in self.devices],
            "gpu_count": sum(not device.device.is_cpu for device in self.devices),
            "problem": self.problem,
            "folders": self.folders,
        }


@fleet_change()
def register(name: str, key: str, address: str, *, offers_cpu: bool, machine_id: str = "") -> Host:
    """The host counts as stopped until its first report."""
    if Host.objects.reporting().filter(name=name).exclude(worker_key=key).exists():
        message = f"Another worker reports as the host {name}. Give this one another --name."
        raise InputError(message, field="name")
    host = Host.objects.filter(name=name).first() or Host(name=name, has_left=True)
    if host.worker_key == key and host.machine_id != machine_id:
        # The machine has rebooted, and so has a new id for its other workers too.
        host.neighbours.silent().update(machine_id=machine_id)
    host.worker_key, host.address, host.offers_cpu = key, address, offers_cpu
    host.machine_id = machine_id
    save_valid(host)
    return host


def store_report(host: Host, report: HostReport) -> None:
    """One write, with no lock."""
    after_a_break = When(reported_at__lt=Now() - BREAK_AFTER, then=Now())
    since = Case(after_a_break, default=F("reporting_since"))
    own_row = Host.objects.filter(pk=host.pk, worker_key=host.worker_key)
    own_row.update(**report.columns(), has_left=False, reporting_since=since, reported_at=Now())
    if host.has_left or host.is_silent or host.problem != report.problem:
        _announce(host)


def leave(host: Host) -> None:
    Host.objects.filter(pk=host.pk, worker_key=host.worker_key).update(has_left=True)
    _announce(host)


def set_draining(caller: Caller, host: Host, is_draining: bool) -> None:
    with fleet_change():
        host.refresh_from_db()
        host.is_draining = is_draining
        host.save(update_fields=["is_draining"])
        record(caller, "drained" if is_draining else "resumed", host)
        _announce(host)
    place_replicas()


def remove(caller: Caller, host: Host) -> None:
    """A broken host's worker registers afresh, without the GPUs that are gone for good."""
    with fleet_change():
        if Host.objects.reporting().filter(pk=host.pk, problem="").exists():
            raise InputError(f"{host} is reporting. Drain it and stop its worker first.")
        is_pinned = Q(host=host) | Q(previous_spec__host_id=host.pk)
        if pinned := Deployment.objects.filter(is_pinned, wanted=True).first():
            raise InputError(f"The deployment {pinned} may run only on {host}. Stop it first.")
        orphans = list(Deployment.objects.filter(pk__in=host.replicas.values("deployment")))
        record(caller, "removed", host)
        host.delete()
        for deployment in orphans:
            deployment.refresh_from_db()
            update_state(deployment)
    place_replicas()


def _announce(host: Host) -> None:
    publish({"type": "host", "name": host.name, "id": host.pk})
