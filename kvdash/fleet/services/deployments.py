"""What people ask of deployments."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from django.db.models import Q

from kvdash.accounts.roles import Caller
from kvdash.accounts.services.activity import record
from kvdash.fleet.devices import CPU
from kvdash.fleet.models import Deployment, Host
from kvdash.fleet.services.changes import end, fleet_change, update_state
from kvdash.fleet.services.scheduler import ReplicaScheduler
from kvdash.profiles.resolve import read_afresh, resolve_model
from kvdash.web.json_body import storable
from kvdash.web.validation import save_valid
from kvdash_inference.advice.request import ModelReference
from kvdash_inference.capacity.settings import MAX_PARALLEL_SIZE, Settings, parse_settings
from kvdash_inference.capacity.shape_json import shape_to_json
from kvdash_inference.capacity.source import Model
from kvdash_inference.engines.kvdash.fit import fit
from kvdash_inference.engines.kvdash.runnable import why_not_runnable
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import TIB

MAX_REPLICAS = 256
_ANY_DEVICE = Device("any", TIB)

Devices = int | str | Sequence[str | int] | None
"""How many, or which. Text lists them as CUDA_VISIBLE_DEVICES does."""


@dataclass(frozen=True)
class DeploymentRequest:
    """A deployment as it is asked for."""

    name: str
    model: ModelReference
    settings: Mapping[str, Any] = field(default_factory=dict)
    host: str | int | None = None
    devices: Devices = None
    replicas: int = 1
    share_prefix_cache: bool = False
    record_trace: bool = False
    random_weights: bool = False


def deploy(caller: Caller, order: DeploymentRequest) -> Deployment:
    deployment = draft(caller, order)
    with fleet_change():
        launch(caller, deployment, "deployed")
    return deployment


def replace(caller: Caller, old: Deployment, order: DeploymentRequest) -> Deployment:
    """The new one starts once the old one's bytes are free. If it is refused at once, the old one goes on."""
    deployment = draft(caller, order)
    with fleet_change():
        stop(caller, old)
        launch(caller, deployment, "deployed")
        if not deployment.wanted:
            raise InputError(deployment.message)
    return deployment


def draft(caller: Caller, order: DeploymentRequest) -> Deployment:
    """Checked, and not yet saved. This may ask the Hub, so it holds no lock."""
    settings = parse_settings(order.settings)
    model = resolve_model(order.model, settings.revision)
    if reason := why_not_runnable(model.shape, settings.quantization):
        raise InputError(reason, field="model")
    devices, device_count = _read_devices(order.devices, settings)
    fit(model.shape, settings, _ANY_DEVICE, device_count)  # Raises for what no device could run.
    return Deployment(
        name=order.name.strip(),
        model=order.model.strip() if isinstance(order.model, str) else "config.json",
        settings=settings.to_json(),
        host=find_host(order.host),
        devices=devices,
        device_count=device_count,
        replica_count=_read_replicas(order.replicas),
        share_prefix_cache=order.share_prefix_cache,
        record_trace=order.record_trace,
        created_by=caller.name,
        shape=shape_to_json(model.shape),
        **_weights(model, order.random_weights),
    )


def launch(caller: Caller, deployment: Deployment, action: str) -> None:
    """Call it inside a `fleet_change`."""
    if Deployment.objects.filter(name=deployment.name, wanted=True).exists():
        raise InputError(f"A deployment is named {deployment.name} already. Stop it, or choose another.", field="name")
    save_valid(deployment)
    record(caller, action, deployment, deployment.model)
    ReplicaScheduler().place(deployment)


@fleet_change()
def stop(caller: Caller, deployment: Deployment) -> None:
    deployment.refresh_from_db()
    if deployment.wanted:
        record(caller, "stopped", deployment)
        deployment.placement = []
        end(deployment, Deployment.State.STOPPED, f"Stopped by {caller.name}.")


@fleet_change()
def start_again(caller: Caller, deployment: Deployment) -> None:
    deployment.refresh_from_db()
    if not deployment.wanted:
        deployment.wanted, deployment.started_at, deployment.max_model_len = True, None, None
        deployment.message = deployment.log_tail = deployment.device_kind = ""
        deployment.last_check = None
        launch(caller, deployment, "started")


@fleet_change()
def scale(caller: Caller, deployment: Deployment, replicas: int) -> None:
    deployment.refresh_from_db()
    deployment.replica_count = _read_replicas(replicas)
    record(caller, "scaled", deployment, f"to {replicas}")
    update_state(deployment)
    if deployment.wanted:
        ReplicaScheduler().place(deployment)


@fleet_change()
def delete(caller: Caller, deployment: Deployment) -> None:
    """Its checks and warnings remain."""
    deployment.refresh_from_db()
    if deployment.wanted or deployment.replicas.filter(host__in=Host.objects.reporting()).exists():
        raise InputError(f"{deployment} still has an engine. Stop it, and wait for its requests to finish.")
    record(caller, "deleted", deployment)
    deployment.delete()


def find_host(name_or_id: str | int | None) -> Host | None:
    if name_or_id in (None, ""):
        return None
    wanted = Q(pk=name_or_id) if isinstance(name_or_id, int) else Q(name=name_or_id)
    if host := Host.objects.filter(wanted).first():
        return host
    known = ", ".join(Host.objects.order_by("name").values_list("name", flat=True)[:10]) or "none yet"
    raise InputError(f"There is no host {name_or_id!r:.100}. The hosts include: {known}.", field="host")


def _weights(model: Model, is_random: bool) -> dict[str, Any]:
    if is_random:
        return {"config": storable(model.config or read_afresh(model.name, model.revision).config or _no_config(model))}
    if model.origin == "config":
        raise InputError(
            "A config.json has no weights. Name a Hub id or a model's folder, or ask for random_weights.", field="model"
        )
    if model.origin == "folder":
        return {"folder": str(model.folder or model.name)}
    return {"repository": model.name, "revision": model.revision or ""}


def _no_config(model: Model) -> dict[str, Any]:
    raise InputError(f"Random weights need the config.json of {model.name}, and the Hub gave none.", field="model")


def _read_devices(devices: Devices, settings: Settings) -> tuple[list[str], int]:
    """The names, if any were given, and the number of ranks."""
    if isinstance(devices, str):
        devices = devices.replace(",", " ").split()
    names = [] if devices is None or isinstance(devices, int) else [_read_device(name) for name in devices]
    if CPU in map(str.lower, names) and len(names) == 1:
        names, devices = [CPU], None
    count = devices if isinstance(devices, int) else len(names) if devices else None
    if len(set(names)) < len(names) or (count is not None and not 1 <= count <= MAX_PARALLEL_SIZE):
        raise InputError(
            f'devices is a count from 1 to {MAX_PARALLEL_SIZE:,}, or names that differ: [0, 1], UUIDs or ["cpu"].',
            field="devices",
        )
    ranks = settings.parallelism(count).ranks
    if count and ranks < count:
        message = f"{count} devices were asked for, but the parallel sizes use {ranks}. Make them agree."
        raise InputError(message, field="devices")
    return names, ranks


def _read_device(name: str | int) -> str:
    if not re.fullmatch(r"[\w/-]{1,100}", text := str(name).strip()):
        raise InputError(f"devices must be indices, UUIDs or cpu, not {name!r:.60}.", field="devices")
    return text


def _read_replicas(count: int) -> int:
    if not 1 <= count <= MAX_REPLICAS:
        raise InputError(f"replicas must be from 1 to {MAX_REPLICAS}, not {count:,}.", field="replicas")
    return count
