"""Verify: a check's promise is put to a real engine, and predicted is recorded beside measured."""

import secrets
from dataclasses import asdict, replace

from django.utils import timezone

from kvdash.accounts.roles import Caller
from kvdash.fleet.devices import CPU
from kvdash.fleet.models import Deployment, Host, Replica, Verification
from kvdash.fleet.promises import Outcome, Promise, shortfalls
from kvdash.fleet.services.changes import end, fleet_change
from kvdash.fleet.services.deployments import DeploymentRequest, draft, launch, stop
from kvdash.fleet.services.scheduler import HOSTS_A_BATCH
from kvdash.planning.models import Check
from kvdash.profiles.lookup import StoredLookup
from kvdash.profiles.resolve import resolve_model
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.engines.kvdash.fit import fit
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.device import Device


def verify(
    caller: Caller, check: Check, host: str | int | None = None, *, random_weights: bool = False
) -> Verification:
    """On the check's own card; or on a named host's devices, for which the prediction is then made again."""
    if check.engine != "kvdash":
        raise InputError(f"Verify runs kvdash's engine, and this check is for {check.engine}. Check for kvdash first.")
    if check.verdict == "refused":
        raise InputError("A refused check promises nothing. Verify one of its remedies.")
    asked, predicted = check.asked, check.answer
    model = resolve_model(asked.model, asked.settings.revision)
    is_weightless = model.origin == "config" or (model.folder and not any(model.folder.glob("*.safetensors")))
    settings = replace(asked.settings, **asked.parallelism.to_settings())
    name = f"verify-{check.pk}-{secrets.token_hex(3)}"
    order = DeploymentRequest(
        name, asked.model, settings.to_json(), host, random_weights=random_weights or bool(is_weightless)
    )
    deployment = draft(caller, order)
    card = StoredLookup().hardware(asked.hardware)
    device = _device_for(card, deployment.host)
    if device.name != card.name:
        predicted = fit(model.shape, settings, device)
        if predicted.verdict == "refused":
            raise InputError(f"On the {device.name} of {deployment.host}: {predicted.summary}", field="host")
    deployment.is_verification = True
    deployment.devices, deployment.card = ([CPU], "") if device.is_cpu else ([], device.name)
    with fleet_change():
        launch(caller, deployment, "verified")
        return Verification.objects.create(
            subject=check, deployment=deployment, predicted=predicted.to_json(), device_name=device.name
        )


def cancel(caller: Caller, verification: Verification) -> None:
    stop(caller, verification.deployment)


@fleet_change()
def conclude(replica: Replica, result: CheckResult, outcome: Outcome) -> None:
    verification = Verification.objects.select_related("deployment").filter(deployment=replica.deployment_id).first()
    if verification is None or not verification.deployment.wanted:
        return
    verification.measured = result.to_json() | {"trial": asdict(outcome)}
    verification.shortfalls = shortfalls(Promise.of(verification.prediction), Promise.of(result), outcome)
    verification.host_name, verification.finished_at = replica.host.name, timezone.now()
    verification.save()
    end(verification.deployment, Deployment.State.STOPPED, " ".join(verification.shortfalls) or "The promise held.")


def _device_for(card: Device, host: Host | None) -> Device:
    offered: list[Device] = []
    for candidate in [host] if host else Host.objects.reporting().iterator(HOSTS_A_BATCH):
        own = [each.device for each in candidate.offered_devices if not each.lost]
        if same := next((device for device in own if device.name == card.name), None):
            return same
        offered += own
    if host and offered:
        return offered[0]
    others = ", ".join(sorted({device.name for device in offered})) or "nothing"
    raise InputError(
        f"No host offers {card.name}; they offer {others}. Name a host to verify these settings on its own devices.",
        field="host",
    )
