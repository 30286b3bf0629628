"""What a deployment, a server or a pair would be started as now."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

from kvdash.audits.rules.finding import NoHardware, NotDescribed
from kvdash.audits.rules.target import AuditedSetup
from kvdash.fleet.models import Deployment, Host, Replica, WatchedServer
from kvdash.fleet.services.checks import DeployedLookup
from kvdash.fleet.watching.comparison import check_request, compare
from kvdash.profiles.lookup import StoredLookup
from kvdash.profiles.models import ModelProfile, SavedMeasurement
from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.advice.pool_tokens import by_tokens
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.budget import Measured
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import format_bytes
from kvdash_inference.speed.calibration import SpeedCalibration

SetupReaders = dict[int, Callable[[], AuditedSetup]]
"""By the workload's id."""


class RunLookup(StoredLookup):
    """For many targets: it skips absent measurements."""

    @cached_property
    def model_names(self) -> set[str]:
        return {name.lower() for name in ModelProfile.objects.values_list("name", flat=True)}

    @cached_property
    def _has_measurements(self) -> bool:
        return SavedMeasurement.objects.exists()

    def measurement(self, request: CheckRequest) -> Measurement | None:
        return super().measurement(request) if self._has_measurements else None


class _HostLookup(DeployedLookup):
    """A card that a remedy proposes is the operator's profile of that name, if there is one."""

    def __init__(self, shape: ModelShape, device: Device, stored: StoredLookup) -> None:
        super().__init__(shape, device)
        self._own, self._stored = device, stored

    def device(self, name: str) -> Device:
        return self._own if name == self._own.name else self._stored.device(name)

    def calibrations(self, request: CheckRequest, result: CheckResult) -> Sequence[SpeedCalibration]:
        return self._stored.calibrations(request, result)


def of_pair(stored: object, lookup: RunLookup) -> AuditedSetup:
    return AuditedSetup.of_pair(CheckRequest.from_json(stored), lookup)


def of_servers(ids: Sequence[int], lookup: RunLookup) -> SetupReaders:
    """What a server said before it stopped answering may no longer hold, so it is not judged."""
    online = (each for each in WatchedServer.objects.filter(pk__in=ids) if each.state == "online")
    return {server.pk: partial(_of_server, server, lookup) for server in online}


def of_deployments(ids: Sequence[int], lookup: RunLookup) -> SetupReaders:
    hosts = Host.objects.with_claims().in_bulk()
    deployments = Deployment.objects.filter(pk__in=ids).select_related("last_check")
    return {
        deployment.pk: partial(_of_deployment, deployment, hosts, lookup)
        for deployment in deployments.prefetch_related("replicas")
    }


SETUP_READERS = {"deployment": of_deployments, "server": of_servers}


def _of_server(server: WatchedServer, lookup: RunLookup) -> AuditedSetup:
    """Its cache is the one that holds the pool that it reports."""
    if server.is_from_prometheus:
        raise NoHardware("Only its traffic is audited, since Prometheus does not tell its set-up.")
    if not server.card:
        raise NoHardware("Only its traffic is audited. Name its cards to audit its set-up and its headroom too.")
    try:
        check_request(server, lookup)
    except InputError as error:
        raise NotDescribed(f"Only its traffic is audited. {error}") from error
    compared = compare(server, lookup)
    if not compared.predicted:
        raise InputError(
            "It runs, but its check says otherwise. Edit it to name its model and cards, or its "
            f"quantised checkpoint. {compared.result.summary}"
        )
    size_bytes = compared.result.kv_available_bytes * compared.measured // compared.predicted
    measurement = by_tokens(Measurement(size_bytes), server.facts.kv_tokens, compared.request, lookup)
    return AuditedSetup(compared.request, lookup, measurement)


def _of_deployment(deployment: Deployment, hosts: Mapping[int, Host], lookup: RunLookup) -> AuditedSetup:
    """On its tightest device, beside what else is there, with the model that its name now means."""
    if deployment.is_changing:
        raise NotDescribed("It is changing, so its set-up waits for a later run.")
    replicas = [replica for replica in deployment.replicas.all() if replica.wanted]
    if not replicas:
        raise InputError(deployment.message or "It has no place on any host.")
    devices = (each for one in replicas for each in _devices_now(one, hosts[one.host_id]))
    device, place = min(devices, key=lambda each: each[0].usable_bytes)
    shape = _shape_now(deployment, lookup)
    asked = replace(deployment.check_request(device), replicas=len(replicas))
    setup = AuditedSetup(asked, _HostLookup(shape, device, lookup))
    started = deployment.answer
    if not (deployment.started_at and started and started.verdict != "refused"):
        return setup
    if shape != deployment.model_shape:
        request = replace(setup.request, model=deployment.model)
        request = request.with_settings(revision=deployment.settings.get("revision"))
        change = f"{deployment.model} has changed since it was deployed."
        return replace(setup, request=request, started=started, change=change)
    profile = Measured(
        weights_bytes=started.memory.weights_bytes,
        activation_bytes=started.memory.activation_bytes,
        overhead_bytes=started.memory.overhead_bytes,
    )
    taken_bytes = device.memory_bytes - device.usable_bytes
    change = f"Other processes hold {format_bytes(taken_bytes)} of {place}." if taken_bytes else ""
    return replace(setup, profile=profile, started=started, change=change)


def _shape_now(deployment: Deployment, lookup: RunLookup) -> ModelShape:
    """An uploaded config, or a profile that has been deleted, stays as it was deployed."""
    name = deployment.model
    if name.lower() in lookup.model_names or name in (deployment.repository, deployment.folder):
        return lookup.model(name, deployment.settings.get("revision"))
    return deployment.model_shape


def _devices_now(replica: Replica, host: Host) -> list[tuple[Device, str]]:
    """As they would be with this replica stopped, each with its name."""
    if host.has_left or host.is_silent:
        raise InputError(f"Its host {host} is {host.state}. Start `kvdash worker` there, or remove the host.")
    present = {each.id: each for each in host.devices if not each.lost}
    if not present.keys() >= set(replica.device_ids):
        message = f"Its host {host} has lost a device that it was on. Mend it, or drain the host."
        raise InputError(message)
    others = {name: size_bytes - replica.claims.get(name, 0) for name, size_bytes in host.claimed.items()}
    own = (present[name] for name in replica.device_ids)
    return [(replace(each.device, free_bytes=each.free_bytes(others)), f"{each.label} on {host}") for each in own]
