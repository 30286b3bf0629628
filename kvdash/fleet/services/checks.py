"""A deployment's checks are stored like any other, with remedies for the device that it was on."""

from dataclasses import replace

from kvdash.accounts.roles import SYSTEM
from kvdash.fleet.models import Deployment
from kvdash.planning.models import Check
from kvdash.planning.services.checks import store_check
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


def keep_check(deployment: Deployment, device: Device, result: CheckResult) -> None:
    """Makes `result` the deployment's check. A clamp is stored and streamed with it."""
    request = deployment.check_request(device)
    if result.verdict != "fits":
        measured = Measurement(result.kv_available_bytes, result.weights_bytes) if result.basis == "measured" else None
        advised = check(request, DeployedLookup(deployment.model_shape, device), measured=measured)
        result = replace(result, remedies=advised.remedies)
    source = Check.Source.VERIFICATION if deployment.is_verification else Check.Source.DEPLOYMENT
    deployment.last_check = store_check(SYSTEM, request, result, source, name=deployment.name)
