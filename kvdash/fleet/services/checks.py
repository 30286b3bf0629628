"""A deployment's checks are stored like any other, with remedies for the device that it was on."""

from dataclasses import replace

from django.utils import timezone

from kvdash.accounts.roles import SYSTEM
from kvdash.fleet.models import Deployment
from kvdash.planning.models import Check
from kvdash.planning.services.checks import store_check
from kvdash.web.retention import expired
from kvdash_inference.advice.check import check
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.advice.request import ModelReference
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.hardware.device import Device


class DeployedLookup(Lookup):
    """The model as it was when it was deployed, and a host's own device."""

    def __init__(self, shape: ModelShape, device: Device) -> None:
        super().__init__()
        self._shape, self._device = shape, device

    def model(self, model: ModelReference, revision: str | None) -> ModelShape:
        return self._shape

    def device(self, name: str) -> Device:
        return self._device if name == self._device.name else super().device(name)


def store_deployment_check(deployment: Deployment, device: Device, result: CheckResult) -> Check:
    """A clamp is stored and streamed with it."""
    request = deployment.check_request(device)
    if result.verdict != "fits":
        measured = None
        if result.basis == "measured":
            measured = Measurement(result.kv_available_bytes, result.weights_bytes)
        advised = check(request, DeployedLookup(deployment.model_shape, device), measured=measured)
        result = replace(result, remedies=advised.remedies)
    source = Check.Source.VERIFICATION if deployment.is_verification else Check.Source.DEPLOYMENT
    return store_check(SYSTEM, request, result, source, name=deployment.name)


def is_news(deployment: Deployment, device: Device, result: CheckResult) -> bool:
    """Restarts and replicas that find the same figures do not repeat the check, or its warning."""
    last = deployment.last_check
    if last is None:
        return True
    request = deployment.check_request(device)
    if (last.asked.model, last.asked.settings) != (request.model, request.settings):
        return True
    figures = ("verdict", "basis", "max_model_len", "num_blocks")
    return any(last.result[name] != getattr(result, name) for name in figures)


def delete_old_checks() -> None:
    """Each start may store one. Those that a deployment or a verification shows are kept."""
    old = expired(Check.objects.all(), "created_at", timezone.now()).filter(
        source__in=[Check.Source.DEPLOYMENT, Check.Source.VERIFICATION],
        verifications=None,
    )
    shown = Deployment.objects.filter(last_check__isnull=False).values("last_check")
    old.exclude(pk__in=shown).only("pk").delete()
