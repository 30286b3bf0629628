"""A deployment as it is asked for, and the unsaved row that it becomes once it is checked."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from django.db.models import Q

from kvdash.fleet.cards import find_card
from kvdash.fleet.devices import CPU
from kvdash.fleet.models import Deployment, Host
from kvdash.fleet.models.deployments import MODEL_FIELDS
from kvdash.fleet.weights import pin_model
from kvdash_inference.advice.request import ModelReference
from kvdash_inference.capacity.settings import MAX_PARALLEL_SIZE, Settings, parse_settings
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
    name: str
    model: ModelReference
    settings: Mapping[str, Any] = field(default_factory=dict)
    host: str | int | None = None
    devices: Devices = None
    replicas: int = 1
    share_prefix_cache: bool = False
    record_trace: bool = False
    random_weights: bool = False
    gpu: str | None = None

    @classmethod
    def of(cls, deployment: Deployment) -> "DeploymentRequest":
        # A count that the parallel sizes imply is left out, so that it follows a change of them.
        implied = parse_settings(deployment.settings).parallelism().ranks
        count = None if deployment.device_count == implied else deployment.device_count
        return cls(
            name=deployment.name,
            model=deployment.model,
            settings=deployment.settings,
            host=deployment.host.name if deployment.host else None,
            devices=deployment.devices or count,
            replicas=deployment.replica_count,
            share_prefix_cache=deployment.share_prefix_cache,
            record_trace=deployment.record_trace,
            random_weights=deployment.has_random_weights,
            gpu=deployment.card or None,
        )


def draft(request: DeploymentRequest, current: Deployment | None = None) -> Deployment:
    """`current` is the deployment that the request changes.

    This may ask the Hub, so hold no lock.
    """
    settings, gpu = parse_settings(request.settings), (request.gpu or "").strip()
    names, device_count = _read_devices(request.devices, settings)
    if gpu.lower() == CPU and not names:
        # The CPU is one device however many ranks share it, so their number goes into the settings.
        if device_count != settings.parallelism().ranks:
            settings = replace(settings, tensor_parallel_size=device_count)
        names = [CPU]
    stored = settings.to_json()
    if current and parse_settings(current.settings) == settings:
        stored = current.settings  # Another spelling of the same is no reason to restart.
    deployment = Deployment(
        name=request.name.strip(),
        settings=stored,
        host=find_host(request.host),
        devices=names,
        card=_read_card(gpu, names, current),
        device_count=device_count,
        replica_count=_read_replicas(request.replicas),
        share_prefix_cache=request.share_prefix_cache,
        record_trace=request.record_trace,
        **_model_fields(request, settings.revision, current),
    )
    shape = deployment.model_shape
    if reason := why_not_runnable(shape, settings.quantization):
        raise InputError(reason, field="model")
    fit(shape, settings, _ANY_DEVICE, device_count)  # Raises for what no device could run.
    return deployment


def find_host(name_or_id: str | int | None) -> Host | None:
    if name_or_id in (None, ""):
        return None
    wanted = Q(pk=name_or_id) if isinstance(name_or_id, int) else Q(name=name_or_id)
    if host := Host.objects.filter(wanted).first():
        return host
    known = ", ".join(Host.objects.order_by("name").values_list("name", flat=True)[:10])
    message = f"There is no host {name_or_id!r:.100}. The hosts include: {known or 'none yet'}."
    raise InputError(message, field="host")


def _model_fields(
    request: DeploymentRequest,
    revision: str | None,
    current: Deployment | None,
) -> dict[str, Any]:
    """A change keeps the deployed weights, whatever has become of their profile or branch."""
    model = request.model.strip() if isinstance(request.model, str) else request.model
    if current is None or model != current.model:
        return pin_model(model, revision, is_random=request.random_weights)
    is_same_revision = revision in (None, current.settings.get("revision"), current.revision)
    if is_same_revision and request.random_weights == current.has_random_weights:
        return {name: getattr(current, name) for name in MODEL_FIELDS}
    source = current.repository or current.folder or model
    return pin_model(source, revision, is_random=request.random_weights) | {"model": model}


def _read_card(gpu: str, device_names: list[str], current: Deployment | None) -> str:
    if gpu and (gpu.lower() == CPU) != (device_names == [CPU]):
        named = ", ".join(device_names)
        raise InputError(f"gpu is {gpu:.100}, but devices names {named}. Clear one.", field="gpu")
    if gpu.lower() in ("", CPU):
        return ""
    return gpu if current and gpu == current.card else find_card(gpu).name


def _read_devices(devices: Devices, settings: Settings) -> tuple[list[str], int]:
    """The names, if any were given, and the number of ranks."""
    if isinstance(devices, str):
        devices = devices.replace(",", " ").split()
    names = [] if isinstance(devices, int) else [_read_device(name) for name in devices or ()]
    if [name.lower() for name in names] == [CPU]:
        return [CPU], settings.parallelism().ranks
    count = devices if isinstance(devices, int) else len(names) or settings.parallelism().ranks
    if len(set(names)) < len(names) or not 1 <= count <= MAX_PARALLEL_SIZE:
        raise InputError(
            f"devices is a count from 1 to {MAX_PARALLEL_SIZE:,}, or names that differ, "
            'such as [0, 1], UUIDs or ["cpu"].',
            field="devices",
        )
    if (ranks := settings.parallelism(count).ranks) < count:
        raise InputError(
            f"{count} devices were asked for, but the parallel sizes use {ranks}. Make them agree.",
            field="devices",
        )
    return names, count


def _read_device(name: str | int) -> str:
    if not re.fullmatch(r"[\w/-]{1,100}", text := str(name).strip()):
        message = f"devices must be indices, UUIDs or cpu, not {name!r:.60}."
        raise InputError(message, field="devices")
    return text


def _read_replicas(count: int) -> int:
    if not 1 <= count <= MAX_REPLICAS:
        message = f"replicas must be from 1 to {MAX_REPLICAS}, not {count:,}."
        raise InputError(message, field="replicas")
    return count
